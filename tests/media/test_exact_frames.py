"""Videos that break other loaders: any frames, in any order, equal a plain decode from the start."""

import itertools
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from lmdbvid import Clip, unpack
from lmdbvid.media import bitstream
from lmdbvid.media.decode import plan
from lmdbvid.media.ingest import indexer, proof
from lmdbvid.media.ingest.files import StreamSource
from lmdbvid.media.ingest.ingester import Ingester, Settings
from lmdbvid.media.pixels.spec import FrameSpec
from lmdbvid.media.reading.canvas import Output
from lmdbvid.media.reading.read import decode_into
from lmdbvid.media.track import DROPPABLE, TrackReader
from tools.support.media import assert_exact, copy_packets, encode, pack_one, picture, plain_decode, psnr

X265 = "log-level=none:pools=none:frame-threads=1:"
KINDS = {
    "base.mp4": {"options": {"g": "30"}},
    "seek.webm": {"codec": "libvpx", "options": {"g": "30"}},
    "open-gop.mp4": {"options": {"x264-params": "open-gop=1:keyint=24:scenecut=0:b-adapt=0"}},
    "open-gop-hevc.mp4": {"codec": "libx265", "options": {"x265-params": X265 + "open-gop=1:keyint=24"}},
    "open-gop-mpeg4.avi": {"codec": "mpeg4", "options": {"g": "12", "bf": "2"}},
    "open-gop-mpeg2.ts": {"codec": "mpeg2video", "options": {"g": "12", "bf": "2"}},
    "intra-refresh.mkv": {"options": {"x264-params": "intra-refresh=1:keyint=20"}},
    "interlaced.mp4": {"options": {"x264-params": "interlaced=1:keyint=30"}},
    "no-timestamps.avi": {"options": {"bf": "2", "g": "50"}},
    "no-timestamps.h264": {"options": {"bf": "2", "g": "50"}},
    "no-length.mkv": {},
    "odd.webm": {"codec": "libvpx-vp9", "size": (75, 131), "options": {"g": "40", "cpu-used": "8"}},
    "odd-width.webm": {"codec": "libvpx-vp9", "size": (76, 131), "options": {"g": "40", "cpu-used": "8"}},
    "av1.mp4": {"codec": "libsvtav1", "options": {"g": "32", "preset": "12", "svtav1-params": "lp=1"}},
    "ten-bit.mp4": {"pix_fmt": "yuv420p10le", "options": {"g": "30"}},
    "mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj422p"},
    "ffv1.mkv": {"codec": "ffv1"},
    "huffyuv.avi": {"codec": "huffyuv", "pix_fmt": "yuv422p"},
    "msmpeg4.avi": {"codec": "msmpeg4v2"},
    "raw.avi": {"codec": "rawvideo", "pix_fmt": "bgr24"},
    "grey.mkv": {"codec": "ffv1", "pix_fmt": "gray"},
    "rle.mov": {"codec": "qtrle", "pix_fmt": "rgb24"},
    "flash.flv": {"codec": "flv"},
}


@pytest.mark.parametrize("name", KINDS)
def test_every_frame_is_exact_and_unpacks(name, tmp_path):
    path = encode(tmp_path / name, **KINDS[name])
    expected, video = plain_decode(path), pack_one(path)
    assert len(expected) == 120
    assert_exact(video, expected)
    assert video.reader.track["origin"] == "copied"
    assert video.timestamps == pytest.approx(np.arange(120) / 30, abs=1e-3)
    assert video.fps == pytest.approx(30, abs=0.01)
    with pytest.raises(IndexError, match=f"{name}.* 120 frames"):
        video.read([120])
    unpack(video.row.table.pack.path, tmp_path / "out")
    assert np.array_equal(plain_decode(tmp_path / "out" / name), expected)


def packets_for(video, indices):
    return [run.packets for run in plan.plan_frames(video.reader, indices).runs()]


@pytest.mark.parametrize("name", ["base.mp4", "open-gop.mp4", "open-gop-hevc.mp4", "open-gop-mpeg4.avi"])
def test_plans_start_late_and_leave_packets_out(name, tmp_path):
    (packets,) = packets_for(pack_one(encode(tmp_path / name, **KINDS[name])), [118])
    assert packets[0] >= 90
    assert len(packets) < 0.8 * (packets[-1] - packets[0] + 1)


