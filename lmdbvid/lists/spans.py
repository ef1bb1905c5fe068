"""Fitting a row, which speaks of a source file, to its item, which may have been cut, thinned or shrunk."""

from __future__ import annotations

import copy
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from lmdbvid.format.file import StoredBlob
from lmdbvid.media.pixels.orientation import turn_shape
from lmdbvid.media.spans import frames_between
from lmdbvid.media.track import Track, TrackReader

from .row import ListedRow, Span

_ASSUMED_FPS = 30  # of frame files
_SOUND_SLACK_SECONDS = 0.05  # how far a span may pass the end of an audio file without a note


class NoFitError(Exception):
    """Why a row is left out."""


class FittedRow(NamedTuple):
    """A row's fields, and the stored frames that it covers."""

    fields: dict[str, Any]
    first_frame: int
    num_frames: int
    fps: float
    seconds: float


def fit(row: ListedRow, item: StoredBlob) -> FittedRow:
    whole = FittedRow(
        row.fields, 0, int(item.row["num_frames"]), float(item.row["fps"]), float(item.row["seconds"])
    )
    span = _span_of(row, item)
    if whole.num_frames == 0:
        return _fit_to_sound(whole, span)
    if span and item.row["fps"]:
        reader = TrackReader(first_track(item), item)
        if row.floors_end:
            span = _with_floored_end(span, reader, whole.seconds)
        frames = _frames_in(span, reader, whole.seconds)
        seconds = reader.start_seconds(frames.stop) - reader.start_seconds(frames.start)
        fps = whole.fps if len(frames) == whole.num_frames else reader.fps_of(frames)
        return FittedRow(row.fields, frames.start, len(frames), fps, seconds)
    if has_boxes(row.fields) and not whole.fps and (source_size := first_track(item).get("source_size")):
        return whole._replace(fields=with_scaled_boxes(row.fields, source_size, item))
    return whole


def misfit(row: ListedRow, item: StoredBlob) -> str | None:
    """What to say of rows that, like this one, seem to speak of other files than those that were packed."""
    return _span_misfit(row, item) or _size_misfit(row, item)


def _span_misfit(row: ListedRow, item: StoredBlob) -> str | None:
    span = _span_of(row, item)
    if span is None:
        return None
    fps, num_frames, seconds = float(item.row["fps"]), int(item.row["num_frames"]), float(item.row["seconds"])
    if num_frames and not fps:  # a still, to which no span applies
        return None
    if span.unit != "frames" and fps == _ASSUMED_FPS and _is_of_frame_files(item):
        return (
            f"have times in seconds, and their frame files are taken to be {_ASSUMED_FPS} a second. "
            "If they are not, pack them with --source-fps"
        )
    if span.unit != "frames":
        length, slack = seconds, (1 / fps if num_frames else _SOUND_SLACK_SECONDS)  # lists round their times
    elif not num_frames:
        return None
    elif source_fps := first_track(item).get("source_fps"):
        length, slack = seconds * source_fps, source_fps / fps
    else:
        length, slack = num_frames, 0
    if span.start < length and (span.end or 0) <= length + slack:
        return None
    return (
        "have a span that runs past the end of the file, and are cut short or left out. "
        "If the files are cut already, pass --ignore-spans"
    )


def _size_misfit(row: ListedRow, item: StoredBlob) -> str | None:
    """COCO's boxes are of the image as its annotator saw it, which may have been without its EXIF turn."""
    if "annotated_size" not in row.fields or "annotations" not in row.fields or not item.row["num_frames"]:
        return None
    track = first_track(item)
    shown_size = track.get("source_size") or [int(item.row["height"]), int(item.row["width"])]
    annotated_size = row.fields["annotated_size"]
    if all(annotated_size) and annotated_size != shown_size:
        return (
            "give another width and height than the image has when shown, after any EXIF turn, "
            "so their boxes lie elsewhere. The field 'annotated_size' has the list's"
        )
    height, width = shown_size
    turn_changes_size = turn_shape((height, width), track["orientation"]) != (height, width)
    size_shows_turn = all(annotated_size) and turn_changes_size
    if track["orientation"] and row.fields.get("boxes") and not size_shows_turn:
        return (
            "have an image that EXIF turns or mirrors. Their boxes fit only if they were drawn on it as shown"
        )
    return None


def first_track(item: StoredBlob) -> Track:
    track: Track = next(iter(item.record()["streams"].values()))
    return track


def _is_of_frame_files(item: StoredBlob) -> bool:
    return bool(item.row["num_frames"]) and first_track(item)["container"] == "folder"


def _span_of(row: ListedRow, item: StoredBlob) -> Span | None:
    """Frame files have numbers, and only the rate that they were given. A video has its own times."""
    if row.frame_span and _is_of_frame_files(item):
        return row.frame_span
    return None if _is_cut_already(row, item) else row.span


