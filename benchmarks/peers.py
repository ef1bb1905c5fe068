"""The other ways to get a clip. A peer with several plausible settings enters with each, and its best counts.

All run on one thread. Those that cannot crop while decoding use OpenCV's bilinear resize, which is the
fastest at hand, and does not antialias as lmdbvid does.
"""

from __future__ import annotations

import importlib.util
import io
import pickle
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import av
import lmdb
import numpy as np
import torch
from av.video.reformatter import VideoReformatter
from PIL import Image

from .workloads import Request

Peer = Callable[[Any, Request], Any]  # of a path or a file object; gives (T, H, W, 3) uint8
ANTIALIASING = ("Pillow, LMDB", "torchvision")


def installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


if OPENCV := installed("cv2"):
    import cv2

    cv2.setNumThreads(0)


def finish(frames: Iterable[Any], request: Request) -> Any:
    top, left, height, width = request.box
    out = np.empty((len(request.indices), *request.size, 3), np.uint8) if request.out is None else request.out
    for frame, row in zip(frames, out, strict=True):
        if frame.shape[:2] == request.size and request.whole:
            row[...] = frame
        elif OPENCV:
            cv2.resize(frame[top : top + height, left : left + width], request.size[::-1], dst=row)
        else:
            row[...] = Image.fromarray(frame[top : top + height, left : left + width]).resize(
                request.size[::-1], 2
            )
    return out


def seek_frames(source: Any, indices: list[int]) -> Iterable[av.VideoFrame]:
    """The usual PyAV loop: it seeks whenever a keyframe lies between it and the next frame."""
    with av.open(source) as container:
        stream = container.streams.video[0]
        stream.thread_count = 1
        step, start = float(1 / (stream.average_rate * stream.time_base)), stream.start_time or 0
        entries, frames, frame, at = stream.index_entries, None, None, -1
        delay = start - entries[0].timestamp  # the index is in decode time
        for index in indices:
            target = start + round(index * step)
            if frames is None or (index > at + 1 and entries.search_timestamp(target - delay) > at + 1):
                container.seek(target, stream=stream)
                frames = container.decode(stream)
            while at < index:
                frame = next(frames)
                at = round((frame.pts - start) / step)
            yield frame


def pyav(source: Any, request: Request, *, scale: bool = False) -> Any:
    convert, frames = VideoReformatter().reformat, seek_frames(source, request.indices)
    if scale and request.whole:
        shrink = VideoReformatter().reformat
        frames = (shrink(frame, *request.size[::-1], threads=1) for frame in frames)
    return finish((convert(frame, format="rgb24", threads=1).to_ndarray() for frame in frames), request)


def torchcodec(source: Any, request: Request, *, filters: bool = False) -> Any:
    from torchcodec.decoders import VideoDecoder
    from torchcodec.transforms import CenterCrop, Resize

    top, left, height, width = request.box
    transforms = []
    if filters:
        if not request.whole:
            # Its crops choose their own place; this gives one the request's.
            transforms.append(CenterCrop((height, width)))
            transforms[0]._make_transform_spec = lambda _: f"crop, {height}, {width}, {left}, {top}"
        transforms.append(Resize(request.size))
    decoder = VideoDecoder(source, dimension_order="NHWC", seek_mode="approximate", transforms=transforms)
    frames = decoder.get_frames_at(request.indices).data.numpy()
    return (
        frames
        if filters or (request.whole and frames.shape[1:3] == request.size)
        else finish(frames, request)
    )


def decord(source: Any, request: Request, *, scale: bool = False) -> Any:
    from decord import VideoReader

    height, width = request.size if scale and request.whole else (-1, -1)
    frames = (
        VideoReader(source, width=width, height=height, num_threads=1).get_batch(request.indices).asnumpy()
    )
    return frames if request.whole and frames.shape[1:3] == request.size else finish(frames, request)


