"""Any sampler or batch sampler, as ClipLoader takes it."""

from __future__ import annotations

import itertools
import operator
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import xxhash

from lmdbvid.errors import InputError
from lmdbvid.training.dataset.seeds import Draw

from .identity import JSON_BITS
from .sampler import Cursor, ResumableSampler


class _Pass:
    """One iteration of the user's sampler. It keeps the steps that were taken from it ahead of the loop.

    Iterating again might give others, and the loader may have to make their batches again.
    """

    def __init__(self, steps: Iterable[Any]) -> None:
        self._steps = iter(steps)
        self.first = 0  # the position of the oldest step that is kept
        self._kept: deque[Any] = deque()
        self._digest = 0  # of the steps before that

    def count(self, position: int, most: int) -> int:
        """Of the steps from this position on."""
        lacking = position + most - self.first - len(self._kept)
        self._kept.extend(itertools.islice(self._steps, max(0, lacking)))
        return max(0, min(most, self.first + len(self._kept) - position))

    def step_at(self, position: int) -> Any:
        return self._kept[position - self.first]

    def digest_before(self, position: int) -> int:
        """It lets go of the steps before this position."""
        while self.first < position and self.count(self.first, 1):
            step = repr(self._kept.popleft()).encode()
            self._digest = xxhash.xxh3_64_intdigest(step, self._digest) >> 64 - JSON_BITS
            self.first += 1
        return self._digest


class ForeignSampler(ResumableSampler[Any]):
    """Gives each of the user's indices seeds, by its place in the epoch. Positions count on this rank alone.

    A run resumes by going through the sampler again up to the saved position. A digest shows whether it gave
    the same indices as before.
    """

    knows_later_epochs = False  # the loop may change the sampler between them

    def __init__(self, sampler: Any, dataset: object, *, yields_batches: bool, seed: int) -> None:
        if not isinstance(sampler, Iterable):
            raise InputError(f"A sampler must give indices when it is iterated, unlike {sampler!r:.80}.")
        # torch's BatchSampler leaves epochs to the sampler within it.
        self._with_epoch: Any = (
            sampler if hasattr(sampler, "set_epoch") else getattr(sampler, "sampler", None)
        )
        shuffle = getattr(self._with_epoch, "shuffle", False) is True
        super().__init__(0, dataset, shuffle=shuffle, seed=seed, even=False, rank=None, world_size=None)
        self._sampler: Any = sampler
        self.yields_batches = yields_batches
        self._epoch_of_sampler = 0  # as we last left it
        self._passes: dict[int, _Pass] = {}  # by epoch: this one's, and the next one's after a `peek`
        self._loaded: Mapping[str, Any] = {}

    def __len__(self) -> int:
        return len(self._sampler)

    def follow_user(self) -> None:
        epoch = getattr(self._with_epoch, "epoch", self._epoch_of_sampler)
        if epoch != self._epoch_of_sampler:
            self._epoch_of_sampler = epoch
            self.set_epoch(epoch)

    def position_of(self, cursor: Cursor) -> int:
        return cursor.start + cursor.steps_done

    def _pass_at(self, cursor: Cursor) -> _Pass:
        found = self._passes.get(cursor.epoch)
        if found and cursor.start <= found.first <= self.position_of(cursor):
            return found
        if hasattr(self._with_epoch, "set_epoch"):
            self._with_epoch.set_epoch(cursor.epoch)
        self._epoch_of_sampler = getattr(self._with_epoch, "epoch", 0)
        if cursor.start and self._loaded["is_complete"]:
            found = _Pass(itertools.repeat(None, cursor.start))
        elif self.yields_batches:
            found = _Pass([_plain(index) for index in batch] for batch in self._sampler)
        else:
            found = _Pass(map(_plain, self._sampler))
        digest = found.digest_before(cursor.start)
        if cursor.start and not self._loaded["is_complete"]:
            self._check_order(digest)
        self._passes = {epoch: kept for epoch, kept in self._passes.items() if epoch == self.epoch}
        self._passes[cursor.epoch] = found
        return found

    def _check_order(self, digest: int) -> None:
        state = self._loaded
        if state["rank"] == self.ranks.rank and state["order"] != digest:
            raise InputError(
                f"The sampler gives other indices for epoch {state['epoch']} than when the state was saved. "
                "To resume, its order must depend only on the number that its set_epoch gets, as that of "
                f"DistributedSampler does. Or go on with set_epoch({state['epoch'] + 1})."
            )

    def count_steps(self, cursor: Cursor, most: int) -> int:
        return self._pass_at(cursor).count(self.position_of(cursor), most)

    def steps(self, cursor: Cursor) -> Iterator[Any]:
        source, rank = self._pass_at(cursor), self.ranks.rank
        for position in itertools.count(self.position_of(cursor)):
            if not source.count(position, 1):
                return
            step = source.step_at(position)
            seeds = (self.seed, cursor.epoch, rank, position)
            if self.yields_batches:
                yield [Draw(index, (*seeds, row)) for row, index in enumerate(step)]
            else:
                yield Draw(step, seeds)

    def forget_before(self, cursor: Cursor) -> None:
        self._pass_at(cursor).digest_before(self.position_of(cursor))

    def state_at(self, cursor: Cursor) -> dict[str, int]:
        position, (rank, world_size) = self.position_of(cursor), self.ranks
        state = {
            "epoch": cursor.epoch,
            "position": position,
            "seed": self.seed,
            "rank": rank,
            "world_size": world_size,
        }
        state["order"] = self._pass_at(cursor).digest_before(position) if position else 0
        state["is_complete"] = int(position > 0 and not self.count_steps(cursor, 1))
        return state | self._rows.state()

    def restore(self, state: Mapping[str, Any]) -> None:
        if not {"epoch", "position", "seed"} <= state.keys() or (state["position"] and "order" not in state):
            raise InputError(
                f"This is not the state of a ClipLoader with such a sampler: it has {sorted(state)}."
            )
        if state["position"] and not state["is_complete"]:
            go_on = f"or go on with set_epoch({state['epoch'] + 1})."
            if state["world_size"] != self.ranks.world_size:
                raise InputError(
                    f"The state is from the middle of an epoch on {state['world_size']} ranks, and only "
                    f"lmdbvid's samplers resume on another number. Use as many, {go_on}"
                )
            if self._rows.differ(state):
                raise InputError(
                    f"The state is from the middle of an epoch of other rows. {self._rows.remedy(state)}, "
                    f"{go_on}"
                )
        self.follow_user()  # so that what the loop did to the sampler before does not overrule the state
        self.epoch, self.seed, self.start = int(state["epoch"]), int(state["seed"]), int(state["position"])
        self._loaded = dict(state)
        self.times_placed += 1


def _plain(index: Any) -> Any:
    """A dataset of the user's may take indices of any kind, such as pairs."""
    try:
        return int(operator.index(index))
    except TypeError:
        return index