def _is_cut_already(row: ListedRow, item: StoredBlob) -> bool:
    """Whether a file is its span already: it is named so, or is about that long and no longer.

    For the span from 30 to 40 seconds, that is a file of under 11.5 seconds. For 0 to 10 it is one of under
    9.5, since a longer one holds the span anyway. A "clip" counts as cut if it meets either limit.
    """
    span = row.span
    if span is None or span.unit not in ("source", "clip") or not span.end:
        return False
    ends_before_span = item.row["seconds"] < span.end - 0.5
    is_as_short_as_span = item.row["seconds"] < span.end - span.start + 1.5
    if span.unit == "clip":
        return bool(ends_before_span or is_as_short_as_span)
    key = item.record()["key"].casefold()
    if any(cut_name.casefold() in key for cut_name in row.names[:-1]):
        return True
    return bool(ends_before_span and is_as_short_as_span)


def _fit_to_sound(whole: FittedRow, span: Span | None) -> FittedRow:
    """An audio file has no frames to count, so its span becomes a field."""
    start, end = _clamp(span or Span(0, None, "seconds"), whole.seconds)
    if span and span.unit == "frames":
        raise NoFitError("its span is in frames, and an audio file has none")
    return whole._replace(fields=whole.fields | {"span": [start, end]}, seconds=end - start)


def has_boxes(fields: dict[str, Any]) -> bool:
    """Whether a row has COCO's boxes and annotations."""
    return isinstance(fields.get("boxes"), list) and bool(fields.get("annotations"))


def with_scaled_boxes(fields: dict[str, Any], source_size: list[int], item: StoredBlob) -> dict[str, Any]:
    """COCO's places follow an image that was shrunk. A mask in RLE has its own size, and stays."""
    source_height, source_width = source_size
    x_scale, y_scale = int(item.row["width"]) / source_width, int(item.row["height"]) / source_height

    def scaled(numbers: list[float], *unscaled: int) -> list[float]:
        return [
            number * scale for number, scale in zip(numbers, itertools.cycle([x_scale, y_scale, *unscaled]))
        ]

    annotations = copy.deepcopy(fields["annotations"])
    try:
        for annotation in annotations:
            if annotation.get("bbox"):
                annotation["bbox"] = scaled([float(number) for number in annotation["bbox"]])
            if annotation.get("keypoints"):
                annotation["keypoints"] = scaled(annotation["keypoints"], 1)  # and its visibility
            if isinstance(annotation.get("segmentation"), list):
                annotation["segmentation"] = [scaled(polygon) for polygon in annotation["segmentation"]]
            if annotation.get("area"):
                annotation["area"] *= x_scale * y_scale
    except (TypeError, AttributeError):
        raise NoFitError("its annotations are not COCO's, so they cannot follow --short-side") from None
    return fields | {"boxes": [scaled(box) for box in fields["boxes"]], "annotations": annotations}


def _clamp(span: Span, length: float) -> tuple[float, float]:
    """A span's start and end within a length in its unit. With a length of 10, -3 to 99 is 7 to 10."""
    start = span.start
    end = length if span.end is None else span.end
    if start < 0:
        start += length
    if end < 0:
        end += length
    start, end = max(start, 0), min(end, length)
    if start >= end:
        unit = "frames" if span.unit == "frames" else "seconds"
        hint = "; if the file is cut already, pass --ignore-spans" if start >= length else ""
        raise NoFitError(f"its span, {span.start:g} to {span.end}, holds none of the {length:g} {unit}{hint}")
    return start, end


def _with_floored_end(span: Span, reader: TrackReader, duration_seconds: float) -> Span:
    """The span up to the start of the frame that its end falls within: at 30 fps, 1.25 s becomes 37 / 30."""
    start, end = _clamp(span, duration_seconds)
    if end + reader.tolerance_seconds >= duration_seconds:
        return span
    source_fps = reader.track.get("source_fps")
    if source_fps:  # --fps has dropped frames, and the list speaks of the source's
        end = math.floor((end + reader.tolerance_seconds) * source_fps) / source_fps
    else:
        end = reader.start_seconds(int(reader.frames_at(np.array([end]))[0]))
    if end <= start:
        raise NoFitError(f"no whole frame lies within its span, {span.start:g} to {span.end}")
    return Span(start, end, span.unit)


def _frames_in(span: Span, reader: TrackReader, duration_seconds: float) -> range:
    source_fps = reader.track.get("source_fps")  # None unless --fps has dropped frames
    if span.unit != "frames":
        frames = frames_between(reader, *_clamp(span, duration_seconds))
    elif source_fps is None:
        frames = range(*map(int, _clamp(span, reader.num_frames)))
    elif source_fps:
        # The numbers are those of the source's frames. At 30 fps, the edge of frame 6 is at 5.5 / 30 seconds.
        start, end = (
            (number - 0.5) / source_fps for number in _clamp(span, round(duration_seconds * source_fps))
        )
        frames = frames_between(reader, start, end)
    else:
        raise NoFitError("its span is in frames, which --fps has thinned at a varying rate; use seconds")
    if not frames:
        raise NoFitError(f"no frame appears within its span, {span.start:g} to {span.end}")
    return frames
