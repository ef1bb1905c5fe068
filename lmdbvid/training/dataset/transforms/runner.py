"""Applying transforms to the shots of one sample, so that what belongs together stays aligned."""

from __future__ import annotations

import contextlib
import copy
import sys
import time
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_map
from torch.utils.data import default_collate

from lmdbvid.errors import InputError
from lmdbvid.packs.video import raw_of
from lmdbvid.training import generators
from lmdbvid.training.batches.collate import ListedTensor, Ragged
from lmdbvid.training.dataset.coordinates import Placed
from lmdbvid.training.dataset.plan import Pixels, SamplePlan, Shot
from lmdbvid.training.dataset.seeds import SampleSeeds

from .kinds import ChannelsLastGuard, Kind, Transform, kind_of
from .trial import Subject, stay_aligned

LAYOUTS = {"TCHW": (0, 3, 1, 2), "CTHW": (3, 0, 1, 2), "THWC": (0, 1, 2, 3)}  # orders of (T, H, W, C)

_WIDER = {torch.uint16: torch.int32, torch.uint32: torch.int64}  # torch can hardly compute with the first two
_LEAST_TRIALS, _MOST_TRIALS, _TRIAL_SECONDS = 8, 64, 0.5
_MOST_REMEMBERED = 64
_WAYS_OUT = (
    "Move pixels with crop=, or in a sample_transform, which gets the whole sample at once. To change only "
    "a picture's colours, use streams={NAME: View(transform=...)}."
)


class _Task(NamedTuple):
    """One shot on its way through its transform."""

    shot: Shot
    pixels: torch.Tensor  # (views, T, H, W, C)
    transform: Transform | None
    kind: Kind
    is_raw: bool
    placed: list[Placed]

    @property
    def is_shared(self) -> bool:
        """Whether it has the dataset's transform, with the sample's own random numbers."""
        return self.shot.entry.transform is None and not self.shot.entry.is_column


class TransformRunner:
    """It remembers what it has found out about transforms, by their ids."""

    def __init__(self) -> None:
        self._kinds: dict[int, tuple[Transform, Kind]] = {}
        self._tried: set[Hashable] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return TransformRunner, ()  # a transform that has since been replaced need not pickle

    def run(
        self,
        plan: SamplePlan,
        pixels: Sequence[Pixels],
        shared: Transform | None,
        layout: str,
        placed: Sequence[Placed],
        *,
        is_seeded: bool,
    ) -> list[Any]:
        """Each shot's clip as the sample has it, with an axis of views only if there are several."""
        if shared is None and not any(entry.transform for entry in plan.entries):
            return [in_layout(views, layout) for views in pixels]
        tasks = []
        for shot, views in zip(plan.shots, pixels, strict=True):
            transform = shot.entry.transform or shared
            own_placed = [one for one in placed if one.shot is shot]
            is_raw = raw_of(shot.video) is not None
            kind = self._kind_of(transform)
            tasks.append(_Task(shot, torch.as_tensor(views), transform, kind, is_raw, own_placed))
        calls = _calls(tasks)
        self._check_alignment(tasks, calls, layout)
        results = {}
        for call in calls:
            first = call[0]
            seeds = plan.seeds if first.is_shared else first.shot.seeds.branch("transform")
            if is_seeded:
                generators.reseed(seeds.global_seed)
            rng = None
            if first.kind.takes_rng:  # a copy for each of several streams, so that all draw the same
                rng = seeds.rng if len(calls) == 1 else copy.deepcopy(seeds.rng)
            by_view = []
            for view in range(len(first.pixels)):
                try:
                    by_view.append(_call(call, [task.pixels[view] for task in call], layout, rng, view))
                except Exception as error:
                    error.add_note(f"The transform failed on {first.shot.video.key!r}.")
                    raise
            for number, task in enumerate(call):
                results[task.shot] = _join_views([outputs[number] for outputs in by_view])
        return [results[task.shot] if task.transform else in_layout(task.pixels, layout) for task in tasks]

    def run_on_sample(self, transform: Transform, sample: dict[str, Any], seeds: SampleSeeds) -> Any:
        """Entries that are batched as lists stay so, also if it replaces them."""
        listed = {
            name: type(value) for name, value in sample.items() if type(value) in (Ragged, ListedTensor)
        }
        key, kind = sample["key"], self._kind_of(transform)
        try:
            if kind.takes_two:
                result = transform(sample, seeds.rng)
            else:
                result = transform(sample, **({"rng": seeds.rng} if kind.takes_rng else {}))
        except Exception as error:
            error.add_note(f"The sample_transform failed on {key!r}.")
            raise
        if result is None:
            raise InputError(f"The sample_transform returned None for {key!r}. It must return the sample.")
        if not isinstance(result, dict):
            return result
        for name, was in listed.items():
            if was is Ragged and type(result.get(name)) is list:
                result[name] = Ragged(result[name])
            elif was is ListedTensor and type(result.get(name)) is torch.Tensor:
                result[name] = result[name].as_subclass(ListedTensor)
        return result

    def _kind_of(self, transform: Transform | None) -> Kind:
        """Reading a signature is slow."""
        if transform is None:
            return Kind()
        known = self._kinds.get(id(transform))
        if known is None:
            if len(self._kinds) == _MOST_REMEMBERED:
                self._kinds, self._tried = {}, set()
            known = self._kinds[id(transform)] = transform, kind_of(transform)  # which keeps its id in use
        return known[1]

    def _check_alignment(self, tasks: list[_Task], calls: list[list[_Task]], layout: str) -> None:
        for task in tasks:
            _refuse_what_is_left_behind(task)
        for one, other in _pairs(tasks, calls):
            sizes_differ = other is not None and one.pixels.shape[2:4] != other.pixels.shape[2:4]
            pair = (id(one.transform), other and (id(other.transform), other.is_raw), sizes_differ, layout)
            if pair not in self._tried:
                _try(one, other, layout)
                self._tried.add(pair)


