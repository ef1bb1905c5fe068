"""A video, an image or an audio file of a pack, or a span of one."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import av
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from lmdbvid import checks
from lmdbvid.compat import cached_property
from lmdbvid.errors import DamagedPackError, InputError, MediaError, OutOfRangeError, UnknownKeyError
from lmdbvid.format.columns import ColumnArray
from lmdbvid.format.schema import RAGGED
from lmdbvid.media import core, matching
from lmdbvid.media.audio import sound
from lmdbvid.media.audio.track import AudioTrack
from lmdbvid.media.pixels.orientation import Box
from lmdbvid.media.pixels.spec import FrameSpec
from lmdbvid.media.raw.colors import in_color
from lmdbvid.media.reading.canvas import Output
from lmdbvid.media.reading.read import decode_into, iter_pixels
from lmdbvid.media.track import Raw, TrackReader

from . import sheet
from .item import FrameRows, StoredItem
from .requests import Indices, checked_dtype, checked_spec, frame_numbers
from .table import StoredRow, Table, class_name


class Excerpt(NamedTuple):
    """Which part of its item a Video is. The default is the whole of the first stream."""

    stream: str | None = None
    frames: range | None = None
    seconds: Sequence[float] | None = None  # the start and the end, for an audio file
    # The span that `frames` were matched to. Each stream starts from it, or slow streams would widen it.
    origin: Excerpt | None = None
    fps: float | None = None  # of `frames`, where a row has it


_WHOLE = Excerpt()


class Video:
    """A video, or an image: a video of one frame. Sizes and crops are of the picture as it is displayed.

    Attributes:
        key: Its name in the pack. Empty for a row without media, which has no frames.
        label: Its class number, or -1.
        num_frames, height, width: All are 0 for an audio file.
        first_frame, start_time: Where it begins in the whole video: 0 unless it is a row's span or a `cut`.

    `item`, `row`, `reader`, `class_name` and `matching_frames` are for the rest of lmdbvid, and may change
    in any release.
    """

    def __init__(self, row: StoredRow, excerpt: Excerpt | None = None) -> None:
        self.row, self.item = row, row.item
        self._excerpt = excerpt = _excerpt_of(row) if excerpt is None else excerpt
        self.key, self.label, item = self.item.key, row.label, self.item
        stream = next(iter(item.record["streams"]), None) if excerpt.stream is None else excerpt.stream
        self.reader = reader = None if stream is None else item.track(stream)  # an audio file has none
        self.height, self.width = reader.shape if reader else (0, 0)
        self.first_frame = excerpt.frames.start if excerpt.frames else 0
        self.num_frames = len(excerpt.frames) if excerpt.frames else reader.num_frames if reader else 0
        if excerpt.seconds:
            self.start_time = excerpt.seconds[0]
        elif self.reader and self.first_frame:
            self.start_time = self.reader.start_seconds(self.first_frame)
        else:
            self.start_time = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        return Video, (self.row, self._excerpt), self._own_meta()

    def _with(self, excerpt: Excerpt) -> Video:
        video = Video(self.row, excerpt)
        if "meta" in vars(self):
            video.meta = self.meta
        return video

    def _own_meta(self) -> dict[str, Any]:
        """Once it has been read, `meta` is the caller's to change, and copies of this Video keep that."""
        return {"meta": self.meta} if "meta" in vars(self) else {}

    @cached_property
    def index(self) -> int:
        """Its number in the pack, as `store[index]` takes it. -1 for a row without media."""
        row = self.row.table.pack.item_subset.row(self.item.number)
        return -1 if row is None else row

    @property
    def class_name(self) -> str:
        return class_name(self.label, self.row.table.classes)

    @cached_property
    def meta(self) -> dict[str, Any]:
        """The plain data that was packed with it, and the fields of its row. Arrays are in numpy."""
        fields = self.row.fields().items()
        return {name: value.to_numpy() if isinstance(value, ColumnArray) else value for name, value in fields}

    @property
    def media(self) -> dict[str, Video | list[Video] | None]:
        """All media of its row, by column. The first is the row itself, and the others are whole items."""
        items, is_first = self.row.table.pack.items, itertools.chain([True], itertools.repeat(False))

        def video_of(number: int) -> Video:
            if number == self.item.number and next(is_first):
                return self
            return Video(StoredRow(items, number))

        media: dict[str, Video | list[Video] | None] = {}
        for column, numbers in self.row.media().items():
            if isinstance(numbers, list):
                media[column] = [video_of(number) for number in numbers]
            else:
                media[column] = None if numbers is None else video_of(numbers)
        return media

    def cut(self, start: int, stop: int) -> Video:
        """Frames `start` up to `stop` as a Video of their own, whose indices and times count from 0."""
        if not 0 <= operator.index(start) < operator.index(stop) <= self.num_frames:
            raise OutOfRangeError(
                f"{self.key!r} has {self.num_frames} frames, so it cannot be cut to {start}:{stop}."
            )
        frames = range(self.first_frame + int(start), self.first_frame + int(stop))
        return self._with(self._excerpt._replace(frames=frames, origin=None, fps=None))

    @property
    def fps(self) -> float:
        """The mean frame rate; 0 for an image."""
        if not self.reader:
            return 0.0
        if frames := self._excerpt.frames:
            return self._excerpt.fps or self.reader.fps_of(frames)
        return self.reader.track["fps"]

    @property
    def duration(self) -> float:
        """Seconds from the start of the first frame to the end of the last."""
        if self.reader:
            return self.reader.start_seconds(self.first_frame + self.num_frames) - self.start_time
        if self._excerpt.seconds:
            return self._excerpt.seconds[1] - self.start_time
        return float(self._sound["samples"] / self._sound["codec"]["rate"]) if self.key else 0.0

    @property
    def codec(self) -> str:
        if self.reader:
            return self.reader.track["codec"]["name"]
        return self._sound["codec"]["name"] if self.key else ""

    @property
    def pixel_aspect(self) -> float:
        """A pixel's width over its height. Unresized frames are not stretched by it."""
        width, height = self.reader.track["pixel_aspect"] if self.reader else (1, 1)
        return width / height

    @property
    def true_size(self) -> tuple[int, int]:
        """The (height, width) at which a player shows it: the width is stretched by `pixel_aspect`."""
        return (
            matching.true_size(self.reader.track, self.item.record["streams"].values())
            if self.reader
            else (0, 0)
        )

    @property
    def damage(self) -> str | None:
        """What was wrong with a video that was packed with `keep_damaged`."""
        return self.reader.track["damage"] if self.reader else None

    @property
    def timestamps(self) -> NDArray[np.float64]:
        """When each frame appears, in seconds after the first. `times_of` reads only some of them."""
        return self.times_of(None)

    def times_of(self, indices: Indices) -> NDArray[np.float64]:
        frames = np.array(frame_numbers(self.key, self.num_frames, indices), np.int64)
        if not self.reader:
            return np.empty(0)
        return self.reader.seconds_of(frames + self.first_frame) - self.start_time

    def frames_at(self, seconds: ArrayLike) -> NDArray[np.int64]:
        """The index of the frame on screen at each time: the first or the last one outside the video."""
        times = np.asarray(seconds, np.float64)
        if np.isnan(times).any():
            raise InputError(f"{self.key!r}: a time to look up is NaN.")
        if not self.reader:
            return np.full(times.shape, -1)
        found = self.reader.frames_at(times.ravel() + self.start_time) - self.first_frame
        return found.clip(0, self.num_frames - 1).reshape(times.shape)

    @property
    def has_audio(self) -> bool:
        return bool(self.item.record["audio"])

    @property
    def _sound(self) -> AudioTrack:
        track = self.item.record["audio"]
        assert track
        return track

    def read_audio(
        self, start: float = 0.0, *, seconds: float | None = None, rate: int = 16000, channels: int = 1
    ) -> NDArray[np.float32]:
        """Sound from `start`, on the clock of `timestamps`, as float32 (channels, samples).

        `seconds` defaults to the rest of the video. Where there is no sound, it is silence.
        """
        checks.optional(checks.whole, rate=rate, channels=channels)
        checks.between("start", start, -1e9, 1e9)
        seconds = max(0, self.duration - start) if seconds is None else seconds
        count = round(rate * checks.between("seconds", seconds, 0, 1e9))
        if not self.has_audio:
            return np.zeros((channels, count), np.float32)
        try:
            return sound.read(self._sound, self.item.blob, start + self.start_time, count, rate, channels)
        except (av.FFmpegError, ValueError) as error:
            raise MediaError(
                f"{self.key!r}: its sound cannot be read in {channels} channels at {rate} Hz ({error})."
            ) from None

    @property
    def streams(self) -> list[str]:
        """The names of its streams. Unless chosen with `stream`, a Video is the first of them."""
        return list(self.item.record["streams"])

    def stream(self, name: str) -> Video:
        """Another stream. Of a span, that is its frames during the same time."""
        if name not in self.item.record["streams"]:
            raise UnknownKeyError(f"{self.key!r} has no stream {name!r}, only {self.streams}.")
        origin = self._excerpt.origin or self._excerpt
        if not origin.frames:
            return self._with(Excerpt(name))
        tracks, origin_name = self.item.record["streams"], origin.stream or self.streams[0]
        frames: range | None = origin.frames
        if tracks[name]["frames"] != tracks[origin_name]["frames"]:
            lead, other = self.item.track(origin_name), self.item.track(name)
            frames = matching.matching_span(lead, origin.frames, other)
            if frames is None:
                raise _lengths_disagree(self.item, lead, other)
        return self._with(Excerpt(name, frames, origin=origin))

    def matching_frames(self, indices: NDArray[np.int64], other: Video) -> NDArray[np.int64]:
        """The frames of `other`, which is one of its streams, that go with these of its own."""
        reader, other_reader = reader_of(self), reader_of(other)
        # A span was checked when `stream` matched it.
        if not self._excerpt.frames and not matching.lengths_agree(reader.track, other_reader.track):
            raise _lengths_disagree(self.item, reader, other_reader)
        found = matching.matching_frames(reader, indices + self.first_frame, other_reader)
        return (found - other.first_frame).clip(0, other.num_frames - 1)

    @property
    def arrays(self) -> list[str]:
        """The names of its per-frame arrays."""
        return list(self.item.record["arrays"])

    def read_array(self, name: str, indices: Indices = None) -> FrameRows:
        """Rows of a per-frame array: one for each of these frames, in whichever stream.

        If the frames of any item in the pack have unequally many, it is a list with an array for each frame.
        """
        if name not in self.item.record["arrays"]:
            raise UnknownKeyError(f"{self.key!r} has no array {name!r}, only {self.arrays}.")
        frames = np.array(frame_numbers(self.key, self.num_frames, indices), np.int64)
        counted = self  # arrays count the frames of the first stream
        if reader_of(self).num_frames != next(iter(self.item.record["streams"].values()))["frames"]:
            counted = self.stream(self.streams[0])
            frames = self.matching_frames(frames, counted)
        rows = self.item.array_rows(name, frames + counted.first_frame if counted.first_frame else frames)
        is_ragged = f"{RAGGED}:{name}" in self.row.table.pack.manifest["features"]
        return list(rows) if is_ragged else rows

    def read(
        self,
        indices: Indices = None,
        *,
        crop: Box | None = None,
        size: int | tuple[int, int] | None = None,
        flip: bool = False,
        interpolation: str = "bilinear",
        exact: bool = False,
        dtype: DTypeLike | None = None,
        out: NDArray[Any] | None = None,
    ) -> NDArray[Any]:
        """Decode frames to uint8 RGB, shaped (T, H, W, 3).

        A raw stream gives its own values instead, as (T, H, W, C) in their dtype. It is always resized by
        taking the nearest value.

        Args:
            indices: Frames in any order, with repeats; negative ones count from the end. Default: all.
            crop: (top, left, height, width). Without `size`, exactly a slice of the whole frame.
            size: (height, width) to resize the crop to, with antialiasing.
            flip: Mirror left and right, last of all.
            interpolation: "bilinear", "bicubic", "lanczos" or "nearest".
            exact: Resize the RGB frame with Pillow. The default may scale in YUV, which is faster and close.
            dtype: `np.uint16` gives RGB from 0 to 65535, with all the bits of deep video.
            out: A C-contiguous array, or CPU tensor, to fill. Otherwise the result is new, and the caller's.
        """
        frames = frame_numbers(self.key, self.num_frames, indices)
        spec = self._spec(crop, size, flip, interpolation, exact)
        raw = raw_of(self)
        dtype = checked_dtype(self.key, dtype, raw)
        shape = (len(frames), *spec.shape, raw["channels"] if raw else 3)
        if out is None:
            out = np.empty(shape, dtype)
        buffer = np.asarray(out)
        usable = buffer.flags.c_contiguous and buffer.flags.writeable
        if not usable or buffer.shape != shape or buffer.dtype != dtype:
            raise InputError(
                f"{self.key!r}: out= must be a writable, C-contiguous {dtype} array of shape {shape}."
            )
        read_into(self, [Output([self.first_frame + frame for frame in frames], spec, buffer)])
        return out

    def iter_frames(
        self,
        indices: Indices = None,
        *,
        crop: Box | None = None,
        size: int | tuple[int, int] | None = None,
        flip: bool = False,
        interpolation: str = "bilinear",
        exact: bool = False,
        dtype: DTypeLike | None = None,
    ) -> Iterator[tuple[int, NDArray[Any]]]:
        """Yield (index, frame) in the order of `indices`, with one frame in memory at a time.

        The options and the pixels are those of `read`. Each frame is a new (H, W, C) array, and the caller's.
        Rising indices decode every frame at most once; a step back starts again from a keyframe.
        """
        frames = frame_numbers(self.key, self.num_frames, indices)
        spec = self._spec(crop, size, flip, interpolation, exact)
        return self._iter_frames(frames, spec, checked_dtype(self.key, dtype, raw_of(self)))

    def _iter_frames(
        self, frames: Sequence[int], spec: FrameSpec, dtype: np.dtype[Any]
    ) -> Iterator[tuple[int, NDArray[Any]]]:
        """A generator of its own, so that wrong arguments raise at the call, and not at the first frame."""
        first = self.first_frame
        try:
            for frame, pixels in iter_pixels(
                reader_of(self), (first + frame for frame in frames), spec, dtype
            ):
                yield frame - first, pixels
        except MediaError as error:
            raise _naming(self, error) from None

    def _spec(
        self,
        crop: Box | None,
        size: int | tuple[int, int] | None,
        flip: bool,
        interpolation: str,
        exact: bool,
    ) -> FrameSpec:
        core.warn_if_not_built()
        shape = (self.height, self.width)
        scaled = None if size is None else checks.shape("size", size)
        spec = FrameSpec((0, 0, *shape) if crop is None else crop, scaled, flip, interpolation, exact=exact)
        return checked_spec(self.key, shape, spec)

    def __repr__(self) -> str:
        if not self.key:
            return f"<Video without media: label {self.label}>"
        if not self.num_frames:
            return f"<Video {self.key!r}: {self.duration:.4g} s of audio, {self.codec}, label {self.label}>"
        length = f"{self.num_frames} frames at {self.fps:.4g} fps" if self.fps else "image"
        return f"<Video {self.key!r}: {length}, {self.width}x{self.height}, {self.codec}, label {self.label}>"

    def _repr_html_(self) -> str:
        return sheet.as_html(repr(self), strips_of(self))


