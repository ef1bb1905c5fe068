"""Batches whose clips share a shape, for data of many aspect ratios and lengths."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import checks
from ..errors import InputError, MediaError
from ..store.video import Video
from .crops import CenterCrop, Crop
from .dataset import LMDBVideoDataset
from .permutation import permute
from .pickers import Clip
from .sampler import Schedule
from .seeding import Draw

Shape = tuple[int, int, int]  # frames, height, width


class Buckets:
    """Shapes, each with its batch size: `{(frames, height, width): batch_size}`.

    A row goes to the longest shape that it has the frames for, then the nearest aspect ratio, then the
    nearest area. Give the dataset `frames=buckets.frames` and `crop=buckets.crop`.

    Args:
        stride: The step between frames.
        crop_options: For `CenterCrop`, such as `antialias=False`.
    """

    def __init__(self, batch_sizes: Mapping[Shape, int], *, stride: int = 1, **crop_options: Any) -> None:
        if not batch_sizes or any(np.shape(shape) != (3,) for shape in batch_sizes):
            raise InputError(f"Buckets takes {{(frames, height, width): batch_size}}, not {batch_sizes!r}.")
        self.shapes = list(batch_sizes)
        self.batch_sizes = [checks.whole("A batch size", size) for size in batch_sizes.values()]
        self.stride = stride
        self._pickers = [Clip(frames, stride=stride) for frames, _, _ in self.shapes]
        self._crops = [CenterCrop((height, width), **crop_options) for _, height, width in self.shapes]

    def assign(
        self, num_frames: NDArray[Any], height: NDArray[Any], width: NDArray[Any]
    ) -> NDArray[np.int64]:
        """Each row's bucket, or -1 if it is too short for all."""
        chosen, best = np.full(len(num_frames), -1), np.full(len(num_frames), -np.inf)
        tall, wide = np.log(np.maximum(height, 1)), np.log(np.maximum(width, 1))
        for number, (frames, rows, columns) in enumerate(self.shapes):
            aspect = np.round(np.abs(wide - tall - math.log(columns / rows)) * 50)  # within 2% is as good
            area = np.round(np.abs(wide + tall - math.log(columns * rows)), 6)
            score = frames * 1e6 - aspect * 100 - area
            better = (num_frames > (frames - 1) * self.stride) & (score > best)
            chosen[better], best[better] = number, score[better]
        return chosen

    def _of(self, video: Video) -> int:
        number = int(self.assign(*np.array([[video.num_frames], [video.height], [video.width]]))[0])
        if number < 0:
            raise MediaError(f"{video.key!r} has {video.num_frames} frames, too few for any bucket.")
        return number

    def frames(self, video: Video, rng: np.random.Generator) -> NDArray[np.int64]:
        return self._pickers[self._of(video)](video, rng)

    def crop(self, video: Video, rng: np.random.Generator) -> Crop | list[Crop]:
        return self._crops[self._of(video)](video, rng)


class BucketSampler(Schedule[list[int]]):
    """Whole batches, each from one bucket: a DataLoader's `batch_sampler`, or a ClipLoader's `sampler`.

    It holds 4 bytes per row. The other arguments are those of `EpochSampler`, and count batches.

    Args:
        drop_last: Leave out each bucket's last batch if it is not full.

    Attributes:
        left_out: How many rows are too short for any bucket.
    """

    batches = True

    def __init__(
        self,
        dataset: LMDBVideoDataset,
        buckets: Buckets,
        *,
        drop_last: bool = False,
        shuffle: bool = True,
        seed: int = 0,
        even: bool | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        groups = [
            buckets.assign(page["num_frames"], page["height"], page["width"]).astype(np.int32)
            for page in dataset._row_pages()
        ]
        numbers = np.concatenate(groups)
        kind = np.min_scalar_type(len(numbers))
        self._members = [np.flatnonzero(numbers == n).astype(kind) for n in range(len(buckets.shapes))]
        self._batch_sizes = buckets.batch_sizes
        self.left_out = int(np.count_nonzero(numbers < 0))
        if self.left_out:
            warnings.warn(
                f"{self.left_out:,} rows are too short for any bucket, and are left out.", stacklevel=2
            )
        counts = [
            (len(rows) + (0 if drop_last else size - 1)) // size
            for rows, size in zip(self._members, self._batch_sizes, strict=True)
        ]
        self._starts = np.cumsum([0, *counts])
        super().__init__(
            int(self._starts[-1]), shuffle=shuffle, seed=seed, even=even, rank=rank, world_size=world_size
        )

    def _at(self, epoch: int, positions: NDArray[np.int64]) -> Iterator[list[int]]:
        words = (self.seed, epoch)
        for number in (permute(positions, self.size, words) if self.shuffle else positions).tolist():
            bucket = int(np.searchsorted(self._starts, number, "right")) - 1
            members, size = self._members[bucket], self._batch_sizes[bucket]
            first = (number - int(self._starts[bucket])) * size
            places = np.arange(first, min(first + size, len(members)))
            places = permute(places, len(members), (*words, bucket)) if self.shuffle else places
            yield [Draw(index, words) for index in members[places].tolist()]
