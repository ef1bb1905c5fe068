"""Plain H.264 is packed in one decode. Readers then check each frame, so hidden damage changes no pixel."""

import av
import numpy as np
import pytest

from lmdbvid import Item, Store, pack
from lmdbvid.media.ingest.files import StreamSource
from lmdbvid.media.ingest.ingester import Ingester, Settings
from lmdbvid.media.reading import compiled
from lmdbvid.media.track import DROPPABLE, TrackReader
from tools.support.media import assert_exact, encode, pack_one, plain_decode

GOPS = {"g": "12", "sc_threshold": "0"}


def is_left_to_readers(video):
    return "hash_prefix" in video.reader.track


def test_plain_h264_is_hardly_decoded_again(tmp_path, spool, sent):
    path = encode(tmp_path / "a.mp4", frames=240, options=GOPS)
    assert "hash_prefix" in Ingester(spool, Settings()).track(StreamSource(str(path)))
    assert 0 < len(sent) < 20
    assert_exact(pack_one(path), plain_decode(path), singles=False)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {"x264-params": "keyint=12:open-gop=1:scenecut=0"}),
        ("a.mp4", "libx264", {"x264-params": "keyint=12:intra-refresh=1"}),
        ("a.ts", "libx264", GOPS),
        ("a.avi", "mpeg4", GOPS),
    ],
)
def test_all_else_takes_the_full_proof(name, codec, options, tmp_path, spool, sent):
    path = encode(tmp_path / name, codec, frames=40, options=options)
    assert "hash_prefix" not in Ingester(spool, Settings()).track(StreamSource(str(path)))
    assert len(sent) >= 40


@pytest.mark.parametrize("loop", ["core", "plain"])
def test_a_wrong_shortcut_is_noticed_and_not_taken(loop, tmp_path, monkeypatch):
    video = pack_one(path := encode(tmp_path / "a.mp4", frames=30, options=GOPS))
    rows, track = video.reader.packet_rows().copy(), video.reader.track
    rows["flags"][rows["flags"] == 0] = DROPPABLE  # though other frames need those
    video.reader = TrackReader(track | {"table": {"rows": 30, "inline": rows.tobytes()}}, video.item.blob)
    if loop == "plain":
        monkeypatch.setattr(compiled, "painters_for", lambda *_: None)
    assert_exact(video, plain_decode(path))
    assert np.array_equal([pixels for _, pixels in video.iter_frames([5, 20])], plain_decode(path)[[5, 20]])


def test_a_flipped_bit_never_gives_other_frames_than_a_decode_from_the_start(tmp_path):
    source, rng = encode(tmp_path / "a.mp4", frames=36, size=(48, 64), options=GOPS), np.random.default_rng(0)
    with av.open(str(source)) as container:
        places = [(packet.pos + 4, packet.size - 4) for packet in container.demux() if packet.size][1:]
    items = []
    for number in range(150):
        data, (start, size) = bytearray(source.read_bytes()), places[rng.integers(len(places))]
        data[start + rng.integers(min(size, 12))] ^= 1 << rng.integers(8)  # in the headers, mostly
        items.append(Item(str(number), tmp_path / f"{number}.mp4"))
        items[-1].media.write_bytes(data)
    store = Store(pack(items, tmp_path / "a.lmdb", workers=1, progress=False).path)
    trusted = list(filter(is_left_to_readers, store))
    assert 5 < len(trusted) < len(items)
    for video in trusted:
        expected = plain_decode(tmp_path / f"{video.key}.mp4")
        for frame in reversed(range(video.num_frames)):
            assert np.array_equal(video.read([frame])[0], expected[frame]), (video.key, frame)