def video_at(table: Table, row: int) -> Video:
    return Video(table.row(row))


def _excerpt_of(row: StoredRow) -> Excerpt:
    if row.is_item or not row.item.key:
        return _WHOLE
    num_frames = int(row.columns["num_frames"])
    if num_frames != row.item.blob.row["num_frames"]:
        return Excerpt(
            frames=range(row.first_frame, row.first_frame + num_frames), fps=float(row.columns["fps"])
        )
    return _WHOLE if num_frames else Excerpt(seconds=row.record.get("span"))


def reader_of(video: Video) -> TrackReader:
    if video.reader:
        return video.reader
    if not video.key:
        raise InputError(
            f"The row_id {video.row.row_id} has no media, and so no frames. Pass frames=0, or select the "
            'rows where "key IS NOT NULL".'
        )
    raise MediaError(f"{video.key!r} is an audio file. Pass audio=Audio(...) to read those.")


def raw_of(video: Video) -> Raw | None:
    """What its values are, if it is a raw stream."""
    return video.reader.track.get("raw") if video.reader else None


def _lengths_disagree(item: StoredItem, *readers: TrackReader) -> MediaError:
    lengths = " and ".join(
        f"{name!r} has {track['frames']} frames in {matching.seconds_of(track):.4g} s"
        for name, track in item.record["streams"].items()
        if any(track is reader.track for reader in readers)
    )
    return MediaError(
        f"{item.key!r}: its streams cannot be read together, since {lengths}. Read each whole and alone, or "
        "pack them again: Stream(fps=) gives frame files their rate, and Stream(end=) cuts a video."
    )


