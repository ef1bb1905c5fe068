"""A pack as a torch dataset."""

from __future__ import annotations

import contextlib
import os
import types
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import get_worker_info

from lmdbvid import checks
from lmdbvid.errors import DamagedPackError, InputError, MediaError, UnknownKeyError
from lmdbvid.format.blob import ByteRange
from lmdbvid.format.paging import walk_pages
from lmdbvid.packs.store import Store
from lmdbvid.packs.video import Video, raw_of, video_at
from lmdbvid.training import generators
from lmdbvid.training.batches.collate import Ragged, tie_to_batch
from lmdbvid.training.batches.stock_worker import StockBatch

from . import prefetch, reports
from .base import PackDataset
from .context import SampleContext, current, naming_sample
from .coordinates import Coordinates
from .crops import Cropper, as_cropper
from .fields import (
    check_coordinates,
    checked_defaults,
    checked_fields,
    holds_classes,
    is_built_in,
    names_of,
    place,
    prefetch_field,
    read_field,
)
from .pickers import Picker, as_picker
from .plan import Pixels, SamplePlan
from .resample import OfBuckets, in_same_bucket, with_same_shapes
from .seeds import SampleSeeds
from .sound import Audio, sound_ranges
from .transforms.runner import LAYOUTS, TransformRunner
from .view import View, check_names, checked_views, entries_of
from .windows import WindowIndex, Windows

_MAX_TRIES = 10
_WHOLE_ITEM_BYTES = 4 << 20  # fetching this much takes about as long as waiting for one more request


class _Request(NamedTuple):
    number: int  # of the sample, from 0
    seeds: SampleSeeds
    context: SampleContext