def in_layout(pixels: Pixels, layout: str) -> torch.Tensor:
    """From (views, T, H, W, C). A single view has no axis of its own."""
    axes: tuple[int, ...] = LAYOUTS[layout]
    if len(pixels) == 1:
        pixels = pixels[0]
    else:
        axes = (0, *(axis + 1 for axis in axes))
    if isinstance(pixels, torch.Tensor):
        return pixels.permute(axes)
    return torch.from_numpy(pixels.transpose(axes))


def _guide_of(task: _Task, tasks: list[_Task]) -> _Task:
    """The first picture that shows the same part as this shot. That may be itself."""
    if not task.shot.entry.shares_crop:
        return task
    return next(one for one in tasks if one.shot.video is task.shot.framing.guide)


def _calls(tasks: list[_Task]) -> list[list[_Task]]:
    """torchvision gets masks with their picture: noise draws only for that, which moves later draws."""
    calls: dict[Shot, list[_Task]] = {}
    for task in sorted(tasks, key=lambda task: task.is_raw):
        if task.transform:
            guide = _guide_of(task, tasks)
            are_alike = task.is_shared and guide.is_shared and len(task.pixels) == len(guide.pixels)
            goes_along = task.is_raw and task.kind.is_v2 and not task.kind.takes_raw and are_alike
            calls.setdefault(guide.shot if goes_along else task.shot, []).append(task)
    return list(calls.values())


def _refuse_what_is_left_behind(task: _Task) -> None:
    """The dataset's transform is for all of a sample, so it must move all that follows a picture."""
    if task.transform is None or task.shot.entry.transform:
        return
    if task.is_raw and not (task.kind.is_v2 or task.kind.takes_raw):
        raise InputError(
            f"The raw stream {task.shot.entry.name!r} must move with its picture and keep its values. Only "
            f"torchvision.transforms.v2 can do that, or a transform with a parameter `raw=False`. {_WAYS_OUT}"
        )
    if task.placed and not task.kind.moves_boxes:
        raise InputError(
            f"{task.placed[0].field.name!r} must move with its picture. Only torchvision.transforms.v2 can "
            f"do that, without steps of your own. {_WAYS_OUT}"
        )


def _pairs(tasks: list[_Task], calls: list[list[_Task]]) -> Iterator[tuple[_Task, _Task | None]]:
    """Those that must stay aligned, and are not in one call. None stands for the first's coordinates."""
    going_along = {task.shot for call in calls for task in call[1:]}
    first_pictures: dict[Shot, _Task] = {}  # that have the dataset's transform, by their guide
    for task in tasks:
        guide = _guide_of(task, tasks)
        if task.transform and task.placed and not task.kind.moves_boxes:
            yield task, None
        if task.is_raw and guide is not task and task.shot not in going_along:
            # What its own transform makes of its values is its affair, but its picture must stay in place.
            follower = task if task.is_shared else task._replace(transform=None)
            if guide.transform or follower.transform:
                yield guide, follower
        elif not task.is_raw and task.transform and task.is_shared:
            first = first_pictures.setdefault(guide.shot, task)
            if first is not task:
                yield first, task


