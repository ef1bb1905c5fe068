"""Making the streams of one item show the same."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from lmdbvid.errors import InputError, MediaError
from lmdbvid.media.pixels.spec import FrameSpec
from lmdbvid.media.track import was_shrunk
from lmdbvid.packs.requests import checked_spec
from lmdbvid.packs.video import Video, raw_of, reader_of

from .crops import Crop


def streams_of(video: Video, names: Sequence[str]) -> dict[str, Video]:
    """By their names in a sample. Without names, that is the video itself as "video"."""
    return {name: video.stream(name) for name in names} or {"video": video}


def check_names(streams: Sequence[str], *, with_windows: bool, with_audio: bool) -> None:
    """Refuse a stream whose place in a sample another entry would take."""
    taken = ["frame_indices", "timestamps", "crop", "flip"]
    if with_windows:
        taken += ["start", "is_pad"]
    if with_audio:
        taken += ["audio", "has_audio"]
    for name in streams:
        if name in taken:
            raise InputError(
                f"streams= names {name!r}, but samples have another entry of that name, which would replace "
                f"its pixels. Pack the stream under another name, or read it with video.stream({name!r})."
            )


def check_offsets(offsets: Iterable[str], streams: Sequence[str], fields: Sequence[str]) -> None:
    names = [*(streams or ["video"]), *fields]
    for name in offsets:
        if name not in names:
            raise InputError(
                f"offsets= names {name!r}, but samples have only {names}. Add a stream to streams=, and a "
                "per-frame array to fields=."
            )
        if f"{name}_is_pad" in names:
            raise InputError(
                f"offsets= adds '{name}_is_pad' to each sample, which streams= or fields= name too. "
                "Leave that out."
            )


class StreamSpecs(NamedTuple):
    """What to cut from a stream."""

    specs: list[FrameSpec]
    are_for: tuple[int, int]  # the (height, width) that they count in: for a raw stream, its picture's


def specs_by_stream(streams: Mapping[str, Video], crops: Sequence[Crop]) -> dict[str, StreamSpecs]:
    """`crops` were chosen on the first stream.

    A picture's box is rounded to its own pixels. A raw stream needs no rounding, so it takes the specs of
    the first picture, and the two show exactly the same.
    """
    first = next(iter(streams.values()))
    pictures = {name: stream for name, stream in streams.items() if not raw_of(stream)}
    found = {}
    for name, stream in (pictures or dict([next(iter(streams.items()))])).items():
        own = crops
        if raw_of(first) and was_shrunk(
            reader_of(stream).track
        ):  # it was of the first's size, and is so again
            own = [crop._replace(size=crop.scaled) for crop in crops]
        if stream is not first:
            own = _matching_crops(own, first, stream, name)
        shape = (stream.height, stream.width)
        found[name] = StreamSpecs([checked_spec(stream.key, shape, crop) for crop in own], shape)
    if len(found) == len(streams):
        return found
    guide = next(iter(found))
    return {
        name: found.get(name) or _following(found[guide], streams[guide], stream)
        for name, stream in streams.items()
    }


def _following(specs: StreamSpecs, picture: Video, raw: Video) -> StreamSpecs:
    """A raw stream comes out at the picture's size, unless it is made to be a multiple of it.

    That is so in super-resolution: a crop that only cuts then keeps the scales, as it does between pictures.
    """
    times = raw.height // picture.height
    is_multiple = (raw.height, raw.width) == (times * picture.height, times * picture.width)
    if times <= 1 or not is_multiple or was_shrunk(reader_of(picture).track):
        return specs
    larger = [
        spec if spec.size or spec.window else spec._replace(size=(times * spec.box[2], times * spec.box[3]))
        for spec in specs.specs
    ]
    return specs._replace(specs=larger)


def _matching_crops(crops: Sequence[Crop], lead: Video, other: Video, name: str) -> list[Crop]:
    """The same parts of the picture in another stream. What is cut without resampling stays so.

    In a stream of twice the lead's height and width, the box (1, 2, 30, 40) is (2, 4, 60, 80).
    """
    if (other.height, other.width) == (lead.height, lead.width):
        return list(crops)
    scale_y, scale_x = other.height / lead.height, other.width / lead.width
    matched = []
    for crop in crops:
        top, left, height, width = crop.box
        edges = (top * scale_y, left * scale_x, (top + height) * scale_y, (left + width) * scale_x)
        top, left, bottom, right = map(round, edges)
        box = (
            min(top, other.height - 1),
            min(left, other.width - 1),
            max(1, bottom - top),
            max(1, right - left),
        )
        if crop.size is None and any(abs(edge - round(edge)) > 1e-6 for edge in edges):
            raise MediaError(
                f"{lead.key!r}: its stream {name!r} is {other.width}x{other.height}, "
                f"which is no whole multiple of the first's {lead.width}x{lead.height}. "
                "Name the smaller stream first, or use a crop that resizes."
            )
        matched.append(crop._replace(box=box))
    return matched