class LMDBVideoDataset(PackDataset[dict[str, Any]]):
    """Clips from a pack, as dicts.

    "video" is uint8 RGB. With it come "label", "index", "key", the "frame_indices" and "timestamps" within
    the whole video, "is_pad" for frames that only fill up a short video, and the "crop" (top, left, height,
    width) and "flip" that were used. Several views, of frames or of crops, add one leading axis, in which the
    crop changes fastest.

    Args:
        frames: `Clip`, `Segments`, `Windows`, or a function of (video, rng) that returns indices. A number is
            that many centred frames. The default is 16, or 1 in a pack of images. With 0, no picture is
            decoded, and a sample has only "label", "index", "key", its fields and the whole row's sound.
        crop: One of the crops, or a function of (video, rng) that returns a `Crop`. A size is a
            `CenterCrop`. The default keeps the stored size.
        transform: Applied to each clip, with the same random numbers for every stream. It gets the sample's
            generator if it takes `rng`. One that would not keep streams, masks and boxes aligned is refused.
        sample_transform: A function of (sample, rng) that returns the sample. It runs last.
        layout: "TCHW", "CTHW" or "THWC". Each is a view of channels-last memory.
        split: Which rows. The default is the split "default" if there is one, and else every item, which is
            also "items". A pack with splits for training and for validation or testing needs a name.
        fields: Columns of the split, keys of `meta`, per-frame arrays, or built-in columns such as "row_id",
            to add to each sample. A name gives the value as it is stored, and `Boxes` or `Points` give it in
            the clip's pixels. An array that was given to `annotate` is a tensor of its dtype.
        defaults: By field, the value for a row that lacks it or has null. Each sample gets its own copy.
        streams: Streams or media columns to read instead of "video": their names, or a `View` by name. Frames
            and crop are chosen on the first stream, and the others show the same.
        audio: An `Audio`, to add the clip's sound.
        classes: Class names, to number the labels in this order, as a mix of packs needs.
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
        sample_transform: Callable[..., Any] | None = None,
        layout: Literal["TCHW", "CTHW", "THWC"] = "TCHW",
        split: str | None = None,
        fields: Sequence[str | Coordinates] = (),
        defaults: Mapping[str, Any] | None = None,
        streams: Sequence[str] | Mapping[str, View] = (),
        audio: Audio | None = None,
        classes: Sequence[str] | None = None,
        seed: int = 0,
        on_error: Literal["raise", "resample"] = "raise",
    ) -> None:
        super().__init__(path, split, classes, seed)
        if not isinstance(audio, Audio | None):
            raise InputError(f"audio must be an lmdbvid.Audio, such as Audio(rate=16000), not {audio!r}.")
        self.audio, self.fields = audio, checked_fields(fields)
        self.defaults = checked_defaults(defaults, names_of(self.fields))
        self.streams, self.crop = streams, crop
        self.frames = frames
        self.transform, self.sample_transform = transform, sample_transform
        self._transforms = TransformRunner()
        self.layout = checks.choice("layout", layout, LAYOUTS)
        self.on_error = checks.choice("on_error", on_error, ("raise", "resample"))
        check_coordinates(self.fields, self._entries)
        if self.frames == 0:
            self._refuse_options_for_pixels()

    def _refuse_options_for_pixels(self) -> None:
        is_given = {
            "crop=": self.crop is not None,
            "transform=": self.transform is not None,
            "streams=": bool(self.streams),
            "layout=": self.layout != "TCHW",
            "Boxes or Points": any(isinstance(field, Coordinates) for field in self.fields),
        }
        for option, given in is_given.items():
            if given:
                raise InputError(
                    f"frames=0 decodes no pictures, so {option} has nothing to work on. Leave it out. "
                    "Fields come as they were stored; to change them, pass a sample_transform."
                )

    @property
    def frames(self) -> Picker | Windows | Literal[0]:
        """Like `crop` and `streams`, it may be set between epochs, to anything that the constructor takes."""
        return self._frames

    @frames.setter
    def frames(self, frames: Picker | Windows | int | None) -> None:
        if frames is None:
            frames = 16 if self.store.row_table.pack.has_videos() else 1
        windows = frames if isinstance(frames, Windows) else None
        check_names(self._entries, names_of(self.fields), windows, with_audio=self.audio is not None)
        self._frames: Picker | Windows | Literal[0]
        if isinstance(frames, Windows):
            self._frames = frames
        elif callable(frames) or checks.whole("frames", frames, 0):
            self._frames = as_picker(frames)
        else:
            self._frames = 0
        self.window_index = WindowIndex(self.rows.row_table, windows) if windows else None

    @property
    def crop(self) -> Cropper | None:
        return self._crop

    @crop.setter
    def crop(self, crop: Cropper | int | tuple[int, int] | None) -> None:
        self._crop = as_cropper(crop)

    @property
    def streams(self) -> Mapping[str, View]:
        return types.MappingProxyType(self._views)

    @streams.setter
    def streams(self, streams: Sequence[str] | Mapping[str, View]) -> None:
        self._views = checked_views(streams)
        self._entries = entries = entries_of(self._views, self.rows.row_table)
        self._views_run_user_code = any(
            entry.transform or not (is_ours(entry.frames) and is_ours(entry.crop)) for entry in entries
        )

    def __len__(self) -> int:
        return len(self.rows if self.window_index is None else self.window_index)

    def video(self, index: int) -> Video:
        """The Video behind a sample, cut to its row's span."""
        row, _ = self._locate(checks.position(index, len(self), "The dataset"))
        return self.rows[row]

    def _locate(self, index: int) -> tuple[int, int]:
        """A sample's row, and the first frame of its window: 0 without windows."""
        return (index, 0) if self.window_index is None else self.window_index.locate(index)

    def __getitem__(self, index: int) -> dict[str, Any]:
        context, seeds = self._begin_read(index, current.get())
        request = self._request(index, seeds, context)
        # Without our samplers, a single clip simply draws on from the global generators.
        if (seeds or len(self._entries) > 1) and self.runs_user_code:
            with generators.seeded(request.seeds.branch("plan").global_seed):
                sample = self._read_or_resample(request, is_seeded=True)
        else:
            sample = self._read_or_resample(request, is_seeded=False)
        if context.destination is None and get_worker_info() and type(sample) is dict:
            # A stock worker asks a ConcatDataset for one sample at a time. Those too cross in recycled slots.
            return tie_to_batch(sample, StockBatch(num_rows=0))
        return sample

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """What a DataLoader calls."""
        return self._read_batch(indices)

    def _request(self, index: int, seeds: SampleSeeds | None, context: SampleContext) -> _Request:
        seeds = seeds or self._seeds_from_torch(index)
        return _Request(checks.position(index, len(self), "The dataset"), seeds, context)

    def _read_or_resample(self, request: _Request, *, is_seeded: bool) -> dict[str, Any]:
        failed: list[int] = []
        while True:
            try:
                return self._read_samples([request], is_seeded=is_seeded)[0]
            except (MediaError, DamagedPackError) as error:
                if self.on_error == "raise":
                    raise
                failed.append(request.number)
                if len(failed) == _MAX_TRIES:
                    raise type(error)(
                        f"Gave up after {_MAX_TRIES} unreadable items in a row. The last: {error}"
                    ) from None
                request = request._replace(number=self._stand_in(failed, request.seeds.rng))
                warnings.warn(
                    f"Using item {request.number} instead of item {failed[-1]}: {error}", stacklevel=3
                )

    def _stand_in(self, failed: list[int], rng: np.random.Generator) -> int:
        """The index to try after these."""
        if self.frames == 0:
            return with_same_shapes(failed, self.rows.row_table, names_of(self.fields), rng)
        drawn = (failed[-1] + int(rng.integers(1, max(2, len(self))))) % len(self)
        by_row: list[Any] = [one for one in (self.frames, self.crop) if isinstance(one, OfBuckets)]
        if not by_row or self.window_index is not None:
            return drawn
        return in_same_bucket(drawn, failed, self.rows.row_table, by_row[0].buckets, rng)

    def _read_samples(self, requests: list[_Request], *, is_seeded: bool) -> list[dict[str, Any]]:
        """Each step is done for all before the next, since a decoder empties the processor's caches."""
        if self._frames == 0:
            self._refuse_options_for_pixels()  # they may have been set since
        places = [self._locate(request.number) for request in requests]
        rows = [self._row(number) for number, _ in places]
        plans = [
            SamplePlan(row, self._entries, self._frames_for(row), window_start, request.seeds)
            for request, row, (_, window_start) in zip(requests, rows, places, strict=True)
        ]
        for plan in plans:
            plan.choose_crops(self._crop)
        allocated = [
            plan.allocate(request.context, is_transformed=self.transform is not None)
            for request, plan in zip(requests, plans, strict=True)
        ]
        for _, reads in allocated:
            for read in reads:
                read.run()
        return [
            self._finish(request, plan, pixels, is_seeded=is_seeded)
            for request, plan, (pixels, _) in zip(requests, plans, allocated, strict=True)
        ]

    def _row(self, number: int) -> Video:
        """A sweep opens a row once for all of its windows, unless a sample gets values that it may change."""
        if self.window_index is None or self.fields:
            table = self.rows.row_table
            opened = prefetch.opened_rows.pop((id(table), number), None)
            return video_at(table, number) if opened is None else opened
        return self.window_index.video(number)

    def _finish(
        self, request: _Request, plan: SamplePlan, pixels: list[Pixels], *, is_seeded: bool
    ) -> dict[str, Any]:
        (index, seeds, context), row = request, plan.row
        sample: dict[str, Any] = {"label": self.relabelled(row.label), "index": index, "key": row.key}
        placed = {
            field.name: place(plan, field, self.defaults)
            for field in self.fields
            if isinstance(field, Coordinates)
        }
        if self._frames != 0 and self._is_sound_alone(row):
            # Empty pixels, so that a batch which also has videos is refused, and does not lose them.
            sample |= {entry.name: torch.empty(0, dtype=torch.uint8) for entry in self._entries}
        elif self._frames != 0:
            following = [one for one in placed.values() if one]
            clips = self._transforms.run(
                plan, pixels, self.transform, self.layout, following, is_seeded=is_seeded
            )
            sample |= reports.entries_of(plan, clips)
        if self.audio:
            sample["audio"] = torch.from_numpy(self.audio.read_views(row, _frames_of_sound(plan)))
            sample["has_audio"] = row.has_audio
        for name in names_of(self.fields):
            if name in sample and not _may_repeat(row, name):
                raise InputError(
                    f"fields= names {name!r}, which samples have already. Leave it out, or rename it."
                )
            if name in placed:
                sample[name] = found.value() if (found := placed[name]) else None
            else:
                sample[name] = read_field(plan, name, self.defaults, context)
            if self._classes and holds_classes(row, name):
                labels = self.relabelled(sample[name])
                sample[name] = Ragged(labels) if isinstance(labels, list) else labels
        if self.sample_transform is None:
            return sample
        seeds = seeds.branch("sample")
        if is_seeded:
            generators.reseed(seeds.global_seed)
        finished: dict[str, Any] = self._transforms.run_on_sample(self.sample_transform, sample, seeds)
        return finished

    def _is_sound_alone(self, row: Video) -> bool:
        return bool(self.audio and row.key and not row.num_frames and not self._entries[0].is_column)

    # From here on, all is for the rest of lmdbvid.

    @property
    def reads_together(self) -> bool:
        """The user's code may draw from the global generators, so it runs in the order of the samples."""
        return not (self.is_subclassed or self.runs_user_code or self.remote_folder)

    def read_together(
        self, indices: Sequence[int], contexts: Sequence[SampleContext]
    ) -> list[dict[str, Any]]:
        requests = [
            self._request(index, self._begin_read(index, context)[1], context)
            for index, context in zip(indices, contexts, strict=True)
        ]
        with contextlib.suppress(Exception):  # one by one, it shows whose fault it is
            return self._read_samples(requests, is_seeded=False)
        samples = []
        for request in requests:
            again = request._replace(seeds=request.seeds.afresh())
            with naming_sample(request.number):
                samples.append(self._read_or_resample(again, is_seeded=False))
        return samples

    def foresee(self, index: int, seeds: SampleSeeds | None, row: Video | None = None) -> SamplePlan:
        """As much of the plan as can be made early: without crops, and without any code of the user's."""
        number, window_start = self._locate(index)
        row = row or self.rows[number]
        return SamplePlan(
            row, self._entries, self._frames_for(row), window_start, seeds, runs_user_code=False
        )

    def _frames_for(self, row: Video) -> Picker | Windows | None:
        return None if isinstance(self._frames, int) or self._is_sound_alone(row) else self._frames

    def prefetch_sample(self, index: int, seeds: SampleSeeds | None) -> Video:
        index = checks.position(index, len(self), "The dataset")
        plan = self.foresee(index, seeds)
        found = list(plan.ranges())
        if self.audio and plan.row.key:
            frames = _frames_of_sound(plan, by_crop=False)
            found.append((plan.row, sound_ranges(self.audio, plan.row, frames)))
        by_item: dict[int, list[ByteRange]] = defaultdict(list)  # so that one request serves all its streams
        for video, ranges in found:
            by_item[video.item.number] += ranges
        for number, item in {video.item.number: video.item for video, _ in found}.items():
            if not plan.is_guess:
                item.blob.hold(sorted(by_item[number]))
            elif item.blob.size <= _WHOLE_ITEM_BYTES:
                item.blob.hold([(0, item.blob.size)])
        if not plan.is_guess and any(shot.is_in_tiles for shot in plan.shots):
            croppers = [self._crop, *(entry.crop for entry in self._entries)]
            if all(cropper is None or (seeds and is_ours(cropper)) for cropper in croppers):
                plan.choose_crops(self._crop)
                plan.fetch_tiles()
        held_marks = [f"{shot.entry.source}_is_held" for shot in plan.shots if raw_of(shot.video)]
        for name in [*names_of(self.fields), *(name for name in held_marks if name in plan.row.arrays)]:
            prefetch_field(plan, name)
        prefetch.opened_rows[id(self.rows.row_table), self._locate(index)[0]] = plan.row
        return plan.row

    @property
    def identity(self) -> Hashable:
        return super().identity, repr(self._frames), repr(self._crop)

    @property
    def runs_user_code(self) -> bool:
        if self.transform or self.sample_transform or not (is_ours(self._frames) and is_ours(self._crop)):
            return True
        return self._views_run_user_code

    def row_pages(self) -> Iterator[NDArray[np.void]]:
        if self.window_index is not None:
            raise InputError("This sampler works on rows, and cannot be used with frames=Windows(...).")
        table = self.rows.row_table
        return walk_pages(lambda row: table.with_true_widths(table.page_from(row), row), len(table))

    def pictures(self) -> list[str]:
        """The entries of a sample that are RGB, going by the first readable row."""
        for number in range(min(len(self.rows), _MAX_TRIES)):
            with contextlib.suppress(DamagedPackError, MediaError, UnknownKeyError):
                row = self.rows[number]
                return [
                    entry.name
                    for entry in self._entries
                    if entry.is_column or not raw_of(row.stream(entry.source) if entry.source else row)
                ]
        return [entry.name for entry in self._entries]

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} of {self.store.path}: {len(self):,} samples, {self.frames}, {self.crop}>"
        )


def is_ours(choice: object) -> bool:
    """Whether a picker or a crop runs none of the user's code that may draw random numbers."""
    if isinstance(choice, Windows) and choice.pick:
        return False
    return choice is None or type(choice) is int or type(choice).__module__.startswith("lmdbvid.")


def _frames_of_sound(plan: SamplePlan, *, by_crop: bool = True) -> NDArray[np.int64] | None:
    """By view. Without any, a sample has the sound of its whole row."""
    main = plan.main
    if main is None:
        return None
    num_crops = reports.crops_in_reports(main) if by_crop else 1
    return reports.by_view(main.moments.clips_of(None, plan.row), num_crops, np.int64)


def _may_repeat(row: Video, name: str) -> bool:
    """Whether a field says what the sample's entry of that name says."""
    if name.endswith("_is_held"):
        return name in row.arrays
    return name in ("key", "label") and is_built_in(row, name)
