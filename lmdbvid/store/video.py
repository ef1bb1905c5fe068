"""One item of a pack."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import checks
from ..blob import PagedArray
from ..errors import InputError, MediaError, OutOfRangeError, UnknownKeyError
from ..media import track as tracks
from ..media.convert import INTERPOLATIONS, View
from ..media.orientation import Box
from ..media.read import Request, read
from ..storage.snapshot import Snapshot

Indices = int | slice | Iterable[int] | None


class Video:
    """A video, or an image: a video of one frame. Sizes and crops are of the picture as it is displayed.

    Attributes:
        index: Its number in the pack.
        key: Its name in the pack.
        label: Its class number, or -1.
        meta: The plain data that was packed with it.
    """

    def __init__(self, snapshot: Snapshot, index: int) -> None:
        self._snapshot, self.index = snapshot, index
        self._blob = snapshot.blob(index)
        self._record = self._blob.record()
        self.key: str = self._record["key"]
        self.label = int(self._blob.row["label"])
        self.meta: dict[str, Any] = self._record["meta"]
        self._select(next(iter(self._record["streams"])))

    def _select(self, stream: str) -> None:
        self._stream = stream
        self._track: tracks.Track = self._record["streams"][stream]
        self._table = tracks.frame_table(self._track, self._blob)

    def __reduce__(self) -> tuple[Any, ...]:
        return Video, (self._snapshot, self.index), self._stream

    def __setstate__(self, stream: str) -> None:
        self._select(stream)

    @property
    def num_frames(self) -> int:
        return self._track["frames"]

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
        return self._track["duration"] * self._track["time_base"][0] / self._track["time_base"][1]

    @property
    def codec(self) -> str:
        return self._track["codec"]["name"]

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
        return tracks.seconds(self._track, self._table.slice(0, self.num_frames)["time"])

    def times_of(self, indices: Indices) -> NDArray[np.float64]:
        return tracks.seconds(self._track, self._table.take(self._indices(indices))["time"])

    def frames_at(self, seconds: ArrayLike) -> NDArray[np.int64]:
        """The index of the frame on screen at each time: the first or the last one outside the video."""
        times = np.asarray(seconds, np.float64)
        if np.isnan(times).any():
            raise InputError(f"{self.key!r}: a time to look up is NaN.")
        return tracks.frames_at(self._track, self._table, times.ravel()).reshape(times.shape)

    @property
    def streams(self) -> list[str]:
        """The names of its streams. Unless chosen with `stream`, a Video is the first of them."""
        return list(self._record["streams"])

    def stream(self, name: str) -> Video:
        if name not in self._record["streams"]:
            raise UnknownKeyError(f"{self.key!r} has no stream {name!r}, only {self.streams}.")
        other = object.__new__(Video)
        other.__dict__.update(self.__dict__)
        other._select(name)
        return other

    @property
    def arrays(self) -> list[str]:
        """The names of its per-frame arrays."""
        return list(self._record["arrays"])

    def read_array(self, name: str, indices: Indices = None) -> NDArray[Any]:
        """Rows of a per-frame array."""
        if name not in self._record["arrays"]:
            raise UnknownKeyError(f"{self.key!r} has no array {name!r}, only {self.arrays}.")
        stored = self._record["arrays"][name]
        array = PagedArray(self._blob, stored["data"], np.dtype((stored["dtype"], tuple(stored["shape"]))))
        return array.take(self.stream(self.streams[0])._indices(indices))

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
        if array.size and not -count <= array.min() <= array.max() < count:
            outside = array.max() if array.max() >= count else array.min()
            raise OutOfRangeError(f"{self.key!r} has {count} frames, so there is no frame {outside}.")
        return array.astype(np.int64) % count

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
        length = f"{self.num_frames} frames at {self.fps:.4g} fps" if self.fps else "image"
        return f"<Video {self.key!r}: {length}, {self.width}x{self.height}, {self.codec}, label {self.label}>"
