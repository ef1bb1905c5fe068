"""Reads that carry on from earlier ones: the same pixels whatever came before, and no frame decoded twice."""

import itertools
import os
from collections import Counter

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lmdbvid import DamagedPackError, InputError, Item, Store, pack
from lmdbvid.media.decode import plain
from lmdbvid.media.reading import compiled, parking
from tools.support.media import encode, image_bytes, pack_one, plain_decode

X265 = "log-level=none:pools=none:frame-threads=1:keyint=30:min-keyint=30:scenecut=0:"
KINDS = {
    "closed.mp4": {"options": {"g": "30", "sc_threshold": "0"}},
    "same-codec.mp4": {"options": {"g": "30", "sc_threshold": "0"}, "seed": 1},
    "open.mp4": {"options": {"x264-params": "keyint=30:open-gop=1:scenecut=0"}},
    "refresh.mp4": {"options": {"x264-params": "keyint=20:intra-refresh=1"}},
    "in-band.ts": {"options": {"g": "30"}},
    "hevc.mp4": {"codec": "libx265", "options": {"x265-params": X265 + "open-gop=1"}},
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"g": "30", "cpu-used": "8"}},
    "av1.mp4": {"codec": "libsvtav1", "options": {"g": "2", "preset": "12"}},
    "mpeg4.avi": {"codec": "mpeg4", "options": {"g": "12", "bf": "2"}},
}
LOOPS = pytest.mark.parametrize("options", [{"size": 40}, {"size": 40, "exact": True}], ids=["core", "plain"])


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """Each with its plain decode."""
    root = tmp_path_factory.mktemp("sweeps")
    paths = {
        name: encode(root / name, frames=90, size=(64, 96), **options) for name, options in KINDS.items()
    }
    found = {name: (pack_one(path), plain_decode(path)) for name, path in paths.items()}
    transcoded = pack_one(paths["closed.mp4"], transcode=True)
    return found | {"transcoded": (transcoded, transcoded.read(exact=True))}


def windows(length, step, stride=1, count=90):
    return [
        range(start, start + length * stride, stride)
        for start in range(0, count - (length - 1) * stride, step)
    ]


@settings(max_examples=150)
@given(data=st.data())
def test_any_reads_in_any_order_give_the_plain_decode(videos, data):
    parking.clear()
    chosen = data.draw(st.lists(st.sampled_from(sorted(videos)), min_size=1, max_size=3))
    start, plainly = 0, data.draw(st.booleans())
    with pytest.MonkeyPatch.context() as patch:
        if plainly:
            patch.setattr(compiled, "painters_for", lambda *_: None)
        for _ in range(3):
            length, stride = data.draw(st.integers(1, 12)), data.draw(st.integers(1, 4))
            step, wobbles = data.draw(st.integers(-2, 20)), data.draw(st.booleans())
            for number in range(data.draw(st.integers(1, 8))):
                frames = np.minimum(start + np.arange(length) * stride, 89)
                top = number % 3 if wobbles else 0
                for name in chosen:
                    video, truth = videos[name]
                    pixels = video.read(frames, crop=(top, 1, 40, 50))
                    assert np.array_equal(pixels, truth[frames, top : top + 40, 1:51]), name
                    pixels[...] = 0  # it is the caller's to change
                start = (start + step) % 90


@LOOPS
@pytest.mark.parametrize("name", ["closed.mp4", "in-band.ts", "vp9.webm", "av1.mp4", "transcoded"])
@pytest.mark.parametrize(("length", "step"), [(16, 8), (16, 16), (4, 1), (1, 1)])
def test_a_sweep_decodes_each_frame_once(name, length, step, options, videos, sent):
    for window in windows(length, step):
        videos[name][0].read(window, **options)
    assert set(Counter(sent).values()) == {1}
    assert len(sent) >= 80


@LOOPS
def test_a_sweep_converts_each_frame_once(options, videos, work):
    for window in windows(16, 8):
        videos["open.mp4"][0].read(window, **options)
    assert sorted(work.painted) == list(range(88))


