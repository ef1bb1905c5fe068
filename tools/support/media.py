"""Test media, and a decode that shares no code with lmdbvid."""

import io
import os
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image, ImageOps

from lmdbvid import Item, Store, pack
from lmdbvid.media.container import ANY_METADATA
from tools.sample_media import leave_real_time, panning, scene

CORPUS = Path(os.environ.get("LMDBVID_CORPUS", Path(__file__).parents[3] / "shared" / "media"))


def encode(
    path,
    codec="libx264",
    *,
    frames=120,
    size=(96, 128),
    pix_fmt="yuv420p",
    options=None,
    times=None,
    seed=0,
    container=None,
    container_options=None,
    prepare=None,
    convert=None,
):
    """A panning scene at 30 fps. `times` are the frames' numbers on that clock."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    times = range(frames) if times is None else times
    reformatter = VideoReformatter()
    with av.open(str(path), "w", format=container, container_options=container_options or {}) as output:
        stream = output.add_stream(codec, 30, options or {}, pix_fmt=pix_fmt, thread_count=1)
        stream.height, stream.width = size
        if prepare:
            prepare(stream)
        for time, pixels in zip(times, panning(len(times), size, seed=seed), strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame = reformatter.reformat(frame, format=pix_fmt, threads=1, **(convert or {}))
            frame.pts, frame.time_base = time, Fraction(1, 30)
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    leave_real_time()
    return Path(path)


def copy_packets(source, target, *, shift=0, skip=0):
    """Remux, moving the clock back by `shift` frames and leaving out the first `skip` packets."""
    with av.open(str(source)) as reader, av.open(str(target), "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        for packet in [p for p in reader.demux(video=0) if p.size][skip:]:
            ticks = int(Fraction(shift, 30) / packet.time_base)
            packet.pts, packet.dts, packet.stream = packet.pts - ticks, packet.dts - ticks, stream
            writer.mux(packet)
    return target


def play(path):
    """Yield each frame of a plain decode as upright RGB. Mirroring is left to the tests that use it."""
    reformatter, first = VideoReformatter(), None
    with av.open(str(path), **ANY_METADATA) as container:
        stream = container.streams.best("video")
        stream.thread_count = 1
        for frame in container.decode(stream):
            first = first or frame
            kernel = "BILINEAR" if (frame.width, frame.height) == (first.width, first.height) else "BICUBIC"
            rgb = reformatter.reformat(
                frame, first.width, first.height, "rgb24", interpolation=kernel, threads=1
            )
            yield np.rot90(rgb.to_ndarray(), round(first.rotation / 90)).copy()


def plain_decode(path):
    return np.stack(list(play(path)))


def plain_image(path):
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode.startswith("I"):
        image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
    return np.asarray(image.convert("RGBA").convert("RGB"))


def picture(size=(48, 64), seed=0):
    return Image.fromarray(scene(*size, np.random.default_rng(seed)))


def image_bytes(format="PNG", size=(48, 64), seed=0, **options):
    buffer = io.BytesIO()
    picture(size, seed).save(buffer, format, **options)
    return buffer.getvalue()


def numbered_frames(count, size=(8, 8)):
    """PNG files, each of one grey that tells its number."""
    buffers = [io.BytesIO() for _ in range(count)]
    for number, buffer in enumerate(buffers):
        Image.new("RGB", size[::-1], (4 * number,) * 3).save(buffer, "PNG")
    return [buffer.getvalue() for buffer in buffers]


def numbers_in(frames):
    """Those of `numbered_frames`, even after transcoding."""
    return [round(float(np.asarray(frame).mean()) / 4) for frame in frames]


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def pack_one(path, **options):
    """The Video of a pack that holds this file alone."""
    output = Path(f"{path}.{len(os.listdir(Path(path).parent))}.lmdb")
    pack([Item(Path(path).name, path)], output, progress=False, **options)
    return Store(output)[0]


def psnr(a, b):
    error = np.mean((np.asarray(a, float) - np.asarray(b, float)) ** 2)
    return 10 * np.log10(255**2 / max(error, 1e-10))


def assert_exact(video, expected, *, singles=True):
    """Every way of reading gives the frames of the plain decode."""
    assert (video.num_frames, video.height, video.width) == expected.shape[:3]
    assert np.array_equal(video.read(), expected)
    rng = np.random.default_rng(0)
    subsets = [rng.integers(0, len(expected), size) for size in (2, 4, 4, 4, 9, 30)]
    for indices in subsets + [[i] for i in range(len(expected) if singles else 0)]:
        assert np.array_equal(video.read(indices), expected[indices]), indices
