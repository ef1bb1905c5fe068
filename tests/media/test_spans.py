"""Streams that are spans of a file."""

import io

import av
import numpy as np
import pytest

from lmdbvid import Item, Store, Stream, pack, unpack, verify
from lmdbvid.edit.workers.job import pack_item
from lmdbvid.format.spool import Spool
from lmdbvid.media.ingest import playback
from lmdbvid.media.ingest.files import StreamSource
from lmdbvid.media.ingest.ingester import Ingester
from lmdbvid.media.ingest.settings import Settings
from lmdbvid.sources.item import check_item
from tests.media.test_audio import with_sound
from tools.support.media import assert_exact, copy_packets, encode, image_bytes, plain_decode, psnr

SIZE = (64, 64)
OPEN_GOP = {"x264-params": "keyint=12:open-gop=1:bframes=3:b-adapt=0:scenecut=0"}
KINDS = {
    "closed.mp4": ("libx264", {"g": "12", "bf": "3"}),
    "open.mp4": ("libx264", OPEN_GOP),
    "open.mkv": ("libx264", OPEN_GOP),
    "open.ts": ("libx264", OPEN_GOP),
    "open.avi": ("libx264", OPEN_GOP),
    "refresh.mp4": ("libx264", {"x264-params": "keyint=12:intra-refresh=1:bframes=0"}),
    "hevc.mp4": ("libx265", {"x265-params": "keyint=12:log-level=none:pools=none"}),
    "vp9.webm": ("libvpx-vp9", {"g": "12", "cpu-used": "8"}),
    "mpeg4.mp4": ("mpeg4", {"g": "12", "bf": "2"}),
}
SPANS = [(0, 5), (12, 24), (22, 27), (35, 36), (41, 58), (63, 72)]  # in frames


def pack_spans(path, spans, output, **options):
    items = [Item(f"{a}{path.suffix}", Stream(path, start=a / 30, end=b / 30)) for a, b in spans]
    return pack(items, output, workers=1, **options)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root = tmp_path_factory.mktemp("spans")
    for name, (codec, options) in KINDS.items():
        encode(root / name, codec, frames=72, size=SIZE, options=options)
    return root


@pytest.mark.parametrize("name", KINDS)
def test_a_span_has_the_frames_of_a_full_decode(files, name, tmp_path):
    whole = plain_decode(files / name)
    store = Store(pack_spans(files / name, SPANS, tmp_path / "a.lmdb").path)
    assert not verify(tmp_path / "a.lmdb", decode=True).problems
    unpack(tmp_path / "a.lmdb", tmp_path / "out")
    for video, (first, stop) in zip(store, SPANS, strict=True):
        assert_exact(video, whole[first:stop], singles=first == 22)
        assert video.duration == pytest.approx((stop - first) / 30, abs=0.002)
        if name != "refresh.mp4":  # from the middle of which no player starts cleanly
            assert np.array_equal(plain_decode(tmp_path / "out" / video.key), whole[first:stop])


def test_only_the_packets_that_it_needs_are_stored(files, spool):
    with av.open(str(files / "vp9.webm")) as container:
        packets = [bytes(packet) for packet in container.demux()]
    pack_item(check_item(Item("a", Stream(files / "vp9.webm", start=0.5, end=0.7))), Settings(), spool)
    stored = spool.file.getvalue()
    assert [number for number in range(72) if packets[number] in stored] == list(range(12, 21))


@pytest.mark.parametrize(("name", "passes"), [("a.mp4", 1.5), ("a.mkv", 1.5), ("a.ts", 1)])
def test_a_file_of_many_episodes_is_played_about_once(name, passes, tmp_path, monkeypatch):
    path = encode(tmp_path / name, frames=400, size=SIZE, options={"g": "2", "bf": "0"})
    decoded, demuxed = [], []
    decode, demux = playback.Playback._decode, playback.open_container

    class Counting:
        def __init__(self, file):
            self.container = demux(file)

        def __getattr__(self, name):
            return getattr(self.container, name)

        def demux(self, streams):
            return (demuxed.append(1) or packet for packet in self.container.demux(streams))

    monkeypatch.setattr(playback, "open_container", Counting)
    monkeypatch.setattr(playback.Playback, "_decode", lambda *args: decoded.append(1) or decode(*args))
    for first in np.random.default_rng(0).permutation(range(0, 400, 10)).tolist():
        item = check_item(Item("a", Stream(path, start=first / 30, end=(first + 10) / 30)))
        assert pack_item(item, Settings(), Spool(io.BytesIO())).media.num_frames == 10
    assert 400 <= len(decoded) <= 401 * passes
    assert len(demuxed) <= 3 * 400