def spdl(source: Any, request: Request, *, window: bool = False) -> Any:
    import spdl.io

    top, left, height, width = request.box
    rows, columns = request.size
    chain = f"crop={width}:{height}:{left}:{top}:exact=1,scale={columns}:{rows}:flags=bilinear,format=rgb24"
    indices, wanted = request.indices, sorted(set(request.indices))
    if window:
        with spdl.io.Demuxer(source) as demuxer:
            rate = demuxer.video_codec.frame_rate[0] / demuxer.video_codec.frame_rate[1]
            packets = demuxer.demux_video((max(0, indices[0] - 0.5) / rate, (indices[-1] + 0.9) / rate))
        chosen = "+".join(f"eq(round(t*{rate})\\,{index})" for index in wanted)
        frames = spdl.io.decode_packets(packets, filter_desc=f"select={chosen},{chain}")
    else:
        frames = spdl.io.sample_decode_video(spdl.io.demux_video(source), wanted, filter_desc=chain)
    pixels = spdl.io.to_numpy(spdl.io.convert_frames(frames))
    return pixels if wanted == indices else pixels[np.searchsorted(wanted, indices)]


def video_peers() -> dict[tuple[str, str], Peer]:
    peers: dict[tuple[str, str], tuple[str, Peer]] = {
        ("torchcodec", "OpenCV"): ("torchcodec", torchcodec),
        ("torchcodec", "transforms"): ("torchcodec", partial(torchcodec, filters=True)),
        ("decord", "OpenCV"): ("decord", decord),
        ("decord", "scaling"): ("decord", partial(decord, scale=True)),
        ("SPDL", "sampling"): ("spdl", spdl),
        ("SPDL", "window"): ("spdl", partial(spdl, window=True)),
        ("PyAV", "OpenCV"): ("av", pyav),
        ("PyAV", "scaling"): ("av", partial(pyav, scale=True)),
    }
    return {name: peer for name, (module, peer) in peers.items() if installed(module)}


class PillowOverLMDB:
    """folder2lmdb's layout: a pickled (file bytes, label) for each image."""

    def __init__(self, files: list[Path], path: Path) -> None:
        self._env = lmdb.open(str(path), map_size=1 << 34, lock=False, readahead=False)
        with self._env.begin(write=True) as txn:
            for file in files:
                txn.put(str(file).encode(), pickle.dumps((file.read_bytes(), 0)))

    def __call__(self, source: str, request: Request, *, draft: bool = False) -> Any:
        with self._env.begin() as txn:
            image = Image.open(io.BytesIO(pickle.loads(txn.get(source.encode()))[0]))
        (top, left, height, width), (rows, columns), full = request.box, request.size, image.width
        if draft:
            image.draft("RGB", (image.width * columns // width + 1, image.height * rows // height + 1))
        box = [edge * image.width / full for edge in (left, top, left + width, top + height)]
        box[3] = min(box[3], image.height)
        image = image if image.mode == "RGB" else image.convert("RGB")
        return np.asarray(image.resize((columns, rows), Image.Resampling.BILINEAR, box))[None]


def torchvision(source: str, request: Request) -> Any:
    from torchvision.io import decode_image
    from torchvision.transforms.v2.functional import resized_crop

    with open(source, "rb") as file:
        image = decode_image(torch.frombuffer(bytearray(file.read()), dtype=torch.uint8), mode="RGB")
    return (
        resized_crop(image, *request.box, list(request.size), antialias=True).permute(1, 2, 0)[None].numpy()
    )


def simplejpeg(source: str, request: Request) -> Any:
    from simplejpeg import decode_jpeg

    with open(source, "rb") as file:
        return finish([decode_jpeg(file.read(), fastdct=True, fastupsample=True)], request)


def image_peers(files: list[Path], scratch: Path) -> dict[tuple[str, str], Peer]:
    pillow = PillowOverLMDB(files, scratch)
    peers: dict[tuple[str, str], tuple[str, Peer]] = {
        ("Pillow, LMDB", "plain"): ("PIL", pillow),
        ("Pillow, LMDB", "draft"): ("PIL", partial(pillow, draft=True)),
        ("torchvision", "v2"): ("torchvision", torchvision),
        ("simplejpeg, OpenCV", "fast"): ("simplejpeg", simplejpeg),
    }
    return {name: peer for name, (module, peer) in peers.items() if installed(module)}
