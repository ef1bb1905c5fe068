"""A pack as a torch dataset."""

from __future__ import annotations

import copy
import inspect
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset, default_collate

from .. import checks
from ..errors import DamagedPackError, InputError, MediaError, UnknownKeyError
from ..sources.lists.columns import normal
from ..store.store import Store
from ..store.video import Video
from . import batch, seeding
from .crops import CenterCrop, Crop, Cropper
from .pickers import Clip, Picker
from .render import matching, render
from .sound import Audio
from .windows import WindowIndex, Windows

_LAYOUTS = {"TCHW": (0, 1, 4, 2, 3), "CTHW": (0, 4, 1, 2, 3), "THWC": (0, 1, 2, 3, 4)}  # after the views
_TRIES = 10


class LMDBVideoDataset(Dataset[dict[str, Any]]):
    """Clips from a pack, as dicts.

    "video" is uint8 RGB. With it come "label", "index", "key", the "frame_indices" and "timestamps" within
    the whole video, and the "crop" (top, left, height, width) and "flip" that were used. Several views, of
    frames or of crops, add one leading axis, in which the crop changes fastest.

    Args:
        frames: `Clip`, `Segments`, `Windows`, or a function of (video, rng) that returns indices. A number is
            that many centred frames. The default is 16, or 1 in a pack of images.
        crop: One of the crops, or a function of (video, rng) that returns a `Crop`. A size is a
            `CenterCrop`. The default keeps the stored size.
        transform: Applied to each view of "video". It gets the sample's generator if it takes `rng`.
        layout: "TCHW", "CTHW" or "THWC". Each is a view of channels-last memory.
        split: Which rows. The default is the split "default" if there is one, and else every item.
        fields: Columns of the split, keys of `meta`, or per-frame arrays, to add to each sample.
        streams: Streams to read, under their own names, instead of "video". Frames and crop are chosen on the
            first, and the others match it.
        audio: An `Audio`, to add the clip's sound.
        on_error: For an item that cannot be read: "raise", or warn and "resample" another.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | Store,
        *,
        frames: Picker | Windows | int | None = None,
        crop: Cropper | int | tuple[int, int] | None = None,
        transform: Callable[..., Any] | None = None,
        layout: Literal["TCHW", "CTHW", "THWC"] = "TCHW",
        split: str | None = None,
        fields: Sequence[str] = (),
        streams: Sequence[str] = (),
        audio: Audio | None = None,
        seed: int = 0,
        on_error: Literal["raise", "resample"] = "raise",
    ) -> None:
        self.store = path if isinstance(path, Store) else Store(path)
        self.rows = self.store._rows(split)
        if frames is None:
            frames = 16 if self.store._snapshot.has_videos() else 1
        self.frames = (
            frames
            if callable(frames) or isinstance(frames, Windows)
            else Clip(checks.whole("frames", frames), views=1)
        )
        self._windows = WindowIndex(self.rows, frames) if isinstance(frames, Windows) else None
        self.crop = crop if crop is None or callable(crop) else CenterCrop(checks.shape("crop", crop))
        self.transform = transform
        self.layout = checks.choice("layout", layout, _LAYOUTS)
        self.fields, self.streams = checks.names("fields", fields), checks.names("streams", streams)
        if not isinstance(audio, Audio | None):
            raise InputError(f"audio must be an lmdbvid.Audio, such as Audio(rate=16000), not {audio!r}.")
        self.audio = audio
        self.seed = checks.whole("seed", seed, 0)
        self.on_error = checks.choice("on_error", on_error, ("raise", "resample"))

    @property
    def classes(self) -> list[str]:
        return self.rows.classes

    def __len__(self) -> int:
        return len(self.rows if self._windows is None else self._windows)

    def video(self, index: int) -> Video:
        """The Video behind a sample, cut to its row's span."""
        return self._locate(checks.position(index, len(self), "The dataset"))[0]

    def _locate(self, index: int) -> tuple[Video, int]:
        row, start = (index, 0) if self._windows is None else self._windows.locate(index)
        return self.rows[row], start

    def _row_pages(self) -> Iterator[NDArray[np.void]]:
        if self._windows is not None:
            raise InputError("This sampler works on rows, and cannot be used with frames=Windows(...).")
        return self.rows._pages()

    def __getitem__(self, index: int) -> dict[str, Any]:
        rng = seeding.generator(index, self.seed)
        index, tries = checks.position(index, len(self), "The dataset"), 1
        while True:
            try:
                return batch.adopt_stray(self._sample(index, rng))
            except (MediaError, DamagedPackError) as error:
                if self.on_error == "raise":
                    raise
                if tries == _TRIES:
                    raise type(error)(
                        f"Gave up after {tries} unreadable items in a row. The last: {error}"
                    ) from None
                failed, index = index, (index + int(rng.integers(1, max(2, len(self))))) % len(self)
                warnings.warn(f"Using item {index} instead of item {failed}: {error}", stacklevel=2)
                tries += 1

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """What a DataLoader calls. It goes through `__getitem__`, so that subclasses are honoured."""
        return batch.fetch_all(self, indices)

    def _sample(self, index: int, rng: np.random.Generator) -> dict[str, Any]:
        video, start = self._locate(index)
        sample: dict[str, Any] = {"label": video.label, "index": index, "key": video.key}
        indices = None
        if video.num_frames or not self.audio:
            indices = self._add_frames(sample, video, start, rng)
        else:  # so that a batch which also has videos is refused, and does not lose them
            sample |= {name: torch.empty(0, dtype=torch.uint8) for name in self.streams or ["video"]}
        if self.audio:
            sounds = [
                self.audio.read(video, clip)
                for clip in ([None] if indices is None else np.atleast_2d(indices))
            ]
            if len({sound.shape for sound in sounds}) > 1:
                raise InputError(f"{video.key!r}: its views last unequally long. Pass Audio(seconds=...).")
            sample["audio"] = torch.from_numpy(np.stack(sounds) if len(sounds) > 1 else sounds[0])
            sample["has_audio"] = video.has_audio
        for name in self.fields:
            if name in sample:
                raise InputError(
                    f"fields= names {name!r}, which samples have already. Leave it out, or rename it."
                )
            sample[name] = _field(video, name, indices)
        return sample

    def _add_frames(
        self, sample: dict[str, Any], video: Video, start: int, rng: np.random.Generator
    ) -> NDArray[np.int64]:
        """Returns the indices that were read, with a row per view if there are several."""
        streams = {name: video.stream(name) for name in self.streams} or {"video": video}
        lead = next(iter(streams.values()))
        if not lead.num_frames:
            raise MediaError(f"{video.key!r} is an audio file. Pass audio=Audio(...) to read those.")
        picked = (
            self.frames.indices(lead, start, rng)
            if isinstance(self.frames, Windows)
            else self.frames(lead, rng)
        )
        wanted = np.atleast_2d(np.asarray(picked))
        if wanted.ndim > 2 or not wanted.size:
            raise InputError(
                f"{video.key!r}: frames= must give indices shaped (T,) or (views, T), not {wanted.shape}."
            )
        inside = wanted if self._windows is None else wanted.clip(0, lead.num_frames - 1)
        clips, crops = lead._indices(inside.ravel()).reshape(wanted.shape), self._crops(lead, rng)
        for name, stream in streams.items():
            own = crops if stream is lead else matching(crops, lead, stream, name)
            same = rng if len(streams) == 1 else copy.deepcopy(rng)  # for one augmentation of all streams
            sample[name] = self._finish(self._render(name, stream, clips, own), video, same)

        def per_view(values: NDArray[Any]) -> NDArray[Any]:
            return values if len(values) > 1 else values[0, ...]

        indices = per_view(clips.repeat(len(crops), axis=0))
        sample["frame_indices"] = torch.from_numpy(indices + lead.first_frame)
        sample["timestamps"] = torch.from_numpy(lead._times(indices))
        sample["crop"] = torch.from_numpy(
            per_view(np.array([crop.region for crop in crops] * len(clips), np.float32))
        )
        sample["flip"] = torch.from_numpy(
            per_view(np.array([crop.flip for crop in crops] * len(clips), bool))
        )
        if self._windows is not None:
            sample["start"] = start + lead.first_frame
            sample["is_pad"] = torch.from_numpy(per_view((wanted != inside).repeat(len(crops), axis=0)))
        return indices

    def _crops(self, video: Video, rng: np.random.Generator) -> Sequence[Crop]:
        if self.crop is None:
            return [Crop((0, 0, video.height, video.width))]
        chosen = self.crop(video, rng)
        crops = [chosen] if isinstance(chosen, Crop) else chosen
        if not (isinstance(crops, Sequence) and crops and all(isinstance(crop, Crop) for crop in crops)):
            raise InputError(
                f"{video.key!r}: crop= must return an lmdbvid.Crop or a list of them, not {chosen!r:.80}."
            )
        crops = [crop._replace(size=crop.size and checks.shape("size", crop.size)) for crop in crops]
        if len({crop.shape for crop in crops}) > 1:
            raise InputError(f"{video.key!r}: the crops of one sample must have one size.")
        return crops

    def _render(
        self, name: str, video: Video, clips: NDArray[np.int64], crops: Sequence[Crop]
    ) -> NDArray[np.uint8] | torch.Tensor:
        """Each view, in the layout."""
        if nvdec := batch.nvdec():
            return nvdec.render(video, clips, crops).permute(_LAYOUTS[self.layout])
        shape = (len(clips) * len(crops), clips.shape[1], *crops[0].shape, 3)
        # A transform makes a tensor of its own, so its input has no place in the batch.
        pixels = np.empty(shape, np.uint8) if self.transform else batch.buffer(name, shape)
        render(video, clips, crops, pixels)
        return pixels.transpose(_LAYOUTS[self.layout])

    def _finish(self, views: NDArray[np.uint8] | torch.Tensor, video: Video, rng: np.random.Generator) -> Any:
        if not self.transform:
            return _tensor(views if len(views) > 1 else views[0])
        extra = {"rng": rng} if _takes_rng(self.transform) else {}
        try:
            results = [self.transform(_tensor(view), **extra) for view in views]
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


def _tensor(pixels: NDArray[np.uint8] | torch.Tensor) -> torch.Tensor:
    return pixels if isinstance(pixels, torch.Tensor) else torch.from_numpy(pixels)


def _field(video: Video, name: str, indices: NDArray[np.int64] | None) -> Any:
    if name in video.arrays and indices is not None:
        rows = video.read_array(name, indices.ravel())
        return torch.from_numpy(rows.reshape(*indices.shape, *rows.shape[1:]))
    for spelling in (name, normal(name)):  # a list's column names are kept in lower case
        if spelling in video.meta:
            value = video.meta[spelling]
            return batch.Ragged(value) if isinstance(value, list) else value
    raise UnknownKeyError(f"{video.key!r} has no field {name!r}, only {[*video.meta, *video.arrays]}.")


def _takes_rng(function: Any) -> bool:
    try:
        return "rng" in inspect.signature(getattr(function, "forward", function)).parameters
    except (TypeError, ValueError):  # a builtin without a signature
        return False
