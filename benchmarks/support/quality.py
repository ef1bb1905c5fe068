"""Whether pictures are the right ones, how close the default resize is, and what transcoding costs."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image

from lmdbvid import Store, Video

from .workloads import Request, unpacked


class Price(NamedTuple):
    psnr: float  # mean luma PSNR against the source at the same size
    size: float  # the pack, over the source's video bytes


def psnr(a: Any, b: Any) -> float:
    return float(10 * np.log10(255**2 / max(np.mean((np.asarray(a, np.float32) - b) ** 2), 1e-6)))


def _blurred(frames: Any) -> Any:
    return np.stack([Image.fromarray(frame).reduce(4) for frame in np.asarray(frames)])


def checker(video: Video, request: Request) -> Callable[[Any], bool]:
    """Whether pictures are close to the exact frames, and closer than to their neighbours.

    They are compared blurred, since some peers alias.
    """
    around = np.clip(np.add(request.indices, [[0], [-1], [1]]), 0, video.num_frames - 1)
    exact = video.read(around.ravel(), crop=request.box, size=request.size, exact=True)
    references = np.split(_blurred(exact), 3)

    def is_right(pixels: Any) -> bool:
        if pixels.shape != (len(request.indices), *request.size, 3):
            return False
        blurred = _blurred(pixels)
        right, *wrong = (psnr(blurred, reference) for reference in references)
        return right >= 28 and right > max(wrong) - 0.5

    return is_right


def resize_psnr(store: Store, requests: Sequence[Request]) -> float:
    """The default resize against `exact=True`: the mean over clips, each of which counts as 60 dB at most."""
    scores = []
    for request in requests:
        fast, exact = (
            store[request.item].read(request.indices, crop=request.box, size=request.size, exact=exact)
            for exact in (False, True)
        )
        scores.append(min(60, psnr(fast, exact)))
    return float(np.mean(scores))


def _lumas(path: Path, shape: tuple[int, int]) -> Iterator[Any]:
    reformat = VideoReformatter().reformat
    with av.open(str(path)) as container:
        for frame in container.decode(video=0):
            plane = reformat(frame, *shape, interpolation="BICUBIC", threads=1).planes[0]
            yield np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]


def source_bytes(source: Path) -> int:
    """Without sound."""
    if source.is_dir():
        return sum(file.stat().st_size for file in source.iterdir())
    with av.open(str(source)) as container:
        return sum(packet.size for packet in container.demux(video=0))


def size_over(sources: list[Path], store: Store) -> float:
    return store.info()["bytes"] / sum(map(source_bytes, sources))


def price(sources: list[Path], store: Store) -> Price:
    """Of a transcoded pack. It is kept beside the pack, since it takes a decode of everything."""
    path = store.path.parent / "price.json"
    if not path.exists():
        scores = []
        for source, copy in zip(sources, unpacked(store), strict=True):
            with av.open(str(copy)) as container:
                shape = (container.streams.video[0].width, container.streams.video[0].height)
            pairs = zip(_lumas(source, shape), _lumas(copy, shape), strict=True)
            scores.append(np.mean([min(60, psnr(x, y)) for x, y in pairs]))
        path.write_text(json.dumps(Price(float(np.mean(scores)), size_over(sources, store))))
    return Price(*json.loads(path.read_text()))
