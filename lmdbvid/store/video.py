"""One item of a pack."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

import av
import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import checks
from ..blob import PagedArray
from ..errors import InputError, MediaError, OutOfRangeError, UnknownKeyError
from ..media import audio
from ..media import track as tracks
from ..media.convert import INTERPOLATIONS, View
from ..media.orientation import Box
from ..media.read import Request, read
from ..storage.snapshot import Snapshot
from . import sheet

Indices = int | slice | Iterable[int] | None


class Video:
    """A video, or an image: a video of one frame. Sizes and crops are of the picture as it is displayed.

    Attributes:
        index: Its number in the pack.
        key: Its name in the pack.
        label: Its class number, or -1.
        meta: The plain data that was packed with it, and the fields of its row.
        first_frame, start_time: Where it begins in the whole video: 0 unless it is a row's span or a `cut`.
    """

    def __init__(self, snapshot: Snapshot, index: int) -> None:
        self._snapshot, self.index = snapshot, index
        self._blob = snapshot.blob(index)
        self._record = self._blob.record()
        self.key: str = self._record["key"]
        self.label = int(self._blob.row["label"])
        self.meta: dict[str, Any] = self._record["meta"]
        self._classes: Sequence[str] = snapshot.manifest["classes"]  # those that `label` counts in
        self._span: Sequence[float] | None = None  # of an audio file's row, in seconds
        self._select(next(iter(self._record["streams"]), None))

    def _select(self, stream: str | None, first: int = 0, count: int | None = None) -> None:
        self._stream = stream
        self._track: tracks.Track = tracks.NO_PICTURES if stream is None else self._record["streams"][stream]
        self._table = tracks.frame_table(self._track, self._blob)
        self.first_frame, self._count = first, count
        self.start_time = tracks.time_of(self._track, self._table, first) if first else 0.0
        if self._span:
            self.start_time = self._span[0]

    def _with(self, stream: str | None, first: int, count: int | None) -> Video:
        other = object.__new__(Video)
        other.__dict__.update(self.__dict__)
        other._select(stream, first, count)
        return other

    def __reduce__(self) -> tuple[Any, ...]:
        state = (self.label, self.meta, self._span, self._stream, self.first_frame, self._count)
        return Video, (self._snapshot, self.index), state

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.label, self.meta, self._span, *selection = state
        self._select(*selection)

    def cut(self, start: int, stop: int) -> Video:
        """Frames `start` up to `stop` as a Video of their own, whose indices and times count from 0."""
        if not 0 <= operator.index(start) < operator.index(stop) <= self.num_frames:
            raise OutOfRangeError(
                f"{self.key!r} has {self.num_frames} frames, so it cannot be cut to {start}:{stop}."
            )
        return self._with(self._stream, self.first_frame + int(start), int(stop - start))

    @property
    def num_frames(self) -> int:
        """0 for an audio file."""
        return self._count or self._track["frames"]

    @property
    def height(self) -> int:
        return self._track["height"]

    @property
    def width(self) -> int:
        return self._track["width"]

    @property
    def fps(self) -> float:
        """The mean frame rate; 0 for an image."""
        return self._track["fps"]

    @property
    def duration(self) -> float:
        """Seconds from the start of the first frame to the end of the last."""
        if self._span:
            return self._span[1] - self._span[0]
        if self._stream is None:
            return float(self._sound["samples"] / self._sound["codec"]["rate"])
        return tracks.time_of(self._track, self._table, self.first_frame + self.num_frames) - self.start_time

    @property
    def codec(self) -> str:
        return self._track["codec"]["name"] or self._sound["codec"]["name"]

    @property
    def pixel_aspect(self) -> float:
        """A pixel's width over its height. Frames are not stretched by it."""
        return self._track["pixel_aspect"][0] / self._track["pixel_aspect"][1]

    @property
    def damage(self) -> str | None:
        """What was wrong with a video that was packed with `keep_damaged`."""
        return self._track["damage"]

    @property
    def timestamps(self) -> NDArray[np.float64]:
        """When each frame appears, in seconds after the first. `times_of` reads only some of them."""
        return self.times_of(None)

    def times_of(self, indices: Indices) -> NDArray[np.float64]:
        return self._times(self._indices(indices)) - self.start_time

    def _times(self, indices: NDArray[np.int64]) -> NDArray[np.float64]:
        """Within the whole video."""
        return tracks.seconds(self._track, self._table.take(indices + self.first_frame)["time"])

    def frames_at(self, seconds: ArrayLike) -> NDArray[np.int64]:
        """The index of the frame on screen at each time: the first or the last one outside the video."""
        times = np.asarray(seconds, np.float64)
        if np.isnan(times).any():
            raise InputError(f"{self.key!r}: a time to look up is NaN.")
        found = tracks.frames_at(self._track, self._table, times.ravel() + self.start_time) - self.first_frame
        return found.clip(0, self.num_frames - 1).reshape(times.shape)

    @property
    def has_audio(self) -> bool:
        return bool(self._record["audio"])

    @property
    def _sound(self) -> audio.AudioTrack:
        sound: audio.AudioTrack = self._record["audio"]
        return sound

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
            return audio.read(self._sound, self._blob, start + self.start_time, count, rate, channels)
        except (av.FFmpegError, ValueError) as error:
            raise MediaError(
                f"{self.key!r}: its sound cannot be read in {channels} channels at {rate} Hz ({error})."
            ) from None

    @property
    def streams(self) -> list[str]:
        """The names of its streams. Unless chosen with `stream`, a Video is the first of them."""
        return list(self._record["streams"])

    def stream(self, name: str) -> Video:
        if name not in self._record["streams"]:
            raise UnknownKeyError(f"{self.key!r} has no stream {name!r}, only {self.streams}.")
        if self._count and self.first_frame + self._count > self._record["streams"][name]["frames"]:
            raise MediaError(
                f"{self.key!r}: its stream {name!r} ends before frame {self.first_frame + self._count}."
            )
        return self._with(name, self.first_frame, self._count)

    @property
    def arrays(self) -> list[str]:
        """The names of its per-frame arrays."""
        return list(self._record["arrays"])

    def read_array(self, name: str, indices: Indices = None) -> NDArray[Any]:
        """Rows of a per-frame array."""
        if name not in self._record["arrays"]:
            raise UnknownKeyError(f"{self.key!r} has no array {name!r}, only {self.arrays}.")
        return self._array(name).take(self.stream(self.streams[0])._indices(indices) + self.first_frame)

    def _array(self, name: str) -> PagedArray:
        stored = self._record["arrays"][name]
        return PagedArray(self._blob, stored["data"], np.dtype((stored["dtype"], tuple(stored["shape"]))))

    def _check_bytes(self) -> None:
        """Read all that the item holds, which raises if any of it has changed."""
        tables = [(tracks.frame_table(t, self._blob), t["packets"]) for t in self._record["streams"].values()]
        if self.has_audio:
            tables.append((table := PagedArray(self._blob, self._sound["table"], audio.ROW), len(table)))
        for table, packets in tables:
            deque(self._blob.read(tracks.extents(table.slice(0, len(table))[:packets])), 0)
        for name in self.arrays:
            deque(self._array(name).pieces(), 0)

    def read(
        self,
        indices: Indices = None,
        *,
        crop: Box | None = None,
        size: int | tuple[int, int] | None = None,
        flip: bool = False,
        interpolation: str = "bilinear",
        exact: bool = False,
        out: NDArray[np.uint8] | None = None,
    ) -> NDArray[np.uint8]:
        """Decode frames to uint8 RGB, shaped (T, H, W, 3).

        Args:
            indices: Frames in any order, with repeats; negative ones count from the end. Default: all.
            crop: (top, left, height, width). Without `size`, exactly a slice of the whole frame.
            size: (height, width) to resize the crop to, with antialiasing.
            flip: Mirror left and right, last of all.
            interpolation: "bilinear", "bicubic", "lanczos" or "nearest".
            exact: Resize the RGB frame with Pillow. The default may scale in YUV, which is faster and close.
            out: A C-contiguous array, or CPU tensor, to fill. Otherwise the result is new, and the caller's.
        """
        frames = self._indices(indices)
        view = self._view(crop, size, flip, interpolation, exact)
        shape = (len(frames), *view.size, 3)
        if out is None:
            out = np.empty(shape, np.uint8)
        buffer = np.asarray(out)
        usable = buffer.flags.c_contiguous and buffer.flags.writeable
        if not usable or buffer.shape != shape or buffer.dtype != np.uint8:
            raise InputError(
                f"{self.key!r}: out= must be a writable, C-contiguous uint8 array of shape {shape}."
            )
        self._fill([(frames.tolist(), view, buffer)])
        return out

    def _fill(self, requests: Sequence[Request]) -> None:
        if self.first_frame:
            requests = [([i + self.first_frame for i in frames], view, out) for frames, view, out in requests]
        try:
            read(self._track, self._table, self._blob, requests)
        except MediaError as error:
            raise MediaError(f"{self.key!r} in {self._snapshot.path}: {error}.") from None

    def _indices(self, indices: Indices) -> NDArray[np.int64]:
        count = self.num_frames
        if indices is None or isinstance(indices, slice):
            return np.arange(*(indices or slice(None)).indices(count))
        if isinstance(indices, Iterable) and not hasattr(indices, "__array__"):
            indices = list(indices)
        array = np.atleast_1d(np.asarray(indices))
        if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
            raise InputError(
                f"{self.key!r}: frame indices must be a flat list of integers, not {indices!r:.80}."
            )
        numbers = array.tolist()  # for a few frames, Python is quicker than numpy
        if (outside := next((n for n in numbers if not -count <= n < count), None)) is not None:
            raise OutOfRangeError(f"{self.key!r} has {count} frames, so there is no frame {outside}.")
        return np.array([n % count for n in numbers], np.int64)

    def _view(self, crop: Box | None, size: Any, flip: bool, interpolation: str, exact: bool) -> View:
        try:
            top, left, height, width = (
                (0, 0, self.height, self.width) if crop is None else map(operator.index, crop)
            )
        except (TypeError, ValueError):
            raise InputError(
                f"{self.key!r}: crop must be integers (top, left, height, width), not {crop!r}."
            ) from None
        if not (0 <= top < top + height <= self.height and 0 <= left < left + width <= self.width):
            raise InputError(
                f"{self.key!r} is {self.height} high and {self.width} wide, so the crop (top, left, height, "
                f"width) = {top, left, height, width} does not lie inside it."
            )
        size = (height, width) if size is None else checks.shape("size", size)
        checks.choice("interpolation", interpolation, INTERPOLATIONS)
        return View((top, left, height, width), size, bool(flip), interpolation, exact)

    def __repr__(self) -> str:
        if not self.num_frames:
            return f"<Video {self.key!r}: {self.duration:.4g} s of audio, {self.codec}, label {self.label}>"
        length = f"{self.num_frames} frames at {self.fps:.4g} fps" if self.fps else "image"
        return f"<Video {self.key!r}: {length}, {self.width}x{self.height}, {self.codec}, label {self.label}>"

    def _repr_html_(self) -> str:
        return sheet.as_html(repr(self), sheet.strips_of(self))