def test_times_count_from_the_first_frame_and_may_drift(files, tmp_path):
    cut = copy_packets(files / "closed.mp4", tmp_path / "cut.mp4", shift=5)  # which an edit list hides
    streams = {
        "early": Stream(cut, start=0.6999999999999996, end=1.0999999),
        "late": Stream(cut, start=0.7000001, end=1.1000001),
        "between": Stream(cut, start=0.68, end=1.08),
    }
    store = Store(pack([Item(*pair) for pair in streams.items()], tmp_path / "a.lmdb", workers=1).path)
    for key in streams:
        assert np.array_equal(store[key].read(), plain_decode(cut)[21:33])


def test_what_cannot_be_cut_is_listed(files, tmp_path):
    path, frames = files / "closed.mp4", [image_bytes(seed=n) for n in range(6)]
    items = [
        Item("outside", Stream(path, start=3)),
        Item("still", Stream(frames[0], end=1)),
        Item("overlong", Stream(path, start=2, end=9)),
        Item("frames", Stream(frames, start=1, end=2.5, fps=2)),
        Item("all frames", frames),
    ]
    report = pack(items, tmp_path / "a.lmdb", workers=1)
    skipped, store = dict(report.skipped), Store(report.path)
    assert skipped["outside"] == "no frame appears from 3 s to the end; it has 72 frames in 2.4 s"
    assert "leave out start and end" in skipped["still"]
    assert store["overlong"].num_frames == 12
    assert "past the end of its file" in str(report)
    assert np.array_equal(store["frames"].read(), store["all frames"].read()[2:5])


def test_a_cut_file_costs_the_spans_that_it_lacks(tmp_path):
    path = tmp_path / "a.mp4"
    encode(path, frames=72, size=SIZE, options={"g": "12"}, container_options={"movflags": "faststart"})
    whole = plain_decode(path)
    path.write_bytes(path.read_bytes()[:-100])
    report = pack_spans(path, [(12, 24), (60, 72)], tmp_path / "a.lmdb")
    assert "damaged" in dict(report.skipped)["60.mp4"]
    assert np.array_equal(Store(report.path)["12.mp4"].read(), whole[12:24])


@pytest.mark.parametrize("name", ["open.mp4", "open.ts"])
def test_fps_thins_a_span_and_its_arrays(files, name, tmp_path):
    span = Stream(files / name, start=22 / 30, end=52 / 30)
    items = [
        Item("span", span, arrays={"number": np.arange(22, 52), "thinned": np.arange(12)}),
        Item("whole", files / name, arrays={"number": np.arange(72)}),
        Item("wrong", span, arrays={"number": np.arange(29)}),
    ]
    report = pack(items, tmp_path / "a.lmdb", workers=1, transcode=True, fps=12, crf=5)
    assert dict(report.skipped) == {
        "wrong": "it has 12 frames after --fps, but its array 'number' has 29 rows"
    }
    store, whole = Store(report.path), plain_decode(files / name)
    assert store["span"].read_array("number")[:5].tolist() == [22, 24, 27, 29, 32]
    for video in store:
        closest = [np.argmax([psnr(frame, source) for source in whole]) for frame in video.read()]
        assert closest == video.read_array("number").tolist()


@pytest.mark.parametrize("name", ["closed.mp4", "mpeg4.mp4"])  # the second is played from its start
def test_frames_that_the_metadata_does_not_list_are_counted(files, name, tmp_path):
    stream = StreamSource(str(files / name), end=2, listed_frames=60)
    with open(tmp_path / "spool", "w+b") as file:
        track = Ingester(Spool(file), Settings()).track(stream)
    assert track["notes"] == {"a video has more frames than the metadata lists, and those were left out": 12}


def test_a_raw_span_keeps_its_values(tmp_path):
    path = encode(tmp_path / "depth.mkv", "ffv1", frames=40, size=SIZE, pix_fmt="gray16le")
    items = [Item("span", Stream(path, start=0.5, end=1, raw=True)), Item("all", Stream(path, raw=True))]
    store = Store(pack(items, tmp_path / "a.lmdb", workers=1, transcode=True).path)
    assert store["span"].read().dtype == np.uint16
    assert np.array_equal(store["span"].read(), store["all"].read()[15:30])


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "aac"), ("a.mkv", "libopus"), ("a.ts", "mp2")])
def test_the_sound_is_cut_with_it(name, codec, tmp_path):
    path = with_sound(tmp_path / name, codec)
    items = [Item("all", path), Item(name, Stream(path, start=2, end=3)), Item("head", Stream(path, end=1))]
    store = Store(pack(items, tmp_path / "a.lmdb", workers=1).path)
    unpack(tmp_path / "a.lmdb", tmp_path / "out")
    again = Store(pack([Item("a", tmp_path / "out" / name)], tmp_path / "b.lmdb", workers=1).path)
    cases = [(store[name], 2), (store["head"], 0)]
    if name != "a.mkv":  # whose times, in milliseconds, place the unpacked sound only that well
        cases.append((again[0], 2))
    for video, start in cases:
        expected = store["all"].read_audio(start, seconds=1, rate=48000)
        assert np.abs(video.read_audio(seconds=1, rate=48000) - expected).max() < 1e-3
    assert not store[name].read_audio(1, seconds=1).any()