@LOOPS
def test_a_crop_of_its_own_for_each_window_still_decodes_once(options, videos, sent):
    for number, window in enumerate(windows(16, 8)):
        videos["closed.mp4"][0].read(window, crop=(number, 0, 50, 60), **options)
    assert set(Counter(sent).values()) == {1}


def test_strided_windows_leave_out_what_none_of_them_wants(videos, sent):
    for window in windows(4, 8, stride=4):
        videos["transcoded"][0].read(window)
    assert set(Counter(sent).values()) == {1}
    assert len(sent) < 35


def test_windows_out_of_phase_restart_only_once(videos, sent):
    for window in windows(8, 1, stride=2):
        videos["closed.mp4"][0].read(window)
    assert len(sent) < 90 + 30


def test_streams_are_swept_side_by_side_and_after_random_reads(videos, sent):
    pair = [videos[name][0] for name in ("closed.mp4", "same-codec.mp4")]
    for frame in (80, 50, 70, 20, 60, 10):
        pair[0].read([frame])
    sent.clear()
    for window in windows(16, 8):
        for video in pair:
            video.read(window)
    assert set(Counter(sent).values()) == {2}


def test_frame_files_are_decoded_once(tmp_path, work):
    video = Store(pack([Item("a", [image_bytes(seed=n) for n in range(12)])], tmp_path / "a.lmdb").path)[0]
    whole = video.read()
    work.painted.clear()
    for window in windows(4, 2, count=12):
        assert np.array_equal(video.read(window), whole[window])
    assert len(work.painted) == 12


def parked():
    return parking.of_this_thread()._cursors


