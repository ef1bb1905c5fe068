"""The caller's buffers, and where in them each frame belongs."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lmdbvid.media.pixels.convert import Converter, Picture
from lmdbvid.media.pixels.orientation import Box
from lmdbvid.media.pixels.spec import FrameSpec
from lmdbvid.media.raw.deep import DeepConverter
from lmdbvid.media.raw.nearest import NearestSampler
from lmdbvid.media.track import TrackReader

from .tone_maps import tone_map_of

FILLED = -1  # in place of a frame of an output: its pixels are there already


class Output(NamedTuple):
    """One clip to make of a track."""

    frames: list[int]  # of the whole track, in any order and with repeats
    spec: FrameSpec
    pixels: NDArray[Any]  # to fill: C-contiguous, and shaped (T, H, W, C)
    spec_is_for: tuple[int, int] | None = None  # for a raw track, the (height, width) of its picture

    @property
    def look(self) -> Hashable:
        """Equal for outputs that make the same of a frame."""
        return self.spec, self.pixels.itemsize, self.spec_is_for


class Writer(Protocol):
    stored_box: Box  # all that it looks at

    def write(self, picture: Picture, out: NDArray[Any]) -> None: ...


def new_writer(
    reader: TrackReader, spec: FrameSpec, dtype: DTypeLike, spec_is_for: tuple[int, int] | None = None
) -> Writer:
    track = reader.track
    if "raw" in track:
        return NearestSampler(track, spec, spec_is_for)
    if np.dtype(dtype).itemsize > 1:
        return DeepConverter(track, spec)
    return Converter(track, spec, shows=reader.shows, tone_map=tone_map_of(reader) if reader.shows else None)


def writers_of(
    reader: TrackReader, outputs: Sequence[Output], by_look: dict[Hashable, Writer]
) -> list[Writer]:
    """One for each output, and the same one for those of one look. `by_look` is left with just these."""
    earlier, writers = by_look.copy(), []
    by_look.clear()
    for output in outputs:
        look = output.look
        writer = by_look[look] = (
            by_look.get(look)
            or earlier.get(look)
            or new_writer(reader, output.spec, output.pixels.dtype, output.spec_is_for)
        )
        writers.append(writer)
    return writers


class Canvas:
    """Of the places that get a frame from the same writer, the first is painted, and the rest are copies."""

    def __init__(self, outputs: Sequence[Output], writers: Sequence[Writer]) -> None:
        self.writers = writers
        self.places: dict[int, list[tuple[Writer, NDArray[Any]]]] = {}  # by frame
        for writer, (frames, _, pixels, _) in zip(writers, outputs, strict=True):
            for position, frame in enumerate(frames):
                if frame != FILLED:
                    self.places.setdefault(frame, []).append((writer, pixels[position]))

    def paint(self, picture: Picture, frame: int) -> None:
        painted: dict[Writer, NDArray[Any]] = {}
        for writer, pixels in self.places[frame]:
            if writer in painted:
                pixels[...] = painted[writer]
            else:
                writer.write(picture, pixels)
                painted[writer] = pixels
