"""What `--transcode` writes, in each codec."""

import ctypes
import io
from fractions import Fraction

import av
import numpy as np
import pytest

from lmdbvid import Item, Store, pack, unpack, verify
from lmdbvid.format.spool import Spool
from lmdbvid.media.decode.decoder import open_decoder
from lmdbvid.media.ingest import transcode
from lmdbvid.media.ingest.proof import wrong_frames
from lmdbvid.media.ingest.settings import Target
from lmdbvid.media.ingest.thinning import Thinning
from lmdbvid.media.ingest.timeline import steady_timeline
from lmdbvid.media.packet import make_packet
from lmdbvid.media.pixels.reference import reformat, to_rgb
from lmdbvid.media.pixels.values import plane_samples
from lmdbvid.media.reading import parking
from lmdbvid.media.track import TrackReader, extents
from tests.media.test_audio import with_sound
from tools.sample_media import panning
from tools.support.media import assert_exact, encode, image_bytes, pack_one, plain_decode, psnr


def transcoded(settings, *, frames=14, size=(48, 64), fps=Fraction(30)):
    """A panning scene, encoded in this process: its pixels, and its track."""
    pixels, spool = list(panning(frames, size, seed=1)), Spool(io.BytesIO())
    pictures = (av.VideoFrame.from_ndarray(frame, "rgb24") for frame in pixels)
    track = transcode.encode(pictures, fps, lambda: steady_timeline(frames, fps), spool, settings)
    return np.stack(pixels), TrackReader(track, spool)


def packets_of(reader):
    return [bytes(data) for data in reader.blob.read(extents(reader.packet_rows()))]


def decode_from_start(reader):
    decoder = open_decoder(reader.track["codec"])
    packets = [*map(make_packet, packets_of(reader)), None]
    frames = [frame for packet in packets for frame in decoder.decode(packet)]
    return np.stack([to_rgb(frame, (frame.height, frame.width)) for frame in frames])


@pytest.mark.parametrize("codec", ["h264", "mpeg2"])
def test_the_same_frames_give_the_same_bytes(codec):
    rng, results = np.random.default_rng(0), set()
    for _ in range(5):
        # What these leave in freed memory must not reach the encoder's output.
        litter = [rng.integers(0, 256, size, np.uint8) for size in rng.integers(1000, 120_000, 200)]
        del litter
        results.add(tuple(packets_of(transcoded(Target(Thinning(), codec=codec), frames=50)[1])))
    assert len(results) == 1


@pytest.mark.parametrize("codec", ["h264", "mpeg2"])
def test_a_lower_crf_is_better_and_larger(codec):
    results = [transcoded(Target(Thinning(), crf=crf, codec=codec)) for crf in (51, 31, 25, 19, 0)]
    decibels = [psnr(pixels, decode_from_start(reader)) for pixels, reader in results]
    sizes = [sum(map(len, packets_of(reader))) for _, reader in results]
    assert (np.diff(decibels) > 0).all()
    assert (np.diff(sizes) > 0).all()


@pytest.mark.parametrize(
    ("size", "fps", "stored_as"),
    [
        ((75, 131), Fraction(981, 50), "mpeg2video"),
        ((1, 1), Fraction(1, 1000), "mpeg2video"),
        ((3, 17), Fraction(100_000), "mpeg2video"),
        ((4098, 16), Fraction(30), "mpeg2video"),
        ((16, 16383), Fraction(30), "mpeg2video"),
        ((16, 4096), Fraction(30), "h264"),
    ],
)
def test_mpeg2_takes_any_size_and_rate(size, fps, stored_as):
    pixels, reader = transcoded(Target(Thinning(), crf=10, codec="mpeg2"), frames=4, size=size, fps=fps)
    assert (reader.track["codec"]["name"], reader.shape, reader.track["fps"]) == (stored_as, size, float(fps))
    halved_chroma = (reformat(av.VideoFrame.from_ndarray(one, "rgb24"), size, "yuv420p") for one in pixels)
    assert psnr(decode_from_start(reader), [to_rgb(frame, size) for frame in halved_chroma]) > 34


