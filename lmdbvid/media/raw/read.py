"""Carrying out a plan for a raw track, or for a picture in 16 bits. `decode/read.py` does 8-bit RGB."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from lmdbvid.media.decode.pictures import ImageDecoder, decode_pictures
from lmdbvid.media.decode.plan import Plan
from lmdbvid.media.decode.read import iter_pictures
from lmdbvid.media.pixels.spec import FrameSpec
from lmdbvid.media.pixels.values import Values
from lmdbvid.media.track import Track, TrackReader

from . import deep, images
from .nearest import NearestSampler


def decode_values_into(
    plan: Plan, specs: Sequence[FrameSpec], out: Values, specs_are_for: tuple[int, int] | None = None
) -> None:
    """Fill `out`, shaped (clips, specs, T, H, W, C), from one decode.

    For a raw track, `specs_are_for` may give the (height, width) of the picture that the specs describe.
    """
    if not plan.frames:
        return
    track = plan.reader.track
    writers = [_writer(track, spec, specs_are_for) for spec in specs]
    places = defaultdict(list)
    for clip, frames in enumerate(plan.clips):
        for position, frame in enumerate(frames):
            places[frame].append(out[clip, :, position])
    for frame, picture in decode_pictures(plan, decode_image=_image_decoder(track)):
        first, *repeats = places[frame]
        for writer, pixels in zip(writers, first, strict=True):
            writer.write(picture, pixels)
        for repeat in repeats:
            repeat[...] = first


def iter_values(reader: TrackReader, frames: Iterable[int], spec: FrameSpec) -> Iterator[tuple[int, Values]]:
    """Yield (index, a new array) for each of `frames` in turn."""
    track = reader.track
    writer = _writer(track, spec, None)
    dtype, channels = (track["raw"]["dtype"], track["raw"]["channels"]) if "raw" in track else ("uint16", 3)
    decode = functools.partial(decode_pictures, decode_image=_image_decoder(track))
    for frame, picture in iter_pictures(reader, frames, decode):
        values = np.empty((*spec.shape, channels), dtype)
        writer.write(picture, values)
        yield frame, values


def _writer(
    track: Track, spec: FrameSpec, spec_is_for: tuple[int, int] | None
) -> NearestSampler | deep.DeepConverter:
    return NearestSampler(track, spec, spec_is_for) if "raw" in track else deep.DeepConverter(track, spec)


def _image_decoder(track: Track) -> ImageDecoder:
    return images.decode if "raw" in track else deep.decode_image
