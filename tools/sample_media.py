"""Make sample videos: python -m tools.sample_media FOLDER

Each shows a textured scene that pans in one of four directions, which is its class. A single frame says
nothing about the class.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray
from PIL import Image

DIRECTIONS = {"down": (1, 0), "left": (0, -1), "right": (0, 1), "up": (-1, 0)}


def scene(height: int, width: int, rng: np.random.Generator) -> NDArray[np.uint8]:
    """Coloured blotches with finer grey detail, which compresses about as a photo does."""
    total = np.full((height, width, 3), 128.0)
    for cell, strength, channels in ((48, 70, 3), (12, 35, 1), (4, 14, 1)):
        noise = rng.integers(0, 256, (height // cell + 2, width // cell + 2, channels), np.uint8)
        smooth = Image.fromarray(noise.squeeze()).resize((width, height), Image.Resampling.BICUBIC)
        total += (np.atleast_3d(smooth) / 127.5 - 1) * strength
    return total.clip(0, 255).astype(np.uint8)


def panning(
    frames: int, size: tuple[int, int], *, direction: str = "right", seed: int = 0
) -> Iterator[NDArray[np.uint8]]:
    rng = np.random.default_rng(seed)
    picture, speed = scene(*size, rng), int(rng.integers(1, 4))
    start = rng.integers(0, size)
    for index in range(frames):
        yield np.roll(picture, start + np.multiply(DIRECTIONS[direction], speed * index), (0, 1))


def write_video(
    path: Path,
    frames: Iterable[NDArray[np.uint8]],
    *,
    codec: str = "libx264",
    fps: int = 30,
    pixel_format: str = "yuv420p",
    options: dict[str, str] | None = None,
) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    reformatter = VideoReformatter()
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, fps, options or {}, pix_fmt=pixel_format, thread_count=1)
        assert isinstance(stream, av.VideoStream)
        for index, pixels in enumerate(frames):
            if index == 0:
                stream.height, stream.width = pixels.shape[:2]
            frame = reformatter.reformat(
                av.VideoFrame.from_ndarray(pixels, "rgb24"), format=pixel_format, threads=1
            )
            frame.pts, frame.time_base = index, Fraction(1, fps)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    leave_real_time()
    return path


def leave_real_time() -> None:
    """As root, SVT-AV1 leaves its caller at real-time priority, where it and its children starve others."""
    if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_FIFO:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def loop_video(source: Path, target: Path, times: int) -> Path:
    """A long video at no encoding cost: the packets of a short one, over and over."""
    with av.open(str(source)) as reader, av.open(str(target), "w") as writer:
        template = reader.streams.video[0]
        stream = writer.add_stream_from_template(template)
        packets = [
            (bytes(p), p.pts, p.dts, p.duration, p.is_keyframe) for p in reader.demux(template) if p.size
        ]
        for shift in range(0, times * template.duration, template.duration):
            for data, pts, dts, duration, keyframe in packets:
                packet = av.Packet(len(data))
                packet.update(data)
                packet.pts, packet.dts, packet.duration = pts + shift, dts + shift, duration
                packet.stream, packet.time_base, packet.is_keyframe = stream, template.time_base, keyframe
                writer.mux(packet)
    return target


def make_dataset(
    folder: Path, *, clips: int = 16, frames: int = 90, size: tuple[int, int] = (256, 340), seed: int = 0
) -> Path:
    for number in range(clips):
        direction = list(DIRECTIONS)[number % len(DIRECTIONS)]
        pictures = panning(frames, size, direction=direction, seed=seed + number)
        write_video(folder / direction / f"{number:04d}.mp4", pictures, options={"preset": "veryfast"})
    return folder


if __name__ == "__main__":
    print(make_dataset(Path(sys.argv[1])))
