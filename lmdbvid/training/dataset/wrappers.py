"""Seeing through the datasets that wrap ours."""

from __future__ import annotations

import bisect
import itertools
import types
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import ConcatDataset, Subset

from lmdbvid.compat import cached_property
from lmdbvid.errors import InputError
from lmdbvid.packs.store import Videos

from .base import PackDataset
from .seeds import Draw

# A longer list or dict is data, and not a setting. These limits keep a search independent of the data's size.
_MAX_ITEMS = 256
_MAX_VALUES = 10_000

Run = range | NDArray[np.int64]  # places, in the order in which a dataset has them


class Parts:
    """The datasets within any nesting of Subsets and ConcatDatasets, and which of their samples it has.

    The parts' samples are numbered end to end, and such a number is a *place*. `Subset(ConcatDataset([a, b]),
    [1, 12])`, with 10 samples in a, has the places 1 and 12: sample 1 of a, and sample 2 of b.

    Any other wrapper is a part. It is taken to hand its index on to each dataset of its length that it holds.
    """

    def __init__(self, dataset: Any, _outer: Collection[int] = ()) -> None:
        self.dataset, self._outer = dataset, _outer
        self.is_plain = isinstance(dataset, PackDataset)
        self.datasets: list[Any] = []
        self._wrappers: list[Any] = []
        self._find_parts(dataset)

    def __reduce__(self) -> tuple[Any, ...]:
        return Parts, (self.dataset,)

    def _find_parts(self, dataset: Any) -> None:
        if inner := _wrapped(dataset):
            self._wrappers.append(dataset)
            for part in inner:
                self._find_parts(part)
        else:
            self.datasets.append(dataset)

    @cached_property
    def _starts(self) -> list[int]:
        """The first place of each part, and then the end."""
        return list(itertools.accumulate(map(len, self.datasets), initial=0))

    @cached_property
    def runs(self) -> list[Run]:
        """The dataset's places. Only a Subset needs memory for each."""
        spans = itertools.starmap(range, itertools.pairwise(self._starts))
        return _runs_of(self.dataset, spans) if self._wrappers else []

    @cached_property
    def _run_starts(self) -> list[int]:
        return list(itertools.accumulate(map(len, self.runs), initial=0))

    @cached_property
    def _held(self) -> list[list[Parts]]:
        """By part, the datasets among the attributes of a wrapper that is not known here."""
        kinds = (PackDataset, Subset, ConcatDataset)
        outer = {*self._outer, *map(id, self.datasets)}
        return [
            [Parts(value, outer) for value in values_within(part, kinds) if isinstance(value, kinds)]
            if not isinstance(part, PackDataset) and id(part) not in self._outer
            else []
            for part in self.datasets
        ]

    @cached_property
    def ours(self) -> list[PackDataset[Any]]:
        found = [part for part in self.datasets if isinstance(part, PackDataset)]
        found += [ours for held in self._held for parts in held for ours in parts.ours]
        return list({id(ours): ours for ours in found}.values())

    @cached_property
    def has_user_wrapper(self) -> bool:
        """Whether any code of the user's runs between `dataset[index]` and our datasets."""
        if any(type(wrapper) not in (Subset, ConcatDataset) for wrapper in self._wrappers):
            return True
        return any(not isinstance(part, PackDataset) or part.is_subclassed for part in self.datasets)

    def locate(self, index: int) -> tuple[int, int]:
        """The number of the part that `dataset[index]` asks, and for which index. It must be in range."""
        if not self._wrappers:
            return 0, index
        run = bisect.bisect_right(self._run_starts, index) - 1
        place = int(self.runs[run][index - self._run_starts[run]])
        part = bisect.bisect_right(self._starts, place) - 1
        return part, place - self._starts[part]

    def reads(self, index: Any) -> Iterator[tuple[PackDataset[Any], int]]:
        """Our datasets that `dataset[index]` is expected to read, and at which index."""
        if type(index) is not int or index < 0 or (self._wrappers and index >= self._run_starts[-1]):
            return
        part, inner = self.locate(index)
        dataset = self.datasets[part]
        if isinstance(dataset, PackDataset):
            yield dataset, inner
        for held in self._held[part]:
            if isinstance(dataset, Sized) and len(held.dataset) == len(dataset):
                yield from held.reads(inner)

    def values_by_index(self, values_of: Callable[[Any], NDArray[Any]]) -> NDArray[Any]:
        """`values_of` each part, arranged as the dataset arranges their samples."""
        if not self._wrappers:
            return values_of(self.dataset)
        values = np.concatenate([values_of(part) for part in self.datasets])
        return np.concatenate(
            [values[run.start : run.stop] if isinstance(run, range) else values[run] for run in self.runs]
        )

    def draw(self, index: int, seeds: tuple[int, ...]) -> Draw:
        if self.is_plain or not self.ours:
            return Draw(index, seeds)
        return Draw(index, seeds, self._is_repeat(index), tuple(inner for _, inner in self.reads(index)))

    def _is_repeat(self, index: int) -> bool:
        part, inner = self.locate(index)
        if self._must_repeat[part]:
            return True
        first_indices = (first_index_of(inner) for first_index_of in self._finders[part])
        return any(0 <= first < index for first in first_indices)

    @cached_property
    def _must_repeat(self) -> list[bool]:
        """By part, whether it is a wrapper with more samples than the datasets that it holds."""
        held_samples = (
            {ours.identity: len(ours) for parts in held for ours in parts.ours} for held in self._held
        )
        return [
            bool(held) and len(part) > sum(held.values())
            for part, held in zip(self.datasets, held_samples, strict=True)
        ]

    @cached_property
    def _finders(self) -> list[list[Callable[[int], int]]]:
        """By part: for each run with samples of that part or of one like it, the first index of a sample."""
        by_identity: dict[Hashable, list[Callable[[int], int]]] = defaultdict(list)
        identities = [part.identity if isinstance(part, PackDataset) else id(part) for part in self.datasets]
        for run, first_index in zip(self.runs, self._run_starts, strict=False):
            lookup = _FirstIndices(run, first_index)
            for part in lookup.parts(self._starts):
                by_identity[identities[part]].append(lookup.within(self._starts[part]))
        return [by_identity[identity] for identity in identities]

    def refuse_clashing_classes(self) -> None:
        """Parts are batched together, so one label must mean one class in all."""
        if len(self.datasets) < 2:
            return
        known: dict[int | str, tuple[int | str, PackDataset[Any]]] = {}
        for part in (part for part in self.datasets if isinstance(part, PackDataset)):
            for label, name in enumerate(part.classes):
                for key, value in ((label, name), (name, label)) if name else ():
                    earlier, other = known.setdefault(key, (value, part))
                    if earlier != value:
                        raise InputError(
                            f"{other.store.path} and {part.store.path} number their classes differently: "
                            f"{key!r} is {earlier!r} in one, and {value!r} in the other. Give each dataset "
                            "the same classes=, such as sorted({*one.classes, *other.classes})."
                        )


