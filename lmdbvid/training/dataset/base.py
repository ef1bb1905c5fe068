"""What our datasets share: their rows, their classes, and how they meet a loader."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Hashable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset

from lmdbvid import checks
from lmdbvid.compat import batched
from lmdbvid.errors import InputError
from lmdbvid.io.folder import Folder
from lmdbvid.media import core
from lmdbvid.packs.store import Store, training_rows
from lmdbvid.training.batches.batch import BatchRow
from lmdbvid.training.batches.collate import tie_all_to_batch
from lmdbvid.training.batches.stock_worker import StockBatch

from . import stock
from .context import SampleContext, current, fetch
from .prefetch import SamplePrefetcher
from .seeds import Draw, SampleSeeds

T = TypeVar("T")

MOST_TOGETHER = 32  # samples, each of which holds its item's record meanwhile


class PackDataset(Dataset[T]):
    """Of the members here, all but `store` and `classes` are for the rest of lmdbvid, and may change."""

    def __init__(
        self,
        path: str | os.PathLike[str] | Store,
        split: str | None,
        classes: Sequence[str] | None,
        seed: int,
    ) -> None:
        core.warn_if_not_built()  # here, and not in every worker
        self.store = path if isinstance(path, Store) else Store(path)
        self.rows = training_rows(self.store, split)
        self.seed = checks.whole("seed", seed, 0)
        self._classes = None if classes is None else checks.names("classes", classes)
        self._new_labels = None if self._classes is None else self._numbered_as(self._classes)

    def _numbered_as(self, classes: Sequence[str]) -> NDArray[np.int64]:
        """By each stored label. The last entry is for -1."""
        numbers = {name: number for number, name in enumerate(classes)}
        own = self.rows.classes
        if not own:
            raise InputError(f"{self.store.path} has no class names, which classes= needs. Leave it out.")
        if missing := [name for name in own if name and name not in numbers]:
            raise InputError(f"classes= lacks {missing!r:.200}, which {self.store.path} has. Add them.")
        return np.array([*(numbers[name] if name else -1 for name in own), -1], np.int64)

    @property
    def classes(self) -> list[str]:
        return self.rows.classes if self._classes is None else list(self._classes)

    def relabelled(self, labels: Any) -> Any:
        """Stored class numbers as those of `classes`: one, a list or an array."""
        if self._new_labels is None:
            return labels
        new = self._new_labels[np.asarray(labels, np.int64)]
        return new if isinstance(labels, np.ndarray) else new.tolist()

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def remote_folder(self) -> Folder | None:
        folder = self.rows.row_table.pack.folder
        return folder if folder.is_remote else None

    @property
    def identity(self) -> Hashable:
        """Equal for datasets that make the same choices for an index."""
        table = self.rows.row_table
        return table.pack.manifest["id"], table.name, len(table), self.seed

    @property
    def is_subclassed(self) -> bool:
        return not type(self).__getitem__.__module__.startswith("lmdbvid.")

    @property
    def runs_user_code(self) -> bool:
        """Whether the options hold a function that is not ours."""
        raise NotImplementedError

    def prefetch_sample(self, index: int, seeds: SampleSeeds | None) -> object:
        """Ask for the bytes that the sample will. Keep the result until it is read.

        `seeds` are None if they cannot be known yet.
        """
        raise NotImplementedError

    @property
    def reads_together(self) -> bool:
        """Whether `read_together` may be called."""
        return False

    def read_together(self, indices: Sequence[int], contexts: Sequence[SampleContext]) -> list[T]:
        """The same as `fetch` for each in turn, but faster. They are at most MOST_TOGETHER."""
        raise NotImplementedError

    def _begin_read(
        self, index: int, context: SampleContext | None
    ) -> tuple[SampleContext, SampleSeeds | None]:
        """The seeds are None unless the index comes from one of our samplers or loaders."""
        context = context or stock.context_of_lone(index, self)
        draw = index.loan.draw if isinstance(index, stock.SeededIndex) else context.draw
        if draw is None:
            return context, None
        read = (id(self), int(index))
        earlier_reads = context.reads.get(read, 0)
        context.reads[read] = earlier_reads + 1
        return context, SampleSeeds.of(draw, self.seed, index, earlier_reads)

    def _seeds_from_torch(self, index: int, generator: torch.Generator | None = None) -> SampleSeeds:
        drawn = int(torch.randint(1 << 62, (), generator=generator))
        return SampleSeeds([self.seed, int(index) % (1 << 64), drawn])

    def _read_batch(self, indices: Sequence[int]) -> list[T]:
        """For a stock DataLoader."""
        outer, batch, samples = current.get(), StockBatch(len(indices)), []
        given = [outer] * len(indices) if outer else stock.contexts_of_batch(indices, self)
        contexts = [
            SampleContext(context.draw, BatchRow(batch, row), None, context.reads)
            for row, context in enumerate(given)
        ]
        if self.reads_together:
            for some in zip(batched(indices, MOST_TOGETHER), batched(contexts, MOST_TOGETHER), strict=True):
                samples += self.read_together(*some)
            return tie_all_to_batch(samples, batch)
        with SamplePrefetcher() as prefetcher:
            if self.remote_folder:
                self._prefetch_batch(prefetcher, indices, [context.draw for context in contexts])
            for row, (index, context) in enumerate(zip(indices, contexts, strict=True)):
                prefetcher.wait_for(row)
                samples.append(fetch(self, index, context, through_user_code=self.is_subclassed))
                prefetcher.forget(row)
        return tie_all_to_batch(samples, batch)

    def _prefetch_batch(
        self, prefetcher: SamplePrefetcher, indices: Sequence[Any], draws: list[Draw | None]
    ) -> None:
        # The user's code may draw from torch, which moves the seeds of the samples after it.
        draws_alone = not (self.runs_user_code or self.is_subclassed)
        twin = torch.Generator().set_state(torch.get_rng_state())
        for row, (index, draw) in enumerate(zip(indices, draws, strict=True)):
            if not hasattr(index, "__index__"):  # a subclass may take indices of any kind
                continue
            seeds = None
            if draw:
                seeds = SampleSeeds.of(draw, self.seed, index)
            elif draws_alone:
                seeds = self._seeds_from_torch(index, twin)
            prefetcher.start(row, functools.partial(self.prefetch_sample, operator.index(index), seeds))
