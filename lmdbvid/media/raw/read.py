"""Carrying out a plan for a raw track, or for a picture in 16 bits. `decode/read.py` does 8-bit RGB."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import DTypeLike

from lmdbvid.media.decode.canvas import Canvas, Output, Writer
from lmdbvid.media.decode.pictures import ImageDecoder, decode_pictures
from lmdbvid.media.decode.plan import plan_frames
from lmdbvid.media.decode.read import iter_pictures
from lmdbvid.media.pixels.convert import Converter
from lmdbvid.media.pixels.spec import FrameSpec
from lmdbvid.media.pixels.values import Values
from lmdbvid.media.track import Track, TrackReader

from . import deep, images
from .nearest import NearestSampler


def decode_values_into(reader: TrackReader, outputs: Sequence[Output]) -> None:
    """Fill the outputs from one decode. Some of a video's may be of 8-bit RGB."""
    track = reader.track
    canvas = Canvas(
        outputs, lambda output: _writer(track, output.spec, output.pixels.dtype, output.spec_is_for)
    )
    if canvas.places:
        plan = plan_frames(reader, canvas.places)
        for frame, picture in decode_pictures(plan, decode_image=_image_decoder(track)):
            canvas.paint(picture, frame)
        canvas.fill_repeats()


def iter_values(reader: TrackReader, frames: Iterable[int], spec: FrameSpec) -> Iterator[tuple[int, Values]]:
    """Yield (index, a new array) for each of `frames` in turn."""
    track = reader.track
    dtype, channels = (track["raw"]["dtype"], track["raw"]["channels"]) if "raw" in track else ("uint16", 3)
    writer = _writer(track, spec, dtype, None)
    decode = functools.partial(decode_pictures, decode_image=_image_decoder(track))
    for frame, picture in iter_pictures(reader, frames, decode):
        values = np.empty((*spec.shape, channels), dtype)
        writer.write(picture, values)
        yield frame, values


def _writer(track: Track, spec: FrameSpec, dtype: DTypeLike, spec_is_for: tuple[int, int] | None) -> Writer:
    if "raw" in track:
        return NearestSampler(track, spec, spec_is_for)
    return Converter(track, spec) if dtype == np.uint8 else deep.DeepConverter(track, spec)


def _image_decoder(track: Track) -> ImageDecoder:
    return images.decode if "raw" in track else deep.decode_image