def read_into(video: Video, outputs: Sequence[Output]) -> None:
    """Fill the outputs, whose frames count in the whole video. The caller has checked them and the specs."""
    reader = reader_of(video)
    try:
        decode_into(reader, outputs)
    except MediaError as error:
        raise _naming(video, error) from None


def _naming(video: Video, error: MediaError) -> MediaError:
    return MediaError(f"{video.key!r} in {video.row.table.pack.path}: {error}.")


def read_to_show(video: Video, indices: Sequence[int], box: tuple[int, int]) -> NDArray[np.uint8]:
    """RGB frames that fit in this (height, width). A raw stream is drawn in colour."""
    pixels, raw = video.read(indices, size=sheet.fit(video.true_size, box)), raw_of(video)
    return in_color(pixels, raw["palette"]) if raw else pixels


def strips_of(video: Video, frames: int = sheet.FRAMES) -> list[sheet.Strip]:
    """A contact sheet's row for each stream. What cannot be read says so, and spoils no other row."""
    title = sheet.title(video.key, video.label, video.class_name)
    if not video.key:
        return [sheet.Strip.of_text(f"row_id {video.row.row_id}: no media")]
    if not video.streams:
        return [sheet.Strip.of_text(f"{title}: {video.duration:.1f} s of audio")]
    strips = []
    for name in video.streams:
        heading = title if len(video.streams) == 1 else f"{title}   {name}"
        try:
            strips.append(_strip(video.stream(name), heading, frames))
        except (MediaError, DamagedPackError) as error:
            strips.append(sheet.Strip.of_text(f"{heading}: {error}"))
    return strips


def _strip(video: Video, heading: str, frames: int) -> sheet.Strip:
    indices = sheet.spread(video.num_frames, frames)
    pixels = read_to_show(video, indices, sheet.CELL)
    fields = "" if video.row.table.name is None else sheet.fields_note(video.row.texts())
    if not video.fps:
        return sheet.Strip(heading, pixels, [f"{video.width}x{video.height}"], fields)
    times = video.times_of(indices) + video.start_time
    notes = [sheet.frame_note(video.first_frame + i, time) for i, time in zip(indices, times, strict=True)]
    return sheet.Strip(heading, pixels, notes, fields)
