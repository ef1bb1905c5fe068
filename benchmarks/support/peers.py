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
MODULES = {
    "torchcodec": "torchcodec",
    "decord": "decord",
    "SPDL": "spdl",
    "PyAV": "av",
    "video_reader-rs": "video_reader",
}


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


class Seeker:
    """The usual PyAV loop: it seeks backwards, and whenever a keyframe lies between it and the next frame."""

    def __init__(self, container: Any) -> None:
        self._container, self._stream = container, container.streams.video[0]
        self._stream.thread_count = 1
        self._step = float(1 / (self._stream.average_rate * self._stream.time_base))
        self._start, self._entries = self._stream.start_time or 0, self._stream.index_entries
        self._delay = self._start - self._entries[0].timestamp  # the index is in decode time
        self._decoded: Any = None
        self._frame: Any = None
        self._at = -1

    def frames(self, indices: list[int]) -> Iterable[av.VideoFrame]:
        for index in indices:
            target, following = self._start + round(index * self._step), self._at + 1
            past_keyframe = (
                index > following and self._entries.search_timestamp(target - self._delay) > following
            )
            if self._decoded is None or index < self._at or past_keyframe:
                self._container.seek(target, stream=self._stream)
                self._decoded, self._at = self._container.decode(self._stream), -1
            while self._at < index:
                self._frame = next(self._decoded)
                self._at = round((self._frame.pts - self._start) / self._step)
            yield self._frame


def seek_frames(source: Any, indices: list[int]) -> Iterable[av.VideoFrame]:
    with av.open(source) as container:
        yield from Seeker(container).frames(indices)


class Converter:
    """From PyAV's frames to a request's pixels. With `scale`, whole frames shrink before they become RGB."""

    def __init__(self, *, scale: bool) -> None:
        self._scale, self._shrink, self._convert = scale, VideoReformatter(), VideoReformatter()

    def __call__(self, frames: Iterable[av.VideoFrame], request: Request) -> Any:
        if self._scale and request.whole:
            frames = (self._shrink.reformat(frame, *request.size[::-1], threads=1) for frame in frames)
        pictures = (self._convert.reformat(frame, format="rgb24", threads=1) for frame in frames)
        return finish((picture.to_ndarray() for picture in pictures), request)


def pyav(source: Any, request: Request, *, scale: bool = False) -> Any:
    return Converter(scale=scale)(seek_frames(source, request.indices), request)


def _finish_if_needed(frames: Any, request: Request) -> Any:
    return frames if request.whole and frames.shape[1:3] == request.size else finish(frames, request)


def open_torchcodec(
    source: Any, first: Request, *, filters: bool = False, seek_mode: str = "approximate"
) -> Callable[[Request], Any]:
    """A reader of requests that crop as `first` does."""
    from torchcodec.decoders import VideoDecoder
    from torchcodec.transforms import CenterCrop, Resize

    top, left, height, width = first.box
    transforms = []
    if filters:
        if not first.whole:
            # Its crops choose their own place; this gives one the request's.
            transforms.append(CenterCrop((height, width)))
            transforms[0]._make_transform_spec = lambda _: f"crop, {height}, {width}, {left}, {top}"  # noqa: SLF001
        transforms.append(Resize(first.size))
    decoder = VideoDecoder(source, dimension_order="NHWC", seek_mode=seek_mode, transforms=transforms)

    def read(request: Request) -> Any:
        frames = decoder.get_frames_at(request.indices).data.numpy()
        return frames if filters else _finish_if_needed(frames, request)

    return read


def torchcodec(source: Any, request: Request, *, filters: bool = False) -> Any:
    return open_torchcodec(source, request, filters=filters)(request)


def open_decord(source: Any, first: Request, *, scale: bool = False) -> Callable[[Request], Any]:
    from decord import VideoReader

    height, width = first.size if scale and first.whole else (-1, -1)
    reader = VideoReader(source, width=width, height=height, num_threads=1)
    return lambda request: _finish_if_needed(reader.get_batch(request.indices).asnumpy(), request)


def decord(source: Any, request: Request, *, scale: bool = False) -> Any:
    return open_decord(source, request, scale=scale)(request)


def open_video_reader(
    source: Any, first: Request, *, scale: bool = False, with_fallback: bool | None = None
) -> Callable[[Request], Any]:
    """`with_fallback` decodes from the start instead of seeking. By default, it chooses."""
    from video_reader import PyVideoReader

    height, width = first.size if scale and first.whole else (None, None)
    reader = PyVideoReader(source, threads=1, target_height=height, target_width=width)
    return lambda request: _finish_if_needed(reader.get_batch(request.indices, with_fallback), request)


def video_reader(source: Any, request: Request, **options: Any) -> Any:
    return open_video_reader(source, request, **options)(request)


def spdl_filters(request: Request) -> str:
    top, left, height, width = request.box
    rows, columns = request.size
    return f"crop={width}:{height}:{left}:{top}:exact=1,scale={columns}:{rows}:flags=bilinear,format=rgb24"


def spdl(source: Any, request: Request, *, window: bool = False) -> Any:
    import spdl.io

    chain = spdl_filters(request)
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
    peers: dict[tuple[str, str], Peer] = {
        ("torchcodec", "OpenCV"): torchcodec,
        ("torchcodec", "transforms"): partial(torchcodec, filters=True),
        ("decord", "OpenCV"): decord,
        ("decord", "scaling"): partial(decord, scale=True),
        ("SPDL", "sampling"): spdl,
        ("SPDL", "window"): partial(spdl, window=True),
        ("PyAV", "OpenCV"): pyav,
        ("PyAV", "scaling"): partial(pyav, scale=True),
        ("video_reader-rs", "OpenCV"): video_reader,
        ("video_reader-rs", "seeking"): partial(video_reader, with_fallback=False),
        ("video_reader-rs", "scaling"): partial(video_reader, scale=True),
    }
    return {key: peer for key, peer in peers.items() if installed(MODULES[key[0]])}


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


class OpenCVOverLMDB:
    """BasicSR's layout: each frame's PNG is a value. Only the patch is turned from BGR to RGB."""

    def __init__(self, folders: list[Path], path: Path) -> None:
        self._env = lmdb.open(str(path), map_size=1 << 36, lock=False, readahead=False)
        with self._env.begin(write=True) as txn:
            for folder in folders:
                for number, file in enumerate(sorted(folder.iterdir())):
                    txn.put(f"{folder}/{number}".encode(), file.read_bytes())

    def __call__(self, source: str, request: Request) -> Any:
        top, left, height, width = request.box
        with self._env.begin(buffers=True) as txn:
            for index, out in zip(request.indices, request.out, strict=True):
                file = np.frombuffer(txn.get(f"{source}/{index}".encode()), np.uint8)
                frame = cv2.imdecode(file, cv2.IMREAD_COLOR)
                cv2.cvtColor(frame[top : top + height, left : left + width], cv2.COLOR_BGR2RGB, dst=out)
        return request.out


def frame_peers(folders: list[Path], scratch: Path) -> dict[tuple[str, str], Peer]:
    return {("OpenCV, LMDB", "plain"): OpenCVOverLMDB(folders, scratch)} if OPENCV else {}