def test_a_false_shortcut_does_not_survive_the_proof(tmp_path, monkeypatch, spool):
    def false_role(codec_name, extradata, packet):
        return bitstream.PacketRole(0, unreferenced=len(packet) % 2 == 0)

    monkeypatch.setattr(bitstream, "packet_role", false_role)
    track = Ingester(spool, Settings()).track(
        StreamSource(str(encode(tmp_path / "a.mp4", options={"bf": "0"})))
    )
    assert not (TrackReader(track, spool).table.slice(0, 120)["flags"] & DROPPABLE).any()


def test_false_keyframes_are_not_entry_points(tmp_path):
    source = encode(tmp_path / "a.mp4", options={"g": "60", "sc_threshold": "0"})
    with av.open(str(source)) as reader, av.open(str(tmp_path / "b.mp4"), "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        for packet in (p for p in reader.demux() if p.size):
            packet.stream, packet.is_keyframe = stream, True
            writer.mux(packet)
    assert_exact(pack_one(tmp_path / "b.mp4"), plain_decode(source))


def test_a_variable_frame_rate_is_sampled_by_time(tmp_path):
    times = [n for n in range(120) if n < 40 or n % 4 == 0]
    path = encode(tmp_path / "a.mp4", times=times)
    video = pack_one(path)
    assert_exact(video, plain_decode(path))
    assert video.timestamps == pytest.approx(np.array(times) / 30)
    assert video.frames_at([-1, 0, 39.9 / 30, 43 / 30, 44 / 30, 99]).tolist() == [0, 0, 39, 40, 41, 59]
    first = Clip(8, fps=3, views=2)(video, None)[0]
    assert [times[i] for i in first] == [0, 10, 20, 30, 40, 48, 60, 68]


def test_an_edit_list_is_honoured(tmp_path):
    base = encode(tmp_path / "base.mp4", options={"g": "30"})
    video = pack_one(copy_packets(base, tmp_path / "cut.mp4", shift=15))
    assert_exact(video, plain_decode(base)[15:])
    assert video.timestamps[0] == 0
    unpack(video.row.table.pack.path, tmp_path / "out")
    assert np.array_equal(plain_decode(tmp_path / "out/cut.mp4"), plain_decode(base)[15:])


def test_a_stream_may_start_between_keyframes(tmp_path):
    base = encode(tmp_path / "base.ts", options={"g": "30", "sc_threshold": "0"})
    assert_exact(pack_one(copy_packets(base, tmp_path / "late.ts", skip=10)), plain_decode(base)[30:])


def test_a_change_of_size_and_a_restarted_clock(tmp_path):
    parts = [
        encode(tmp_path / f"{n}.ts", frames=60, size=size) for n, size in enumerate([(96, 128), (48, 80)])
    ]
    (path := tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    video = pack_one(path)
    assert_exact(video, plain_decode(path))
    assert video.timestamps == pytest.approx(np.arange(120) / 30)
    assert np.array_equal(video.read([90], crop=(3, 5, 41, 51)), video.read([90])[:, 3:44, 5:56])


def test_a_title_that_is_not_utf8(tmp_path):
    path = encode(tmp_path / "a.avi", "mpeg4", frames=3, prepare=lambda s: s.metadata.update(title="cafe!"))
    expected = plain_decode(path)
    data = path.read_bytes()
    assert b"cafe!" in data
    path.write_bytes(data.replace(b"cafe!", b"caf\xe9!"))
    assert_exact(pack_one(path), expected)


def with_palette(path, size):
    with av.open(str(path), "w") as output:
        stream = output.add_stream("rawvideo", 30, pix_fmt="pal8", height=size[0], width=size[1])
        palette = np.random.default_rng(0).integers(0, 256, (256, 4), np.uint8)
        for n in range(5):
            frame = av.VideoFrame.from_ndarray((np.asarray(picture(size, n).convert("L")), palette), "pal8")
            output.mux(stream.encode(frame))
    return path


def test_a_palette_that_comes_with_the_packets(tmp_path):
    path = with_palette(tmp_path / "a.avi", (48, 64))
    assert_exact(pack_one(path), plain_decode(path))


def test_what_no_bare_decoder_gives_is_stored_without_loss(tmp_path, monkeypatch, spool):
    def prove_only_ffv1(rows, num_frames, codec, blob):
        return codec["name"] == "ffv1" and proof.prove(rows, num_frames, codec, blob)

    monkeypatch.setattr(indexer, "prove", prove_only_ffv1)
    monkeypatch.setattr(indexer, "passes_spot_check", lambda *_: False)
    path = encode(tmp_path / "a.mp4", frames=12)
    track = Ingester(spool, Settings()).track(StreamSource(str(path)))
    out = np.empty((12, 96, 128, 3), np.uint8)
    decode_into(TrackReader(track, spool), [Output([*range(12)], FrameSpec((0, 0, 96, 128)), out)])
    assert track["origin"] == "expanded"
    assert np.array_equal(out, plain_decode(path))


@pytest.mark.parametrize(("degrees", "mirror"), list(itertools.product([0, 90, 180, 270], [False, True])))
def test_every_display_matrix(degrees, mirror, tmp_path):
    stored = plain_decode(encode(tmp_path / "flat.mp4", frames=4))
    path = encode(
        tmp_path / "a.mp4", frames=4, prepare=lambda s: s.set_display_rotation(degrees, hflip=mirror)
    )
    expected = np.rot90(stored, degrees // 90, (1, 2))[:, :, :: -1 if mirror else 1]
    video = pack_one(path)
    assert_exact(video, expected)
    assert np.array_equal(video.read(crop=(5, 7, 33, 40), flip=True), expected[:, 5:38, 7:47][:, :, ::-1])
    reference = np.asarray(Image.fromarray(expected[0, 5:85, 7:67]).resize((32, 48), Image.BILINEAR))
    assert np.array_equal(video.read([0], crop=(5, 7, 80, 60), size=(48, 32), exact=True)[0], reference)
    assert psnr(video.read([0], crop=(5, 7, 80, 60), size=(48, 32))[0], reference) > 38
    assert psnr(pack_one(path, transcode=True, crf=10).read(), expected) > 38
    unpack(video.row.table.pack.path, tmp_path / "out")
    assert np.array_equal(pack_one(tmp_path / "out/a.mp4").read(), expected)


@pytest.mark.parametrize(("matrix", "full"), list(itertools.product(["ITU601", "ITU709"], [False, True])))
@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("container-tags.mkv", "ffv1")])
def test_colour_tags(name, codec, matrix, full, tmp_path):
    def tag(stream):
        stream.codec_context.colorspace = 1 if matrix == "ITU709" else 6
        stream.codec_context.color_range = 1 + full

    convert = {"dst_colorspace": matrix, "dst_color_range": 1 + full}
    path = encode(tmp_path / name, codec, frames=6, size=(192, 256), prepare=tag, convert=convert)
    expected, video = plain_decode(path), pack_one(path)
    assert_exact(video, expected)
    for size in (64, 176):
        crop = {"crop": (1, 3, 181, 201), "size": size}
        assert psnr(video.read(**crop), video.read(**crop, exact=True)) > 38
    transcoded = pack_one(path, transcode=True, crf=4)
    assert psnr(transcoded.read(), expected) > 42
    unpack(transcoded.row.table.pack.path, tmp_path / "out")
    assert np.array_equal(plain_decode(tmp_path / "out" / name), transcoded.read())


def test_a_long_table_is_read_in_pages(tmp_path):
    path = encode(tmp_path / "a.mp4", frames=1500, size=(32, 32), options={"g": "100"})
    video = pack_one(path)
    assert "inline" not in video.reader.track["table"]
    assert_exact(video, plain_decode(path), singles=False)
    assert video.frames_at(video.timestamps).tolist() == list(range(1500))
    assert video.times_of([1499, 3, 700]) == pytest.approx(np.array([1499, 3, 700]) / 30)


def test_non_square_pixels_are_recorded_not_stretched(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    video = pack_one(encode(tmp_path / "a.mp4", frames=3, prepare=widen))
    assert (video.width, video.pixel_aspect) == (128, 2)