class _FirstIndices:
    """Where a run first has a place."""

    def __init__(self, run: Run, first_index: int) -> None:
        self._first_index = first_index
        self._places: Run = run
        self._offsets: Run = range(len(run))
        if not isinstance(run, range):
            self._places, self._offsets = np.unique(run, return_index=True)

    def parts(self, starts: list[int]) -> range:
        """Those from its lowest place to its highest."""
        if not len(self._places):
            return range(0)
        first, last = (bisect.bisect_right(starts, self._places[end]) - 1 for end in (0, -1))
        return range(first, last + 1)

    def within(self, part_start: int) -> Callable[[int], int]:
        """A function of a sample of that part, which gives -1 if the run lacks it."""

        def first_index_of(sample: int) -> int:
            at = bisect.bisect_left(self._places, part_start + sample)
            is_there = at < len(self._places) and self._places[at] == part_start + sample
            return self._first_index + int(self._offsets[at]) if is_there else -1

        return first_index_of


def _wrapped(dataset: Any) -> list[Any]:
    if isinstance(dataset, ConcatDataset):
        return dataset.datasets
    if isinstance(dataset, Subset) and isinstance(dataset.dataset, Sized):
        has_numbers = not len(dataset.indices) or hasattr(dataset.indices[0], "__index__")
        return [dataset.dataset] if has_numbers else []
    return []


def _runs_of(dataset: Any, spans: Iterator[range]) -> list[Run]:
    """`spans` has the places of each part in turn."""
    inner = _wrapped(dataset)
    if not inner:
        return [next(spans)]
    runs = [run for part in inner for run in _runs_of(part, spans)]
    if isinstance(dataset, ConcatDataset):
        return runs
    starts, chosen = np.cumsum([0, *map(len, runs)]), dataset.indices
    if len(runs) == 1 and isinstance(chosen, range) and chosen.step == 1:
        first, stop = chosen.start, chosen.stop
        if 0 <= first <= stop <= starts[-1]:
            return [runs[0][first:stop]]
    # An index out of range is the Subset's to refuse.
    places = np.array(chosen, np.int64) % max(starts[-1], 1)
    numbers = np.searchsorted(starts, places, "right") - 1
    places -= starts[numbers]
    for number, run in enumerate(runs):
        is_in_run = numbers == number
        offsets = places[is_in_run]
        places[is_in_run] = run.start + offsets if isinstance(run, range) else run[offsets]
    return [places]


def values_within(root: object, closed: tuple[type, ...]) -> list[object]:
    """What can be reached through the attributes of `root`, nearest first. `closed` are not looked into."""
    values: list[object] = []
    waiting, seen = deque([root]), {id(root)}
    while waiting and len(values) < _MAX_VALUES:
        for value in _members(waiting.popleft()):
            values.append(value)
            if id(value) not in seen and not isinstance(value, (*closed, Videos, type, types.ModuleType)):
                seen.add(id(value))
                waiting.append(value)
    return values


def _members(value: Any) -> Iterable[object]:
    if isinstance(value, list | tuple | dict):
        if len(value) > _MAX_ITEMS:
            return ()
        return list(value.values() if isinstance(value, dict) else value)
    return list(getattr(value, "__dict__", {}).values())
