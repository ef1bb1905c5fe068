"""Which part of the picture a sample shows, in each of the streams that share a crop.

Streams of one shape show the same part. One of another shape, such as a second camera, gets the same rule of
cropping with the same random numbers, so that it is never stretched to another stream's box.
"""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from lmdbvid import checks
from lmdbvid.errors import InputError, MediaError
from lmdbvid.media.matching import have_one_shape
from lmdbvid.media.pixels.spec import FrameSpec
from lmdbvid.media.track import was_shrunk
from lmdbvid.packs.requests import checked_spec
from lmdbvid.packs.video import Video, raw_of, reader_of

from .crops import BUILT_IN_CROPS, Crop, CropByRow, Cropper, RandomCrop
from .seeds import SampleSeeds


class Framing(NamedTuple):
    """What to cut from a stream, for each of its views."""

    crops: Sequence[Crop]  # as they were chosen, on the first stream of its shape
    specs: Sequence[FrameSpec]
    are_for: tuple[int, int]  # the (height, width) that the specs count in: for a raw stream, its picture's
    guide: Video  # the first picture that shows the same part


def frame(streams: Sequence[Video], cropper: Cropper | None, seeds: SampleSeeds) -> list[Framing]:
    """For each of these streams of one item."""
    if len(streams) == 1 or _are_alike(streams):
        stream = streams[0]
        crops = _chosen_crops(stream, cropper, seeds)
        shape = (stream.height, stream.width)
        specs = [checked_spec(stream.key, shape, crop) for crop in crops] if cropper else crops
        return [Framing(crops, specs, shape, stream)] * len(streams)
    groups, framings = _by_shape(streams), {}
    rule = cropper.rule_for(groups[0][0]) if isinstance(cropper, CropByRow) else cropper
    own_seeds = [seeds, *(copy.deepcopy(seeds) if rule else seeds for _ in groups[1:])]
    first_crops: Sequence[Crop] = ()
    for group, group_seeds in zip(groups, own_seeds, strict=True):
        crops = _chosen_crops(group[0], rule, group_seeds)
        first_crops = first_crops or crops
        if len(crops) != len(first_crops):
            raise InputError(f"{group[0].key!r}: crop= must return equally many crops for every stream.")
        # Choosing a box may take more random numbers for one shape than for another.
        crops = [crop._replace(flip=first.flip) for crop, first in zip(crops, first_crops, strict=True)]
        if isinstance(rule, RandomCrop) and rule.short_side is None:
            crops = [_on_common_grid(crop, group) for crop in crops]
        framings.update(_framings(group, crops))
    return [framings[stream] for stream in streams]


def _are_alike(streams: Sequence[Video]) -> bool:
    """Whether all are pictures of one size."""
    tracks = [reader_of(stream).track for stream in streams]
    sizes = [(one["height"], one["width"], one["pixel_aspect"], one.get("source_size")) for one in tracks]
    return sizes.count(sizes[0]) == len(sizes) and not any("raw" in track for track in tracks)


def _chosen_crops(video: Video, cropper: Cropper | None, seeds: SampleSeeds) -> Sequence[Crop]:
    if cropper is None:
        return [Crop((0, 0, video.height, video.width))]
    chosen = cropper(video, seeds.rng)
    crops = [chosen] if isinstance(chosen, Crop) else chosen
    if type(cropper) in BUILT_IN_CROPS:  # which need no checking
        return crops
    if not (isinstance(crops, Sequence) and crops and all(isinstance(crop, Crop) for crop in crops)):
        raise InputError(
            f"{video.key!r}: crop= must return an lmdbvid.Crop or a list of them, not {chosen!r:.80}."
        )
    crops = [crop._replace(size=checks.shape("size", crop.size)) if crop.size else crop for crop in crops]
    if len(crops) > 1 and len({crop.shape for crop in crops}) > 1:
        raise InputError(f"{video.key!r}: the crops of one view must have one size. For two, use two Views.")
    return crops


