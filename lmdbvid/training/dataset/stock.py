"""Contexts for the samples of a stock DataLoader, which calls no `fetch`.

A sampler's draws travel inside its indices. Most wrappers hand such an index on, but a `Subset` looks up a
plain int of its own. So plain ints borrow from the indices that their thread has made or unpickled, until
those are freed, or pickled for a worker.
"""

from __future__ import annotations

import operator
import os
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch.utils.data import get_worker_info

from lmdbvid.training import generators

from .context import SampleContext
from .seeds import Draw, seed_of

_MAX_LOANS = 1 << 14  # more indices than any batch has


@dataclass(eq=False)
class _Loan:
    """An index's draw, in an object that can be referred to weakly, as an int cannot."""

    draw: Draw
    was_pickled: bool = False
    borrowers: tuple[int, ...] = ()  # the ids of datasets


class _Batch(NamedTuple):
    indices: Sequence[int]
    contents: list[int]
    contexts: list[SampleContext]

    def is_of(self, indices: Sequence[int]) -> bool:
        """A batch sampler may fill one list again and again, so its contents must be the same objects too."""
        is_same_list = indices is self.indices and len(indices) == len(self.contents)
        return is_same_list and all(map(operator.is_, indices, self.contents))


class _Lender(threading.local):
    def __init__(self) -> None:
        self.latest: weakref.ref[_Loan] | None = None  # made or used
        self.expecting: deque[weakref.ref[_Loan]] = deque(maxlen=_MAX_LOANS)  # those with `inner_indices`
        self.origin: object = None  # of those. Someone may keep the indices of an earlier one
        # Nothing says where a sample or a batch begins, but that it is another than the last.
        self.sample: tuple[weakref.ref[_Loan], SampleContext] | None = None
        self.batch: _Batch | None = None


_lender = _Lender()


class SeededIndex(int):
    """An index that carries its draw, so that the epoch reaches even persistent workers."""

    loan: _Loan

    def __new__(cls, draw: Draw, origin: object = None) -> SeededIndex:
        """`origin` is the same object for the indices of one iteration, or of one message to a worker."""
        if origin is not _lender.origin:
            _lender.origin = origin
            _lender.expecting.clear()
        self = super().__new__(cls, draw.index)
        self.loan = _Loan(draw)
        _lender.latest = weakref.ref(self.loan)
        if draw.inner_indices:
            _lender.expecting.append(_lender.latest)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        self.loan.was_pickled = True
        return _unpickle, (int(self), tuple(self.loan.draw), _ONE_FOR_EACH_PICKLE)

    def _at(self, index: Any) -> Any:
        if type(index) is not int:
            return index
        moved = int.__new__(SeededIndex, index)
        moved.loan = self.loan
        return moved

    # What a ConcatDataset does to an index, and what wrappers do that repeat a dataset.
    def __sub__(self, other: Any) -> Any:
        return self._at(int(self) - other)

    def __mod__(self, other: Any) -> Any:
        return self._at(int(self) % other)

    def __floordiv__(self, other: Any) -> Any:
        return self._at(int(self) // other)


class _NewList:
    """Pickle stores an object once, so all indices that are sent together get the same new list for this."""

    def __reduce__(self) -> tuple[Any, ...]:
        return list, ()


_ONE_FOR_EACH_PICKLE = _NewList()


def _unpickle(index: int, fields: tuple[Any, ...], earlier: list[int]) -> Any:
    """In a worker, a batch's first index seeds all that the user's wrappers and collate_fn draw for it."""
    draw = Draw(*fields)
    if not earlier and get_worker_info():
        generators.reseed(seed_of([draw], "worker"))
    earlier.append(index)
    return SeededIndex(draw, earlier)._at(index)  # noqa: SLF001


def stop_lending() -> None:
    """Plain indices in this thread get fresh randomness again."""
    _lender.latest = None
    _lender.expecting.clear()


def _loan_for(index: int, dataset: object) -> _Loan | None:
    if isinstance(index, SeededIndex):
        loan: _Loan | None = index.loan
    else:
        _lender.batch = None  # or its indices would lend their draws after their loader has ended
        latest = _lender.latest() if _lender.latest else None
        loan = _expecting(index, dataset) or latest
        if loan is None or loan.was_pickled:
            return None
    assert loan
    _lender.latest = weakref.ref(loan)
    return loan


def _expecting(index: int, dataset: object) -> _Loan | None:
    """The first index that wrappers turn into this plain one, and that has not served this dataset yet."""
    expecting = _lender.expecting
    while expecting and expecting[0]() is None:
        expecting.popleft()
    for reference in expecting:
        loan = reference()
        if loan and index in loan.draw.inner_indices and id(dataset) not in loan.borrowers:
            loan.borrowers += (id(dataset),)
            return loan
    return None


def context_of_lone(index: int, dataset: object) -> SampleContext:
    """For a sample that is asked for by itself.

    Reads under one index count as one sample. So a wrapper gets two views by reading twice, and `dataset[0]`
    varies although someone keeps an index that it borrows from.
    """
    loan = _loan_for(index, dataset)
    if loan is None:
        return SampleContext(None)
    if _lender.sample is None or _lender.sample[0]() is not loan:
        _lender.sample = weakref.ref(loan), SampleContext(loan.draw)
    context = _lender.sample[1]
    if len(context.reads) >= _MAX_LOANS:  # the index is merely being kept, and the counts must not grow on
        stop_lending()
    return context


def contexts_of_batch(indices: Sequence[int], dataset: object) -> list[SampleContext]:
    """A `StackDataset` hands one list to each of its datasets, and their reads count together."""
    if _lender.batch and _lender.batch.is_of(indices):
        return _lender.batch.contexts
    loans = [_loan_for(index, dataset) for index in indices]
    contexts = [SampleContext(loan.draw if loan else None) for loan in loans]
    _lender.batch = _Batch(indices, list(indices), contexts)
    return contexts


os.register_at_fork(after_in_child=stop_lending)