def test_mpeg2_hashes_hold_without_this_processors_routines():
    _, reader = transcoded(Target(Thinning(), codec="mpeg2"), frames=26, size=(96, 128))
    codec = reader.track["codec"]

    def count_wrong(codec):
        return len(wrong_frames(reader.packet_rows(), np.arange(26), codec, reader.blob, drop=True))

    # On x86-64 FFmpeg chooses this transform anyway, so another one shows that the choice matters.
    assert codec["options"] == {"idct": "simple", "flags": "+bitexact"}
    assert count_wrong(codec | {"options": {"idct": "int"}}) > 0
    force_cpu_flags = ctypes.CDLL(av.codec.context.__file__).av_force_cpu_flags
    force_cpu_flags(0)
    try:
        assert count_wrong(codec) == 0
    finally:
        force_cpu_flags(-1)  # detect them again


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    def full_range_bt709(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = 1, 2

    def turned_and_wide(stream):
        stream.set_display_rotation(90)
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    root = tmp_path_factory.mktemp("sources")
    encode(root / "a.mp4", frames=62)
    encode(root / "b.mkv", frames=53, seed=1)
    encode(root / "uneven.mp4", times=[0, 1, 2, 10, 11, 40, 41])
    encode(root / "bare.m2v", "mpeg2video", frames=9)
    encode(root / "one-frame.mov", frames=1)
    encode(root / "turned.mp4", frames=4, prepare=turned_and_wide)
    convert = {"dst_colorspace": "ITU709", "dst_color_range": 2}
    encode(root / "full-range.mp4", frames=4, prepare=full_range_bt709, convert=convert)
    encode(root / "too-wide.mp4", frames=2, size=(16, 4096))
    with_sound(root / "sound.mp4", "aac", seconds=1)
    (root / "silent.mkv").unlink()
    return root


@pytest.fixture(scope="module")
def report(sources, tmp_path_factory):
    output = tmp_path_factory.mktemp("packs") / "mpeg2.lmdb"
    return pack(sources, output, transcode=True, codec="mpeg2", crf=10, workers=1, strict=True)


def test_an_mpeg2_pack_shows_what_its_sources_do(sources, report):
    store = Store(report.path)
    assert store.info()["codecs"] == {"mpeg2video": 8, "h264": 1}
    assert [note[:18] for note in report.notes] == ["1 stored as H.264:"]
    assert verify(store.path, decode=True, workers=1).problems == {}
    for video in store:
        assert psnr(video.read(), plain_decode(sources / video.key)) > 36, video.key
    assert store["uneven.mp4"].timestamps * 30 == pytest.approx([0, 1, 2, 10, 11, 40, 41])
    assert store["full-range.mp4"].reader.track["codec"]["color"][:2] == [1, 1]
    assert store["a.mp4"].reader.track["decodes"] < 4
    assert_exact(store["a.mp4"], decode_from_start(store["a.mp4"].reader))


def test_unpacked_mpeg2_plays(report, tmp_path):
    unpack(report.path, tmp_path)
    for video in Store(report.path):
        assert psnr(plain_decode(tmp_path / video.key), video.read()) > 48, video.key  # players round freely
        with av.open(str(tmp_path / video.key)) as container:
            assert container.format.name != "mpegvideo"  # which has no times of its own
            assert bool(container.streams.audio) == (video.key == "sound.mp4")
            assert (container.streams.video[0].sample_aspect_ratio == 2) == (video.key == "turned.mp4")
            seconds = [frame.time for frame in container.decode(video=0)]
        assert seconds == pytest.approx(video.timestamps, abs=0.001), video.key


@pytest.mark.core
def test_a_reused_mpeg2_decoder_gives_the_frames_of_a_plain_decode(report, request):
    store = Store(report.path)
    videos = [store[key] for key in ("a.mp4", "b.mkv", "uneven.mp4", "bare.m2v", "one-frame.mov")]
    expected = [decode_from_start(video.reader) for video in videos]
    # Each video whole, from a new decoder, is what every later read must agree with.
    resized = []
    for video, pixels in zip(videos, expected, strict=True):
        parking.clear()
        resized.append(video.read(size=40))
        assert psnr(resized[-1], video.read(size=40, exact=True)) > 36
        assert np.array_equal(video.read(), pixels)

    work = request.getfixturevalue("work")
    rng = np.random.default_rng(0)
    for number in rng.integers(0, len(videos), 200):
        indices = rng.integers(0, videos[number].num_frames, rng.integers(1, 6))
        assert np.array_equal(videos[number].read(indices, size=40), resized[number][indices])
    assert len(work.opened) < 50


def test_mpeg2_is_shrunk_and_thinned(sources, tmp_path):
    items = [Item("video", sources / "a.mp4"), Item("frames", [image_bytes(size=(96, 128))] * 6)]
    options = {"codec": "mpeg2", "short_side": 45, "fps": 10, "workers": 1}
    store = Store(pack(items, tmp_path / "a.lmdb", transcode=True, **options).path)
    assert [(video.codec, video.read().shape, video.fps) for video in store] == [
        ("mpeg2video", (21, 45, 60, 3), 10),
        ("mpeg2video", (2, 45, 60, 3), 10),
    ]


def moving_bars(path, *, interlaced, size=(64, 96)):
    """Coloured bars that move between the two fields of each frame, if it is interlaced."""
    height, width = size
    colours = np.array([[200, 60, 60], [60, 200, 60], [60, 60, 200]], np.uint8)
    options = {"crf": "5", "x264-params": f"interlaced={int(interlaced)}"}
    with av.open(str(path), "w") as output:
        stream = output.add_stream("libx264", 30, options, height=height, width=width, thread_count=1)
        for number in range(6):
            fields = []
            for moment in (2 * number, 2 * number + interlaced):
                row = colours[(np.arange(width) + 8 * moment) // 16 % 3]
                field = av.VideoFrame.from_ndarray(np.tile(row, (height // 2, 1, 1)), "rgb24")
                fields.append(reformat(field, (height // 2, width), "yuv420p"))
            frame = av.VideoFrame(width, height, "yuv420p")
            for parity, field in enumerate(fields):
                for source, target in zip(field.planes, frame.planes, strict=True):
                    plane_samples(target, np.dtype("u1"), 1)[parity::2] = plane_samples(
                        source, np.dtype("u1"), 1
                    )
            frame.pts = number
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return path


@pytest.mark.parametrize("codec", ["h264", "mpeg2"])
def test_interlaced_video_keeps_the_colours_of_its_fields(codec, tmp_path):
    path = moving_bars(tmp_path / "a.mp4", interlaced=True)
    video = pack_one(path, transcode=True, crf=1, codec=codec)
    assert psnr(video.read(), plain_decode(path)) > 42
    assert_exact(video, video.read(exact=True))


def test_shrinking_interlaced_video_blends_its_fields_as_reading_does(tmp_path):
    path = moving_bars(tmp_path / "a.mp4", interlaced=True)
    video = pack_one(path, transcode=True, crf=1, short_side=32)
    shrunk = video.read().astype(int)
    assert np.abs(np.diff(shrunk[:, 4:-4], axis=1)).mean() < 1  # the bars are upright, without combing
    assert psnr(shrunk, pack_one(path).read(size=(32, 48), exact=True)) > 27


def test_video_that_turns_interlaced_is_noted(tmp_path):
    parts = [moving_bars(tmp_path / "a.h264", interlaced=kind).read_bytes() for kind in (False, True)]
    (tmp_path / "a.h264").write_bytes(b"".join(parts))
    notes = pack_one(tmp_path / "a.h264", transcode=True).reader.track["notes"]
    assert notes[transcode._FIELDS_BLENDED] == 6
