"""A pack as a torch dataset."""

from __future__ import annotations

import contextlib
import functools
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset

from lmdbvid import checks
from lmdbvid.errors import DamagedPackError, InputError, MediaError, UnknownKeyError
from lmdbvid.media import core
from lmdbvid.packs.store import Store, training_rows
from lmdbvid.packs.video import Video, raw_of

from . import indexing, prefetch
from .context import CPU_DECODER, Pixels, SampleContext, SampleSeeds, read_raw_views
from .crops import CenterCrop, Cropper
from .fields import checked_defaults, is_built_in, prefetch_field, read_field
from .pickers import Clip, Picker
from .resample import buckets_behind, in_same_bucket, with_same_shapes
from .sound import Audio, sound_ranges
from .streams import check_names, check_offsets, specs_by_stream, streams_of
from .transforms.runner import TransformRunner
from .views import Views, choose_views, leading_stream
from .windows import WindowIndex, Windows

# Each layout's order of the axes of (views, T, H, W, C).
_LAYOUTS = {"TCHW": (0, 1, 4, 2, 3), "CTHW": (0, 4, 1, 2, 3), "THWC": (0, 1, 2, 3, 4)}
_MAX_TRIES = 10


class LMDBVideoDataset(Dataset[dict[str, Any]]):
    """Clips from a pack, as dicts.

    "video" is uint8 RGB. With it come "label", "index", "key", the "frame_indices" and "timestamps" within
    the whole video, and the "crop" (top, left, height, width) and "flip" that were used. Several views, of
    frames or of crops, add one leading axis, in which the crop changes fastest.

    Args:
        frames: `Clip`, `Segments`, `Windows`, or a function of (video, rng) that returns indices. A number is
            that many centred frames. The default is 16, or 1 in a pack of images. With 0, no picture is
            decoded, and a sample has only "label", "index", "key", its fields and the whole row's sound.
        crop: One of the crops, or a function of (video, rng) that returns a `Crop`. A size is a
            `CenterCrop`. The default keeps the stored size.
        transform: Applied to each view of "video". It gets the sample's generator if it takes `rng`.
            That and torch's random calls follow the sample's seeds, and draw alike for every stream.
            Raw streams go only through torchvision's v2 transforms, and those that take `raw`.
        layout: "TCHW", "CTHW" or "THWC". Each is a view of channels-last memory.
        split: Which rows. The default is the split "default" if there is one, and else every item, which is
            also "items". A pack with splits for training and for validation or testing needs a name.
        fields: Columns of the split, keys of `meta`, per-frame arrays, or built-in columns such as "row_id",
            to add to each sample. An array that was given to `annotate` is a tensor of its dtype.
        defaults: By field, the value for a row that lacks it or has null. Each sample gets its own copy.
        streams: Streams to read, under their own names, instead of "video". Frames and crop are chosen on the
            first. The others match it by index if they have equally many frames, and else by time.
        audio: An `Audio`, to add the clip's sound.
        on_error: For an item that cannot be read: "raise", or warn and "resample" another. With `Buckets`,
            that is one of the same bucket, and with `frames=0`, one whose arrays have the same shapes.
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
        defaults: Mapping[str, Any] | None = None,
        streams: Sequence[str] = (),
        audio: Audio | None = None,
        seed: int = 0,
        on_error: Literal["raise", "resample"] = "raise",
    ) -> None:
        core.warn_if_not_built()  # here, and not in every worker
        self.store = path if isinstance(path, Store) else Store(path)
        self.rows = training_rows(self.store, split)
        self.fields, self.streams = checks.names("fields", fields), checks.names("streams", streams)
        self.frames = frames
        self.crop = crop
        self.transform = transform
        self._transform_runner = TransformRunner()
        self.layout = checks.choice("layout", layout, _LAYOUTS)
        self.defaults = checked_defaults(defaults, self.fields)
        if not isinstance(audio, Audio | None):
            raise InputError(f"audio must be an lmdbvid.Audio, such as Audio(rate=16000), not {audio!r}.")
        self.audio = audio
        check_names(self.streams, with_windows=self.window_index is not None, with_audio=audio is not None)
        self.seed = checks.whole("seed", seed, 0)
        self.on_error = checks.choice("on_error", on_error, ("raise", "resample"))
        if self.frames == 0:
            self._refuse_options_for_pixels()

    def _refuse_options_for_pixels(self) -> None:
        is_given = {
            "crop": self.crop is not None,
            "transform": self.transform is not None,
            "streams": bool(self.streams),
            "layout": self.layout != "TCHW",
        }
        for option, given in is_given.items():
            if given:
                raise InputError(
                    f"frames=0 decodes no pictures, so {option}= has nothing to work on. Leave it out. "
                    "Fields come as they were stored; to change them, override __getitem__ in a subclass."
                )

    @property
    def frames(self) -> Picker | Windows | Literal[0]:
        """Like `crop`, it may be set between epochs, to anything that the constructor takes."""
        return self._frames

    @frames.setter
    def frames(self, frames: Picker | Windows | int | None) -> None:
        if frames is None:
            frames = 16 if self.store.row_table.pack.has_videos() else 1
        if isinstance(frames, Windows) and frames.offsets:
            check_offsets(frames.offsets, self.streams, self.fields)
        self._frames: Picker | Windows | Literal[0]
        if callable(frames) or isinstance(frames, Windows):
            self._frames = frames
        else:
            self._frames = Clip(int(frames), views=1) if checks.whole("frames", frames, 0) else 0
        self.window_index = WindowIndex(self.rows.row_table, frames) if isinstance(frames, Windows) else None

    @property
    def crop(self) -> Cropper | None:
        return self._crop

    @crop.setter
    def crop(self, crop: Cropper | int | tuple[int, int] | None) -> None:
        self._crop = crop if crop is None or callable(crop) else CenterCrop(checks.shape("crop", crop))

    @property
    def classes(self) -> list[str]:
        return self.rows.classes

    def __len__(self) -> int:
        return len(self.rows if self.window_index is None else self.window_index)

    def video(self, index: int) -> Video:
        """The Video behind a sample, cut to its row's span."""
        video, _ = self._locate(checks.position(index, len(self), "The dataset"))
        return video

    def _locate(self, index: int) -> tuple[Video, int]:
        """A sample's Video, and the first frame of its window: 0 without windows."""
        if self.window_index is None:
            return self.rows[index], 0
        row, window_start = self.window_index.locate(index)
        return self.rows[row], window_start

    def _locate_again(self, index: int) -> tuple[Video, int]:
        """`_locate`, which opens a row once for all of its windows in a sweep."""
        if self.window_index is None or self.fields:  # a field's value is the sample's to change
            return self._locate(index)
        row, window_start = self.window_index.locate(index)
        return self.window_index.video(row), window_start

    def row_pages(self) -> Iterator[NDArray[np.void]]:
        if self.window_index is not None:
            raise InputError("This sampler works on rows, and cannot be used with frames=Windows(...).")
        return self.rows.row_table.pages()

    def __getitem__(self, index: int) -> dict[str, Any]:
        context = indexing.context_for(index, self.seed, self)
        index = checks.position(index, len(self), "The dataset")
        failed: list[int] = []
        while True:
            try:
                return indexing.tie_if_fetched_alone(self._read_sample(index, context), context)
            except (MediaError, DamagedPackError) as error:
                if self.on_error == "raise":
                    raise
                failed.append(index)
                if len(failed) == _MAX_TRIES:
                    raise type(error)(
                        f"Gave up after {_MAX_TRIES} unreadable items in a row. The last: {error}"
                    ) from None
                index = self._stand_in(failed, context.generator)
                warnings.warn(f"Using item {index} instead of item {failed[-1]}: {error}", stacklevel=2)

    def _stand_in(self, failed: list[int], rng: np.random.Generator) -> int:
        """The index to try after these."""
        if self.frames == 0:
            return with_same_shapes(failed, self.rows.row_table, self.fields, rng)
        drawn = (failed[-1] + int(rng.integers(1, max(2, len(self))))) % len(self)
        buckets = buckets_behind(self.frames, self.crop)
        if buckets is None or self.window_index is not None:
            return drawn
        return in_same_bucket(drawn, failed, self.rows.row_table, buckets, rng)

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """What a DataLoader calls. It goes through `__getitem__`, so that subclasses are honoured."""
        # A transform or a subclass may draw from torch, which moves the seeds of the samples after it.
        draws_alone = self.transform is None and type(self).__getitem__ is LMDBVideoDataset.__getitem__
        return indexing.fetch_stock_batch(self, indices, draws_alone=draws_alone)

    def prefetch_sample(self, index: int, seeds: Sequence[int] | None) -> None:
        """For the rest of lmdbvid: ask for the bytes that `_read_sample` will."""
        numbers = [self.seed, index % (1 << 64), *(seeds or ())]
        context = SampleContext(SampleSeeds(numbers), None, CPU_DECODER)
        video, window_start = self._locate(checks.position(index, len(self), "The dataset"))
        frames, views = self._frames, None
        if isinstance(frames, int) or not video.num_frames:
            prefetch.fetch_ranges(video, sound_ranges(self.audio, video, None) if self.audio else [])
        elif prefetch.can_foresee(frames, with_seeds=seeds is not None):
            streams = streams_of(video, self.streams)
            lead = streams[leading_stream(streams)]
            views = choose_views(video, lead, lead, frames, window_start, None, context)
            ranges = prefetch.packet_ranges(streams, views, may_sweep=isinstance(frames, Windows))
            if self.audio:
                ranges += sound_ranges(self.audio, video, views.plain_indices(video))
            prefetch.fetch_ranges(video, ranges)
        else:
            prefetch.fetch_whole_if_small(video)
        for name in self.fields:
            prefetch_field(video, name, views)

    def _read_sample(self, index: int, context: SampleContext) -> dict[str, Any]:
        video, window_start = self._locate_again(index)
        sample: dict[str, Any] = {"label": video.label, "index": index, "key": video.key}
        frames, views = self._frames, None
        if isinstance(frames, int):  # which is 0
            self._refuse_options_for_pixels()  # they may have been set since
        elif self.audio and video.key and not video.num_frames:  # an audio file
            # Empty pixels, so that a batch which also has videos is refused, and does not lose them.
            sample |= {name: torch.empty(0, dtype=torch.uint8) for name in self.streams or ["video"]}
        else:
            streams = streams_of(video, self.streams)
            lead, first = leading_stream(streams), next(iter(streams.values()))
            views = choose_views(video, streams[lead], first, frames, window_start, self.crop, context)
            sample |= self._read_streams(streams, views, context)
            sample |= views.describe(lead, streams[lead])
        if self.audio:
            indices = views.plain_indices(video) if views else None
            sample["audio"] = torch.from_numpy(self.audio.read_views(video, indices))
            sample["has_audio"] = video.has_audio
        for name in self.fields:
            if name in sample and not (name in ("key", "label") and is_built_in(video, name)):
                raise InputError(
                    f"fields= names {name!r}, which samples have already. Leave it out, or rename it."
                )
            sample[name] = read_field(video, name, views, self.defaults, context)
        return sample

    def _read_streams(
        self, streams: dict[str, Video], views: Views, context: SampleContext
    ) -> dict[str, Any]:
        """Each stream's pixels, in the layout and transformed."""
        results, raw_names = {}, []
        for name, (specs, specs_are_for) in specs_by_stream(streams, views.crops).items():
            stream = streams[name]
            clips = views.clips_of(name, stream)
            # A transform makes a tensor of its own, so its input has no place in the batch.
            allocate = functools.partial(context.allocate, None if self.transform else name)
            if raw_of(stream):
                raw_names.append(name)
                pixels: Pixels = read_raw_views(stream, clips, specs, specs_are_for, allocate)
            else:
                pixels = context.decoder.read_views(stream, clips, specs, allocate)
            pixels = _in_layout(pixels, self.layout)
            results[name] = _as_tensor(pixels if self.transform or len(pixels) > 1 else pixels[0])
        if self.transform:
            return self._transform_runner.run(self.transform, results, raw_names, stream.key, context)
        return results

    def raw_streams(self) -> list[str]:
        """For the rest of lmdbvid: the entries of a sample that are raw, going by the first readable row."""
        for row in range(min(len(self.rows), _MAX_TRIES)):
            with contextlib.suppress(DamagedPackError, MediaError, UnknownKeyError):
                streams = streams_of(self.rows[row], self.streams)
                return [name for name, stream in streams.items() if raw_of(stream)]
        return []

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} of {self.store.path}: {len(self):,} samples, {self.frames}, {self.crop}>"
        )


def _in_layout(pixels: Pixels, layout: str) -> Pixels:
    axes = _LAYOUTS[layout]
    return pixels.permute(axes) if isinstance(pixels, torch.Tensor) else pixels.transpose(axes)


def _as_tensor(pixels: Pixels) -> torch.Tensor:
    return pixels if isinstance(pixels, torch.Tensor) else torch.from_numpy(pixels)