def _try(one: _Task, other: _Task | None, layout: str) -> None:
    first = _subject(one, layout)
    second = _subject(other, layout) if other else first._replace(transform=None, needs_its_size=True)
    deadline = time.monotonic() + _TRIAL_SECONDS
    with generators.seeded(0):
        for trial in range(_MOST_TRIALS):
            if not stay_aligned(first, second, trial, layout.index("C")):
                name = other.shot.entry.name if other else one.placed[0].field.name
                raise InputError(
                    f"{one.shot.video.key!r}: in a trial on test pictures, {one.shot.entry.name!r} and "
                    f"{name!r} were no longer aligned after the transform. It moves only one of them, or "
                    "counts in pixels where their sizes differ, or has a random generator of its own. "
                    f"{_WAYS_OUT}"
                )
            if trial >= _LEAST_TRIALS and time.monotonic() > deadline:
                return


def _subject(task: _Task, layout: str) -> Subject:
    def transformed(clip: torch.Tensor, trial: int) -> Any:
        seeds = SampleSeeds([trial]).branch("" if task.is_shared else task.shot.entry.name)
        generators.reseed(seeds.global_seed)
        try:
            return _call([task._replace(placed=[])], [clip], layout, seeds.rng, 0)[0]
        except Exception:  # if it is not for the test picture alone, the real call raises it too
            return None

    return Subject(task.pixels[0], task.is_raw, transformed if task.transform else None)


def _call(
    call: list[_Task], clips: list[torch.Tensor], layout: str, rng: np.random.Generator | None, view: int
) -> list[Any]:
    """One view of each task, given as (T, H, W, C).

    Raw values go in a dtype that torch can compute with, and come back in their own.
    """
    first = call[0]
    transform, kind = first.transform, first.kind
    assert transform
    options: dict[str, Any] = {"rng": rng} if kind.takes_rng else {}
    if kind.takes_raw:
        options["raw"] = first.is_raw
    given_layout = "TCHW" if kind.is_torchvisions else layout
    inputs = [clip.permute(LAYOUTS[given_layout]) for clip in clips]
    inputs = [
        x.to(_WIDER.get(x.dtype, x.dtype)) if task.is_raw else x for task, x in zip(call, inputs, strict=True)
    ]
    needs_guard = given_layout == "THWC" and "torchvision" in sys.modules
    with ChannelsLastGuard() if needs_guard else contextlib.nullcontext():
        if kind.is_v2 and not kind.takes_raw:
            outputs = _call_v2(transform, call, inputs, options, view)
        else:
            outputs = [transform(inputs[0], **options)]
    for number, (task, output) in enumerate(zip(call, outputs, strict=True)):
        if task.is_raw and isinstance(output, torch.Tensor) and output.dtype == inputs[number].dtype:
            outputs[number] = output.to(clips[number].dtype)
    if given_layout == layout:
        return outputs
    axes = [given_layout.index(axis) for axis in layout]
    return list(
        tree_map(lambda x: x.permute(axes) if isinstance(x, torch.Tensor) and x.ndim == 4 else x, outputs)
    )


def _call_v2(
    transform: Transform, call: list[_Task], inputs: list[torch.Tensor], options: dict[str, Any], view: int
) -> list[Any]:
    """torchvision moves a `Mask` and `BoundingBoxes` with their picture, and never changes their values."""
    tv_tensors = sys.modules["torchvision.tv_tensors"]
    given = [tv_tensors.Mask(x) if task.is_raw else x for task, x in zip(call, inputs, strict=True)]
    placed = [one for task in call if task.kind.moves_boxes for one in task.placed]
    if placed:  # it takes only one set of boxes
        corners = torch.from_numpy(np.concatenate([one.corners[view] for one in placed])).float()
        size = inputs[0].shape[-2:]
        given.append(tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=size, clamping_mode=None))
    outputs = list(transform(*given, **options)) if len(given) > 1 else [transform(*given, **options)]
    if placed:
        moved = outputs.pop()
        if len(moved) != len(corners):
            raise InputError(
                "The transform drops boxes, but not their labels. Do that in a sample_transform."
            )
        ends = np.cumsum([len(one.corners[view]) for one in placed])
        for one, piece in zip(placed, np.split(moved.numpy().astype(np.float64), ends[:-1]), strict=True):
            one.corners[view], one.shapes[view] = piece, tuple(moved.canvas_size)
    return [x.as_subclass(torch.Tensor) if isinstance(x, tv_tensors.Mask) else x for x in outputs]


def _join_views(views: list[Any]) -> Any:
    if len(views) == 1:
        return views[0]
    return torch.stack(views) if isinstance(views[0], torch.Tensor) else default_collate(views)