def test_what_is_parked_is_bounded(videos, monkeypatch):
    parking.clear()
    for video, _ in videos.values():
        video.read(range(16))
    assert len(parked()) == parking.MOST_CURSORS
    monkeypatch.setattr(parking, "GUESSED_BYTES", 1000)
    monkeypatch.setattr(parking, "SPARE_BYTES", 1000)
    monkeypatch.setattr(parking, "KEPT_BYTES", 1000)
    video, truth = videos["closed.mp4"]
    for window in windows(16, 8):
        assert np.array_equal(video.read(window), truth[window])
    assert [one.bytes for one in parked()] == [0, 0, 0, 6 * 64 * 96 * 3 // 2]  # a decoder's own frames


def test_large_windows_are_kept_only_once_the_steps_are_even(videos, monkeypatch):
    parking.clear()
    monkeypatch.setattr(parking, "GUESSED_BYTES", 1000)
    decoder_bytes, keeps_more = 6 * 64 * 96 * 3 // 2, []
    for first in (0, 8, 16, 24, 70, 20, 50, 10, 60, 0):
        videos["closed.mp4"][0].read(range(first, first + 16))
        keeps_more.append(parked()[0].bytes > decoder_bytes)
    assert keeps_more[:4] == [False, False, True, True]
    assert not keeps_more[-1]


def test_random_reads_keep_no_pixels(videos):
    parking.clear()
    for first in (70, 20, 50, 10, 60, 5):
        videos["closed.mp4"][0].read(range(first, first + 16))
    assert [one.in_sweep for one in parked()] == [False]


def test_random_reads_share_one_decoder_for_a_codec(videos, work):
    for name, first in zip(["closed.mp4", "same-codec.mp4"] * 4, range(80, 0, -10), strict=True):
        videos[name][0].read([first])
    parked()[0].decoder = None
    work.opened.clear()
    videos["closed.mp4"][0].read([5])
    assert not work.opened
    assert sum(one.decoder is not None for one in parked()) == 1


def test_a_fork_drops_what_is_parked(videos):
    videos["closed.mp4"][0].read(range(16))
    if not (child := os.fork()):
        os._exit(len(parked()))
    assert (os.waitpid(child, 0)[1], len(parked()) > 0) == (0, True)


def test_damage_ahead_spoils_only_the_windows_that_need_it(tmp_path):
    video = pack_one(path := encode(tmp_path / "a.mp4", frames=40, options={"bf": "0"}))
    row, file = video.reader.table.slice(20, 21)[0], video.row.table.pack.path / "data.mdb"
    packet, data = video.item.blob.fetch(int(row["offset"]), int(row["size"])), file.read_bytes()
    file.write_bytes(data.replace(packet, bytes(len(packet))))
    assert np.array_equal(video.read(range(16)), plain_decode(path)[:16])
    with pytest.raises(DamagedPackError):
        video.read(range(8, 24))


@LOOPS
@pytest.mark.parametrize("name", ["closed.mp4", "hevc.mp4", "vp9.webm", "av1.mp4", "transcoded"])
def test_a_decoder_is_opened_once(name, options, videos, work):
    for frame in (80, 50, 10):
        videos[name][0].read([frame], **options)
    assert len(work.opened) == 1


@pytest.mark.parametrize("exact", [False, True])
def test_parameter_sets_within_a_stream_do_not_reach_a_later_read(exact, tmp_path, work):
    """The second half redefines the parameter sets that the first half takes from the extradata."""
    first = encode(tmp_path / "a.mp4", frames=10, options={"bf": "0", "crf": "20"})
    second = encode(
        tmp_path / "b.mp4", frames=10, options={"bf": "0", "crf": "35", "x264-params": "repeat-headers=1"}
    )
    with (
        av.open(str(tmp_path / "both.mp4"), "w") as writer,
        av.open(str(first)) as a,
        av.open(str(second)) as b,
    ):
        stream = writer.add_stream_from_template(a.streams.video[0])
        for number, packet in enumerate(p for reader in (a, b) for p in reader.demux() if p.size):
            packet.stream, packet.pts, packet.dts = stream, number * packet.duration, number * packet.duration
            writer.mux(packet)
    video = pack_one(tmp_path / "both.mp4")
    expected = video.read([3], size=40, exact=exact)
    for frame in (15, 3):
        work.opened.clear()
        found = video.read([frame], size=40, exact=exact)
    assert np.array_equal(found, expected)
    assert work.opened


def test_frames_that_outlast_a_flush_are_not_taken_for_those_of_the_next_video(tmp_path):
    """FFmpeg's HEVC decoder keeps the frames that it has ready, which a drain makes several of."""
    options = {"x265-params": X265 + "bframes=3:b-adapt=0"}
    paths = [encode(tmp_path / f"{n}.mp4", "libx265", frames=12, seed=n, options=options) for n in (0, 1)]
    pair = [(pack_one(path), plain_decode(path)) for path in paths]
    assert pair[0][0].reader.track["codec"] == pair[1][0].reader.track["codec"]
    parking.clear()
    for first, second in itertools.product(range(11, 0, -1), repeat=2):
        for (video, truth), frame in zip(pair, (first, second), strict=True):
            assert np.array_equal(video.read([frame])[0], truth[frame])
            parked()[-1].end_sweep()


@pytest.mark.parametrize("name", [*KINDS, "transcoded"])
def test_iter_frames_gives_what_read_does(name, videos):
    video, truth = videos[name]
    indices, frames = zip(*video.iter_frames(), strict=True)
    assert indices == tuple(range(90))
    assert np.array_equal(frames, truth)
    span, order, options = (
        video.cut(25, 70),
        [3, 3, 40, -1, 7, 8],
        {"crop": (1, 3, 40, 50), "size": 30, "flip": True},
    )
    indices, frames = zip(*span.iter_frames(order, **options), strict=True)
    assert indices == (3, 3, 40, 44, 7, 8)
    assert np.array_equal(frames, span.read(order, **options))


def test_iter_frames_decodes_as_it_is_asked_and_once(videos, sent, monkeypatch):
    opened, init = [], plain.PlainDecoder.__init__
    monkeypatch.setattr(plain.PlainDecoder, "__init__", lambda *a: opened.append(1) or init(*a))
    frames = videos["closed.mp4"][0].iter_frames()
    next(frames)
    assert len(sent) < 5
    assert (len(list(frames)), sorted(sent), len(opened)) == (89, list(range(90)), 1)


def test_iter_frames_checks_its_arguments_at_once(videos):
    with pytest.raises(IndexError):
        videos["closed.mp4"][0].iter_frames([90])
    with pytest.raises(InputError, match="does not lie inside"):
        videos["closed.mp4"][0].iter_frames(crop=(0, 0, 500, 500))
