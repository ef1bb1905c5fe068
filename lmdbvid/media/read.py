"""Reading frames of a track into buffers: plan, decode, convert."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import cast

import numpy as np
from av import VideoFrame
from numpy.typing import NDArray

from ..blob import Blob, Bytes, PagedArray
from ..errors import MediaError
from . import images, jpeg
from .convert import Converter, Picture, View
from .decode import Opener, decode_run, decoder, open_decoder
from .plan import Run, plan, unhurried
from .track import Track, extents

# A (T, H, W, 3) buffer to fill, or a function to call with each (position, frame).
Target = NDArray[np.uint8] | Callable[[int, NDArray[np.uint8]], None]
Request = tuple[list[int], View, Target]


def read(track: Track, table: PagedArray, blob: Blob, requests: Sequence[Request]) -> None:
    """Serve every request. However they overlap, no frame is decoded twice, or converted twice alike."""
    shape, turn = (track["height"], track["width"]), track["orientation"]
    converters: dict[View, Converter] = {}
    wanted: dict[int, dict[Converter, list[tuple[Target, int]]]] = {}
    for indices, view, target in requests:
        converter = converters[view] = converters.get(view) or Converter(shape, turn, view)
        for position, index in enumerate(indices):
            wanted.setdefault(index, {}).setdefault(converter, []).append((target, position))
    for index, picture in pictures(
        track, table, blob, np.array(sorted(wanted), np.int64), [*converters.values()]
    ):
        for converter, places in wanted[index].items():
            target, position = places[0]
            pixels = np.empty((*converter.view.size, 3), np.uint8) if callable(target) else target[position]
            converter.write(picture, pixels)
            for repeat, (target, position) in enumerate(places):
                if callable(target):
                    target(position, pixels)
                elif repeat:
                    target[position] = pixels


def pictures(
    track: Track, table: PagedArray, blob: Blob, indices: NDArray[np.int64], uses: list[Converter]
) -> Iterator[tuple[int, Picture]]:
    """Yield (index, picture) for each of the sorted, distinct `indices`, or raise."""
    if not len(indices):
        return
    if track["kind"] == "images":
        files = blob.read(extents(table.take(indices)))
        yield from zip(indices.tolist(), (_still(data, uses) for data in files), strict=True)
    elif track["kind"] == "animation":
        wanted = set(indices.tolist())
        shown = images.animation(next(blob.read(extents(table.slice(0, 1)))), max(wanted) + 1)
        yield from ((index, pixels) for index, (pixels, _) in enumerate(shown) if index in wanted)
    else:
        yield from frames(track, table, blob, indices)


def _still(data: Bytes, uses: list[Converter]) -> Picture:
    if uses and all(use.approximate for use in uses):
        top, bottom = min(use.box[0] for use in uses), max(use.box[0] + use.box[2] for use in uses)
        reduction = min(min(use.box[2] / use.size[0], use.box[3] / use.size[1]) for use in uses)
        if band := jpeg.decode_band(data, uses[0].shape, top, bottom, reduction):
            return band
    return images.decode(data)


def frames(
    track: Track, table: PagedArray, blob: Blob, indices: NDArray[np.int64], opener: Opener = open_decoder
) -> Iterator[tuple[int, VideoFrame]]:
    """`pictures`, for a track of codec packets."""
    for run in plan(table, indices):
        yield from _decode(track, table, blob, run, opener)


def _decode(
    track: Track, table: PagedArray, blob: Blob, run: Run, opener: Opener
) -> Iterator[tuple[int, VideoFrame]]:
    codec, missing = track["codec"], dict(run.wanted)
    for patient in (False, True):
        if patient:
            run = unhurried(table, run, missing)
        with decoder(codec, opener, reuse=track["origin"] == "transcoded") as context:
            for index, frame in decode_run(context, codec, blob, run):
                del missing[cast(int, frame.pts)]
                yield index, frame
        if not missing:
            return
    raise MediaError(
        f"frame {min(missing.values())} did not come out of the {codec['name']} decoder. If FFmpeg has "
        "changed since packing, `lmdbvid verify --decode` shows what is affected"
    )