def _by_shape(streams: Sequence[Video]) -> list[list[Video]]:
    """Groups that show the same picture, in the order of `streams`."""
    has_picture = not all(map(raw_of, streams))
    squeezed = [stream for stream in streams if has_picture and _is_squeezed(stream)]
    groups: list[list[Video]] = []
    for stream in (stream for stream in streams if stream not in squeezed):
        track = reader_of(stream).track
        alike = [
            group for group in groups if any(have_one_shape(reader_of(one).track, track) for one in group)
        ]
        joined = [stream, *itertools.chain(*alike)]
        groups = [*(group for group in groups if group not in alike), sorted(joined, key=streams.index)]
    groups.sort(key=lambda group: streams.index(group[0]))
    if squeezed:
        next(group for group in groups if not all(map(raw_of, group))).extend(squeezed)
    return groups


def _is_squeezed(stream: Video) -> bool:
    """A raw stream with the shape of none of its item's pictures is the first one's, resized by a model."""
    track = reader_of(stream).track
    pictures = (other for other in stream.item.record["streams"].values() if "raw" not in other)
    return "raw" in track and not any(have_one_shape(picture, track) for picture in pictures)


def _on_common_grid(crop: Crop, group: Sequence[Video]) -> Crop:
    """Moved to where every picture has the edge of a pixel. Beside half the size, that is an even place."""
    first, step_y, step_x = group[0], 1, 1
    for other in group:
        if not raw_of(other) and not _is_enlarged_again(other, first):
            step_y = math.lcm(step_y, first.height // math.gcd(first.height, other.height))
            step_x = math.lcm(step_x, first.width // math.gcd(first.width, other.width))
    top, left, height, width = crop.box
    return crop._replace(box=(top - top % step_y, left - left % step_x, height, width))


def _is_enlarged_again(picture: Video, first: Video) -> bool:
    """A picture that was shrunk in packing had the size of its mask, and gets it back if the mask leads."""
    return bool(raw_of(first)) and was_shrunk(reader_of(picture).track)


def _framings(group: Sequence[Video], crops: Sequence[Crop]) -> dict[Video, Framing]:
    """A picture's box is rounded to its own pixels.

    A raw stream needs no rounding, so it takes the specs of the first picture, and shows exactly the same.
    """
    first = group[0]
    pictures = [stream for stream in group if not raw_of(stream)] or [first]
    guide, found = pictures[0], {}
    for picture in pictures:
        own = crops
        if _is_enlarged_again(picture, first):
            own = [crop._replace(size=crop.scaled) for crop in crops]
        shape = (picture.height, picture.width)
        if shape != (first.height, first.width):
            own = [_matching_crop(crop, first, picture) for crop in own]
        specs = [checked_spec(picture.key, shape, crop) for crop in own]
        found[picture] = Framing(crops, specs, shape, guide)
    return {stream: found.get(stream) or _following(found[guide], stream) for stream in group}


def _following(framing: Framing, raw: Video) -> Framing:
    """A raw stream comes out at the picture's size, unless it is made to be a multiple of it.

    That is so in super-resolution: a crop that only cuts then keeps the scales, as it does between pictures.
    """
    picture = framing.guide
    times = raw.height // picture.height
    is_multiple = (raw.height, raw.width) == (times * picture.height, times * picture.width)
    if times <= 1 or not is_multiple or was_shrunk(reader_of(picture).track):
        return framing
    larger = [
        spec if spec.size or spec.window else spec._replace(size=(times * spec.box[2], times * spec.box[3]))
        for spec in framing.specs
    ]
    return framing._replace(specs=larger)


def _matching_crop(crop: Crop, first: Video, other: Video) -> Crop:
    """The same part of the picture in another stream. What is cut without resampling stays so.

    In a stream of twice the first's height and width, the box (1, 2, 30, 40) is (2, 4, 60, 80).
    """
    scale_y, scale_x = other.height / first.height, other.width / first.width
    top, left, height, width = crop.box
    edges = (top * scale_y, left * scale_x, (top + height) * scale_y, (left + width) * scale_x)
    if crop.size is None and any(abs(edge - round(edge)) > 1e-6 for edge in edges):
        raise MediaError(
            f"{first.key!r}: a crop of {width}x{height} in its stream of {first.width}x{first.height} would "
            f"cut through the pixels of its stream of {other.width}x{other.height}. Choose one that is whole "
            "in both, or a crop that resizes."
        )
    top, left, bottom, right = map(round, edges)
    corner = (min(top, other.height - 1), min(left, other.width - 1))
    return crop._replace(box=(*corner, max(1, bottom - top), max(1, right - left)))
