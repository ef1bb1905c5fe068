import io

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from lmdbvid.format.blob import PagedArray
from lmdbvid.format.schema import seal, unseal
from lmdbvid.format.spool import Spool, store_array
from tools.support.media import encode, pack_one, plain_decode


@st.composite
def encodings(draw):
    gop, b_frames, open_gop = draw(st.integers(1, 25)), draw(st.integers(0, 5)), draw(st.integers(0, 1))
    shared = f"keyint={gop}:bframes={b_frames}:open-gop={open_gop}:ref={draw(st.integers(1, 4))}"
    pyramid = draw(st.sampled_from(["none", "strict", "normal"]))
    codec, options, suffixes = draw(
        st.sampled_from(
            [
                ("libx264", {"x264-params": f"{shared}:b-adapt=0:b-pyramid={pyramid}"}, "mp4 mkv ts avi"),
                (
                    "libx265",
                    {"x265-params": f"{shared}:log-level=none:pools=none:frame-threads=1"},
                    "mp4 mkv",
                ),
                ("libvpx-vp9", {"g": str(gop), "cpu-used": "5"}, "webm"),
                ("libvpx", {"g": str(gop)}, "webm"),
                ("mpeg4", {"g": str(gop + 1), "bf": str(b_frames)}, "avi mp4"),
                ("mpeg2video", {"g": str(gop + 1), "bf": str(b_frames)}, "ts mkv"),
            ]
        )
    )
    return codec, options, draw(st.sampled_from(suffixes.split()))


@settings(max_examples=25)
@given(encodings(), st.integers(12, 50), st.data())
def test_any_frames_and_crop_of_any_stream(tmp_path_factory, encoding, frames, data):
    codec, options, suffix = encoding
    path = encode(
        tmp_path_factory.mktemp("any") / f"a.{suffix}", codec, frames=frames, size=(64, 80), options=options
    )
    video, expected = pack_one(path), plain_decode(path)
    assert video.num_frames == len(expected) == frames
    for _ in range(6):
        indices = data.draw(st.lists(st.integers(0, frames - 1), min_size=1, max_size=8))
        top, left = data.draw(st.integers(0, 63)), data.draw(st.integers(0, 79))
        height, width = data.draw(st.integers(1, 64 - top)), data.draw(st.integers(1, 80 - left))
        got = video.read(indices, crop=(top, left, height, width))
        assert np.array_equal(got, expected[indices, top : top + height, left : left + width])


scalars = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats(allow_nan=False)
    | st.text()
    | st.binary()
)
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.integers(0, 9), inner)
)


@given(st.dictionaries(st.text(), values, max_size=4), st.data())
def test_records_round_trip_and_notice_any_flip(record, data):
    sealed = bytearray(seal(b"name", record))
    assert (unseal(b"name", bytes(sealed)), unseal(b"other", bytes(sealed))) == (record, None)
    sealed[data.draw(st.integers(0, len(sealed) - 1))] ^= data.draw(st.integers(1, 255))
    assert unseal(b"name", bytes(sealed)) is None


@given(st.integers(1, 5000), st.integers(1, 40), st.data())
def test_stored_arrays_round_trip(rows, columns, data):
    array, spool = np.arange(rows * columns, dtype="<i4").reshape(rows, columns), Spool(io.BytesIO())
    paged = PagedArray(spool, store_array(spool, array), np.dtype(("<i4", (columns,))))
    indices = np.array(data.draw(st.lists(st.integers(0, rows - 1), min_size=1)))
    assert np.array_equal(paged.take(indices), array[indices])
    assert np.array_equal(np.concatenate(list(paged.pieces())), array)
