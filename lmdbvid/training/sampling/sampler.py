"""The order of an epoch, in constant memory."""

from __future__ import annotations

import functools
import os
import sys
import types
from collections.abc import Iterator, Mapping, Sized
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch.distributed
from numpy.typing import NDArray
from torch.utils.data import DistributedSampler

from lmdbvid import checks
from lmdbvid.errors import InputError
from lmdbvid.training.dataset.seeds import Draw
from lmdbvid.training.dataset.stock import SeededIndex
from lmdbvid.training.dataset.wrappers import Parts

from .identity import RowsInState
from .permutation import permute

_BLOCK_POSITIONS = 1024  # how many are computed at once

_SHARDING_CODE = ("BatchSamplerShard.", "DataLoaderDispatcher.")  # Accelerate's

T = TypeVar("T")
Step = Draw | list[Draw]  # a sample, or a whole batch


class Ranks(NamedTuple):
    rank: int
    world_size: int


class Cursor(NamedTuple):
    """How far one iteration has come."""

    epoch: int
    start: int  # the position that it began at: 0, unless it was resumed
    steps_done: int  # on each rank


class ResumableSampler(DistributedSampler[T], Generic[T]):
    """An epoch as one sequence of `size` steps for all ranks, of which each takes every `world_size`-th.

    What is at a position depends on the seed and the epoch alone. So a single number says how far all
    ranks have come, and holds for any other number of ranks.

    It takes nothing from DistributedSampler but the type, which tells Lightning not to split it again.
    """

    yields_batches = False  # whether a step is a whole batch, rather than a sample
    knows_later_epochs = True

    def __init__(
        self,
        size: int,
        dataset: object,
        *,
        shuffle: bool,
        seed: int,
        even: bool | None,
        rank: int | None,
        world_size: int | None,
    ) -> None:
        self.size = size
        self.shuffle = shuffle
        self.seed = checks.whole("seed", seed, 0)
        self._parts = Parts(dataset)
        self._parts.refuse_clashing_classes()
        self._rows = RowsInState(self._parts)
        self.even = shuffle if even is None else even
        if (rank is None) != (world_size is None):
            raise InputError("Pass both rank and world_size, or neither.")
        if rank is not None and checks.whole("rank", rank, 0) >= checks.whole("world_size", world_size):
            raise InputError(f"rank must be below world_size, not {rank} of {world_size}.")
        self._given_ranks = None if rank is None or world_size is None else Ranks(rank, world_size)
        self.epoch = 0
        self.start = 0  # the position where the next iteration begins
        self.times_placed = 0  # by `set_epoch` or a loaded state, which a ClipLoader must not overrule
        self._rewind()

    def _rewind(self) -> None:
        self._iteration_start, self._steps_yielded = self.start, 0
        # Of the latest iteration. It counts once it begins: DataLoaders make some that they never use.
        self._has_begun = self._has_ended = self._is_only_a_look = False

    @property
    def ranks(self) -> Ranks:
        """Looked up late, since a sampler is often made before the process group."""
        if self._given_ranks:
            return self._given_ranks
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return Ranks(torch.distributed.get_rank(), torch.distributed.get_world_size())
        if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
            return Ranks(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
        return Ranks(0, 1)

    @property
    def next_cursor(self) -> Cursor:
        """Where the next iteration begins."""
        return Cursor(self.epoch, self.start, steps_done=0)

    def position_of(self, cursor: Cursor) -> int:
        """The first position that no rank has had: 10 after 2 steps on 3 ranks from position 4."""
        return cursor.start + cursor.steps_done * self.ranks.world_size

    def _steps_at(self, epoch: int, positions: NDArray[np.int64]) -> Iterator[Step]:
        raise NotImplementedError

    def positions(self, start: int) -> range:
        """This rank's positions from `start` on.

        Of 10, rank 1 of 3 has 1, 4 and 7. With `even` the epoch is padded to 12, and the rank also has
        position 10, which wraps around to 0.
        """
        rank, world_size = self.ranks
        padding = (start - self.size) % world_size if self.even else 0
        return range(start + rank, self.size + padding, world_size)

    def steps(self, cursor: Cursor) -> Iterator[Step]:
        """This rank's share of an epoch from here on. Changes nothing."""
        positions = self.positions(cursor.start)[cursor.steps_done :]
        for first in range(0, len(positions), _BLOCK_POSITIONS):
            block = positions[first : first + _BLOCK_POSITIONS]
            wrapped = np.arange(block.start, block.stop, block.step) % self.size
            yield from self._steps_at(cursor.epoch, wrapped)

    def count_steps(self, cursor: Cursor, most: int) -> int:
        """How many of those there are, up to `most`."""
        return min(most, len(self.positions(cursor.start)) - cursor.steps_done)

    def forget_before(self, cursor: Cursor) -> None:
        """A ClipLoader will not ask for the steps before this one again."""

    def follow_user(self) -> None:
        """A ClipLoader is about to begin an iteration, which the loop may have placed behind its back."""

    def __len__(self) -> int:
        """The steps of a whole epoch on this rank, also after resuming in the middle of one."""
        return len(self.positions(0))

    def __iter__(self) -> Iterator[T]:
        if self._has_ended or (self._has_begun and not self._is_only_a_look):
            if not self._has_ended:
                self.refuse_going_on_alone()
            self.set_epoch(self.epoch + 1)
        elif self._has_begun:
            self._rewind()
        return self._iterate()

    def _iterate(self) -> Iterator[Any]:
        _refuse_second_split(self.ranks)
        self._has_begun, times_placed = True, self.times_placed
        index_of = functools.partial(SeededIndex, origin=object())
        for step in self.steps(self.next_cursor):
            self._steps_yielded += 1
            yield list(map(index_of, step)) if isinstance(step, list) else index_of(step)
        if self.times_placed == times_placed:
            self.start, self._has_ended = 0, True

    def refuse_going_on_alone(self) -> None:
        """To the next epoch, after an iteration that was left early. Other ranks may not have done so."""
        if self.shuffle and self.ranks.world_size > 1:
            raise InputError(
                f"Epoch {self.epoch} was left early on this rank. Unless all ranks did the same, they would "
                "now repeat and miss samples. Call set_epoch(epoch) before each epoch. To look at a batch, "
                "use ClipLoader's peek()."
            )

    def set_epoch(self, epoch: int) -> None:
        """Choose the next iteration's order, frames and crops. A loaded position in this epoch stays."""
        if checks.whole("epoch", epoch, 0) != self.epoch:
            self.epoch, self.start = int(epoch), 0
        self.times_placed += 1
        self._rewind()

    def state_at(self, cursor: Cursor) -> dict[str, int]:
        position = min(self.position_of(cursor), self.size)
        state = {"epoch": cursor.epoch, "position": position, "seed": self.seed, "size": self.size}
        return state | self._rows.state()

    def state_dict(self, *, consumed: int | None = None) -> dict[str, int]:
        """Where the epoch stands: the same on every rank.

        A stock DataLoader with workers draws ahead of the training loop. There, pass how many steps of this
        iteration the loop has `consumed`. ClipLoader and StatefulDataLoader do that by themselves.
        """
        steps_done = self._steps_yielded if consumed is None else consumed
        return self.state_at(Cursor(self.epoch, self._iteration_start, steps_done))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration the rest of the saved epoch, on any number of ranks."""
        epoch_of_loop = self.epoch
        self.restore(state)
        # StatefulDataLoader loads a state only as an iteration begins, after the loop's `set_epoch`.
        if self.start == self.size and epoch_of_loop == self.epoch + 1:
            self.set_epoch(epoch_of_loop)
            self._is_only_a_look = True  # it then starts its workers, and at once starts them again

    def restore(self, state: Mapping[str, Any]) -> None:
        """Go to exactly the saved epoch and position."""
        if not {"epoch", "position", "seed", "size"} <= state.keys():
            raise InputError(
                f"This is not the state of an lmdbvid sampler or loader: it has {sorted(state)}."
            )
        if 0 < state["position"] < state["size"] and (state["size"] != self.size or self._rows.differ(state)):
            sizes = f"{state['size']:,}, and this one has {self.size:,}"
            what = "other rows" if state["size"] == self.size else sizes
            raise InputError(
                f"The state is from the middle of an epoch of {what}. "
                f"{self._rows.remedy(state)}, or go on with set_epoch({state['epoch'] + 1})."
            )
        self.epoch, self.seed = int(state["epoch"]), int(state["seed"])
        self.start = self.size if state["position"] >= state["size"] else int(state["position"])
        self.times_placed += 1
        self._rewind()


def _refuse_second_split(ranks: Ranks) -> None:
    """Accelerate deals out the batches of any DataLoader that it prepares. Only the call stack shows that."""
    frame: types.FrameType | None = sys._getframe()  # noqa: SLF001
    while frame and ranks.world_size > 1:
        if frame.f_code.co_qualname.startswith(_SHARDING_CODE):
            raise InputError(
                "This sampler gives one rank's share, and Accelerate would split that again, which loses the "
                "rest. Leave the loader out of prepare(), or give the sampler rank=0, world_size=1."
            )
        frame = frame.f_back


class EpochSampler(ResumableSampler[int]):
    """This rank's indices of an epoch. Each iteration is the next epoch, unless `set_epoch` chooses one.

    Under it, the order, frames and crops depend only on the seeds and the epoch.

    Args:
        dataset: Anything with a length, or the length.
        even: Give all ranks equally many indices, by repeating up to `world_size - 1` of them. The default
            is `shuffle`: so when training, while evaluation sees every sample exactly once.
        rank, world_size: By default those of torch.distributed, or of torchrun's environment.
    """

    def __init__(
        self,
        dataset: Sized | int,
        *,
        shuffle: bool = True,
        seed: int = 0,
        even: bool | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        size = len(dataset) if isinstance(dataset, Sized) else checks.whole("dataset", dataset, 0)
        super().__init__(
            size, dataset, shuffle=shuffle, seed=seed, even=even, rank=rank, world_size=world_size
        )

    def _steps_at(self, epoch: int, positions: NDArray[np.int64]) -> Iterator[Draw]:
        seeds = (self.seed, epoch)
        indices = permute(positions, self.size, seeds) if self.shuffle else positions
        return (self._parts.draw(index, seeds) for index in indices.tolist())
