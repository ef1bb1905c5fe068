"""A pack as a torch dataset."""

from __future__ import annotations

import inspect
import operator
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset, default_collate

from .. import checks
from ..errors import DamagedPackError, InputError, MediaError
from ..store.store import Store
from ..store.video import Video
from . import batch, seeding
from .crops import CenterCrop, Crop, Cropper
from .pickers import Clip, Picker
from .render import render

_LAYOUTS = {"TCHW": (0, 1, 4, 2, 3), "CTHW": (0, 4, 1, 2, 3), "THWC": (0, 1, 2, 3, 4)}  # after the views
_TRIES = 10


class LMDBVideoDataset(Dataset[dict[str, Any]]):
    """Clips from a pack, as dicts of "video", "label", "index", "key", "frame_indices" and "timestamps".

    "video" is uint8 RGB. Several views, of frames or of crops, add one leading axis, in which the crop
    changes fastest.

    Args:
        frames: `Clip`, `Segments`, or a function of (video, rng) that returns indices. A number is that
            many centred frames. The default is 16, or 1 in a pack of images.
        crop: One of the crops, or a function of (video, rng) that returns a `Crop`. A size is a
            `CenterCrop`. The default keeps the stored size.
        transform: Applied to each view of "video". It gets the sample's generator if it takes `rng`.
        layout: "TCHW", "CTHW" or "THWC". Each is a view of channels-last memory.
        on_error: For an item that cannot be read: "raise", or warn and "resample" another.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | Store,
        *,
        frames: Picker | int | None = None,
        crop: Cropper | int | tuple[int, int] | None = None,
        transform: Callable[..., Any] | None = None,
        layout: Literal["TCHW", "CTHW", "THWC"] = "TCHW",
        seed: int = 0,
        on_error: Literal["raise", "resample"] = "raise",
    ) -> None:
        self.store = path if isinstance(path, Store) else Store(path)
        if frames is None:
            frames = 16 if self.store._snapshot.has_videos() else 1
        self.frames = frames if callable(frames) else Clip(checks.whole("frames", frames), views=1)
        self.crop = crop if crop is None or callable(crop) else CenterCrop(checks.shape("crop", crop))
        self.transform = transform
        self.layout = checks.choice("layout", layout, _LAYOUTS)
        self.seed = checks.whole("seed", seed, 0)
        self.on_error = checks.choice("on_error", on_error, ("raise", "resample"))

    @property
    def classes(self) -> list[str]:
        return self.store.classes

    @property
    def transform(self) -> Callable[..., Any] | None:
        return self._transform

    @transform.setter
    def transform(self, transform: Callable[..., Any] | None) -> None:
        self._transform, self._transform_takes_rng = transform, _takes_rng(transform)

    def __len__(self) -> int:
        return len(self.store)

    def __getitem__(self, index: int) -> dict[str, Any]:
        rng = seeding.generator(index, self.seed)
        index = operator.index(index)
        for tries in range(1, _TRIES + 1):
            try:
                return self._sample(int(index), rng)
            except (MediaError, DamagedPackError) as error:
                if self.on_error == "raise":
                    raise
                if tries == _TRIES:
                    raise type(error)(
                        f"Gave up after {_TRIES} unreadable items in a row. The last: {error}"
                    ) from None
                failed, index = index, (index + int(rng.integers(1, max(2, len(self))))) % len(self)
                warnings.warn(f"Using item {index} instead of item {failed}: {error}", stacklevel=2)
        raise AssertionError("unreachable")

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """What a DataLoader calls. It goes through `__getitem__`, so that subclasses are honoured."""
        return batch.fetch_all(self, indices)

    def _sample(self, index: int, rng: np.random.Generator) -> dict[str, Any]:
        video = self.store[index]
        clips, crops = self._pick(video, rng), self._crops(video, rng)
        views = len(clips) * len(crops)
        shape = (views, clips.shape[1], *crops[0].shape, 3)
        # A transform makes a tensor of its own, so its input has no place in the batch.
        pixels = np.empty(shape, np.uint8) if self.transform else batch.buffer("video", shape)
        render(video, clips, crops, pixels)
        indices = np.repeat(clips, len(crops), axis=0)
        times = video.times_of(indices.ravel()).reshape(indices.shape)
        keep = slice(None) if views > 1 else 0
        return {
            "video": self._finish(pixels.transpose(_LAYOUTS[self.layout]), video, rng),
            "label": video.label,
            "index": video.index,
            "key": video.key,
            "frame_indices": torch.from_numpy(indices[keep]),
            "timestamps": torch.from_numpy(times[keep]),
        }

    def _pick(self, video: Video, rng: np.random.Generator) -> NDArray[np.int64]:
        picked = np.atleast_2d(np.asarray(self.frames(video, rng)))
        if picked.ndim > 2 or not picked.size:
            raise InputError(
                f"{video.key!r}: frames= must return indices shaped (T,) or (views, T), not {picked.shape}."
            )
        return video._indices(picked.ravel()).reshape(picked.shape)

    def _crops(self, video: Video, rng: np.random.Generator) -> Sequence[Crop]:
        if self.crop is None:
            return [Crop((0, 0, video.height, video.width), (video.height, video.width))]
        chosen = self.crop(video, rng)
        crops = [chosen] if isinstance(chosen, Crop) else chosen
        if not (isinstance(crops, Sequence) and crops and all(isinstance(crop, Crop) for crop in crops)):
            raise InputError(
                f"{video.key!r}: crop= must return an lmdbvid.Crop or a list of them, not {chosen!r:.80}."
            )
        crops = [crop._replace(size=checks.shape("size", crop.size)) for crop in crops]
        if len({crop.shape for crop in crops}) > 1:
            raise InputError(f"{video.key!r}: the crops of one sample must have one size.")
        return crops

    def _finish(self, views: NDArray[np.uint8], video: Video, rng: np.random.Generator) -> Any:
        if not self.transform:
            return torch.from_numpy(views if len(views) > 1 else views[0])
        extra = {"rng": rng} if self._transform_takes_rng else {}
        try:
            results = [self.transform(torch.from_numpy(view), **extra) for view in views]
        except Exception as error:
            error.add_note(f"The transform failed on {video.key!r}.")
            raise
        if len(results) == 1:
            return results[0]
        return torch.stack(results) if isinstance(results[0], torch.Tensor) else default_collate(results)

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} of {self.store.path}: {len(self):,} samples, {self.frames}, {self.crop}>"
        )


def _takes_rng(function: Any) -> bool:
    try:
        return "rng" in inspect.signature(getattr(function, "forward", function)).parameters
    except (TypeError, ValueError):  # None, or a builtin without a signature
        return False
