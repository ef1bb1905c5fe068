"""The shapes that clips are given, for data of many aspect ratios and lengths, and which row gets which."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmdbvid import checks
from lmdbvid.errors import DamagedPackError, InputError, MediaError
from lmdbvid.packs.video import Video
from lmdbvid.training.dataset.crops import CenterCrop, CropByRow
from lmdbvid.training.dataset.pickers import Clip, PickerByRow, longest_clip
from lmdbvid.training.dataset.resample import OfBuckets

Shape = tuple[int, int, int]  # frames, height, width


class NoBucket(enum.IntEnum):
    """Why a row has no bucket. These stand in the place of its bucket's number."""

    TOO_SHORT = -1
    TOO_SMALL = -2
    DECLINED = -3
    UNREADABLE = -4


class Buckets:
    """Shapes, each with its batch size: `{(frames, height, width): batch_size}`.

    Of the shapes that a row fits, it goes to the longest, then the nearest aspect ratio, then the nearest
    area. A shape of one frame is for images, unless no shape has more. Give the dataset
    `frames=buckets.frames` and `crop=buckets.crop`.

    Args:
        stride: The step between frames.
        fps: Instead of a stride: the frames on screen at this rate, so that a batch's clips last equally
            long. A row then fits a shape if it has the seconds for it.
        from_start: Begin each clip at its video's first frame, and not at random.
        enlarge: If False, a row fits only shapes that it need not be scaled up for.
        assign: A function of a row's `Video` that returns its shape, or None to leave it out. It must give
            the same answer every time, in every process. A row that does not fit its shape is left out.
        crop_options: For `CenterCrop`, such as `antialias=False`.
    """

    def __init__(
        self,
        batch_sizes: Mapping[Shape, int],
        *,
        stride: int = 1,
        fps: float | None = None,
        from_start: bool = False,
        enlarge: bool = True,
        assign: Callable[[Video], Shape | None] | None = None,
        **crop_options: Any,
    ) -> None:
        if not batch_sizes or any(np.shape(shape) != (3,) for shape in batch_sizes):
            raise InputError(f"Buckets takes {{(frames, height, width): batch_size}}, not {batch_sizes!r}.")
        if fps is not None and stride != 1:
            raise InputError("Buckets takes a stride or an fps, not both.")
        if assign is not None and not callable(assign):
            raise InputError(f"assign must be a function of a Video that returns a shape, not {assign!r}.")
        self.shapes = list(batch_sizes)
        self.batch_sizes = [checks.whole("A batch size", size) for size in batch_sizes.values()]
        self.stride, self.fps, self.enlarge = stride, fps, enlarge
        self._choose_shape = assign
        self.pickers = [
            Clip(frames, stride=stride if fps is None else None, fps=fps, from_start=from_start)
            for frames, _, _ in self.shapes
        ]
        self.crops = [CenterCrop((height, width), **crop_options) for _, height, width in self.shapes]

    @property
    def frames(self) -> PickerByRow:
        return _Frames(self)

    @property
    def crop(self) -> CropByRow:
        return _Crop(self)

    # From here on, all is for the rest of lmdbvid.

    @property
    def is_built_in(self) -> bool:
        """Whether `frames` runs no code of the user's."""
        return type(self) is Buckets and self._choose_shape is None

    def buckets_of_page(
        self, page: NDArray[np.void], first_row: int, open_row: Callable[[int], Video]
    ) -> NDArray[np.int64]:
        """Each row's bucket or `NoBucket`. Rows are opened only for `assign=`."""
        if self._choose_shape is None:
            num_frames = page["num_frames"]
            if self.fps is not None:
                num_frames = longest_clip(num_frames, page["seconds"], page["fps"], self.fps)
            return self.assign(num_frames, page["height"], page["width"], page["num_frames"] > 1)
        numbers = np.empty(len(page), np.int64)
        for place in range(len(page)):
            try:
                numbers[place] = self._number_of(open_row(first_row + place))
            except DamagedPackError:
                numbers[place] = NoBucket.UNREADABLE
        return numbers

    def assign(
        self, num_frames: NDArray[Any], height: NDArray[Any], width: NDArray[Any], is_video: NDArray[np.bool_]
    ) -> NDArray[np.int64]:
        """Each row's bucket by the built-in rule, or a `NoBucket`. With `fps`, frames count at that rate.

        Aspect ratios and areas are compared by their logarithms, so that half and double are equally far.
        In a bucket's score, one more frame outweighs any aspect ratio, and a 2% step of that any area.
        """
        chosen = np.full(len(num_frames), NoBucket.TOO_SHORT.value)
        best_score = np.full(len(num_frames), -np.inf)
        log_height, log_width = np.log(np.maximum(height, 1)), np.log(np.maximum(width, 1))
        has_clips = any(frames > 1 for frames, _, _ in self.shapes)
        for number, (bucket_frames, bucket_height, bucket_width) in enumerate(self.shapes):
            aspect_error = np.abs(log_width - log_height - math.log(bucket_width / bucket_height))
            area_error = np.abs(log_width + log_height - math.log(bucket_width * bucket_height))
            score = bucket_frames * 1e6 - np.round(aspect_error * 50) * 100 - np.round(area_error, 6)
            better = (num_frames >= self._frames_needed(number)) & (score > best_score)
            if bucket_frames == 1 and has_clips:  # or a short video would be trained as a still
                better &= ~is_video
            if not self.enlarge:
                chosen[better & (chosen < 0)] = NoBucket.TOO_SMALL  # unless a bucket takes it yet
                better &= self._is_large_enough(number, height, width)
            chosen[better], best_score[better] = number, score[better]
        return chosen

    def _frames_needed(self, number: int) -> int:
        """4 frames at stride 3 span 10."""
        frames, _, _ = self.shapes[number]
        return (frames - 1) * self.stride + 1

    def _is_large_enough(self, number: int, height: Any, width: Any) -> Any:
        """Whether a bucket's crop does not scale this size up. It takes numbers, or arrays of them."""
        _, bucket_height, bucket_width = self.shapes[number]
        short_side = self.crops[number].short_side or 0
        return (height >= max(bucket_height, short_side)) & (width >= max(bucket_width, short_side))

    def bucket_of(self, video: Video) -> int:
        number = self._number_of(video)
        if number < 0:
            raise MediaError(
                f"{video.key!r}, with {video.num_frames} frames of {video.height}x{video.width}, is "
                f"{self.reason(NoBucket(number))}. A BucketSampler leaves such rows out."
            )
        return number

    def _number_of(self, video: Video) -> int:
        num_frames = np.array([video.num_frames])
        is_first_stream = bool(video.reader) and video.reader is video.item.track(video.streams[0])
        size = video.item.indexed_size if is_first_stream else video.true_size  # as the sampler has it
        if self.fps is not None:
            # Rounded as a page stores it, or a row on the edge could get another bucket than the sampler's.
            seconds = np.array([video.duration], np.float32)
            num_frames = longest_clip(num_frames, seconds, np.array([video.fps]), self.fps)
        if self._choose_shape is None:
            height, width, is_video = map(np.array, ([size[0]], [size[1]], [video.num_frames > 1]))
            return int(self.assign(num_frames, height, width, is_video)[0])
        try:
            shape: Any = self._choose_shape(video)
        except Exception as error:
            error.add_note(f"The function given as assign= failed on {video.key!r}.")
            raise
        if shape is None:
            return NoBucket.DECLINED
        shape = tuple(shape) if isinstance(shape, list) else shape  # as a field holds it
        if not isinstance(shape, tuple) or shape not in self.shapes:
            raise InputError(
                f"assign= returned {shape!r} for {video.key!r}. Return None, or one of {self.shapes}."
            )
        number = self.shapes.index(shape)
        if num_frames[0] < self._frames_needed(number):
            return NoBucket.TOO_SHORT
        if not self.enlarge and not self._is_large_enough(number, *size):
            return NoBucket.TOO_SMALL
        return number

    def reason(self, why: NoBucket) -> str:
        """What follows "the row is", in a message."""
        bucket = "any bucket" if self._choose_shape is None else "the bucket that assign= chose"
        rate = "" if self.fps is None else f" at {self.fps:g} fps"
        return {
            NoBucket.TOO_SHORT: f"too short for {bucket}{rate}",
            NoBucket.TOO_SMALL: f"too small for {bucket} with enlarge=False",
            NoBucket.DECLINED: "given no bucket by assign=",
            NoBucket.UNREADABLE: "too damaged to pass to assign= (see `lmdbvid verify`)",
        }[why]


class _Frames(OfBuckets, PickerByRow):
    @property
    def is_built_in(self) -> bool:
        return bool(self.buckets.is_built_in)

    def rule_for(self, video: Video) -> Clip:
        picker: Clip = self.buckets.pickers[self.buckets.bucket_of(video)]
        return picker


class _Crop(OfBuckets, CropByRow):
    def rule_for(self, video: Video) -> CenterCrop:
        crop: CenterCrop = self.buckets.crops[self.buckets.bucket_of(video)]
        return crop
