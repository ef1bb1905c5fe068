"""The order of an epoch, in constant memory."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sized
from typing import Any, Generic, TypeVar

import numpy as np
import torch.distributed
from numpy.typing import NDArray
from torch.utils.data import Sampler

from .. import checks
from ..errors import InputError
from .permutation import permute
from .seeding import Draw

_BLOCK = 1024  # positions that are computed at once

T = TypeVar("T")


class Schedule(Sampler[T], Generic[T]):
    """An epoch as one sequence for all ranks, of which each takes every `world_size`-th step.

    What is at a position depends on the seed and the epoch alone. So a single number says how far all
    ranks have come, and holds for any other number of ranks.
    """

    batches = False  # whether a step is a whole batch, rather than a sample

    def __init__(
        self,
        size: int,
        *,
        shuffle: bool,
        seed: int,
        even: bool | None,
        rank: int | None,
        world_size: int | None,
    ) -> None:
        self.size, self.shuffle, self.seed = size, shuffle, checks.whole("seed", seed, 0)
        self.even = shuffle if even is None else even
        if (rank is None) != (world_size is None):
            raise InputError("Pass both rank and world_size, or neither.")
        if rank is not None and checks.whole("rank", rank, 0) >= checks.whole("world_size", world_size):
            raise InputError(f"rank must be below world_size, not {rank} of {world_size}.")
        self._ranks = None if rank is None or world_size is None else (rank, world_size)
        self.epoch = 0
        self.start = 0  # where the next iteration begins
        self._began = self._yielded = 0

    @property
    def ranks(self) -> tuple[int, int]:
        """(rank, world size). Looked up late, since a sampler is often made before the process group."""
        if self._ranks:
            return self._ranks
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
            return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        return 0, 1

    def _at(self, epoch: int, positions: NDArray[np.int64]) -> Iterator[T]:
        raise NotImplementedError

    def positions(self, start: int) -> range:
        """This rank's positions from `start` on. Those past the end wrap around, to make ranks even."""
        rank, world_size = self.ranks
        return range(
            start + rank, self.size + (-(self.size - start) % world_size if self.even else 0), world_size
        )

    def steps(self, epoch: int, start: int) -> Iterator[T]:
        """This rank's share of an epoch from position `start` on. Changes nothing."""
        mine = self.positions(start)
        for first in range(0, len(mine), _BLOCK):
            block = mine[first : first + _BLOCK]
            yield from self._at(epoch, np.arange(block.start, block.stop, block.step) % self.size)

    def __len__(self) -> int:
        """The steps of a whole epoch on this rank, also after resuming in the middle of one."""
        return len(self.positions(0))

    def __iter__(self) -> Iterator[T]:
        self._began, self._yielded = self.start, 0
        return self._iterate()

    def _iterate(self) -> Iterator[T]:
        # Only now: DataLoaders make iterators that they never use.
        self._began, self.start = self.start, 0
        for step in self.steps(self.epoch, self._began):
            self._yielded += 1
            yield step

    def set_epoch(self, epoch: int) -> None:
        """Choose the next iteration's order, frames and crops. A loaded position in this epoch stays."""
        if checks.whole("epoch", epoch, 0) != self.epoch:
            self.epoch, self.start = int(epoch), 0
        self._began, self._yielded = self.start, 0

    def state_at(self, epoch: int, start: int, steps: int) -> dict[str, int]:
        position = min(start + steps * self.ranks[1], self.size)
        return {"epoch": epoch, "position": position, "seed": self.seed, "size": self.size}

    def state_dict(self, *, consumed: int | None = None) -> dict[str, int]:
        """Where the epoch stands: the same on every rank.

        A stock DataLoader with workers draws ahead of the training loop. There, pass how many steps of this
        iteration the loop has `consumed`. ClipLoader and StatefulDataLoader do that by themselves.
        """
        return self.state_at(self.epoch, self._began, self._yielded if consumed is None else consumed)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration the rest of the saved epoch, on any number of ranks."""
        moved_on = self.epoch
        self.restore(state)
        # StatefulDataLoader loads a state only as an iteration begins, after the loop's `set_epoch`.
        if self.start == self.size and moved_on == self.epoch + 1:
            self.set_epoch(moved_on)

    def restore(self, state: Mapping[str, Any]) -> None:
        if not {"epoch", "position", "seed", "size"} <= state.keys():
            raise InputError(
                f"This is not the state of an lmdbvid sampler or loader: it has {sorted(state)}."
            )
        if state["size"] != self.size and 0 < state["position"] < state["size"]:
            raise InputError(
                f"The state is from the middle of an epoch of {state['size']:,}, and this one has "
                f"{self.size:,}. Use the same data, or go on with set_epoch({state['epoch'] + 1})."
            )
        self.epoch, self.seed = int(state["epoch"]), int(state["seed"])
        self.start = self.size if state["position"] >= state["size"] else int(state["position"])
        self._began, self._yielded = self.start, 0


class EpochSampler(Schedule[int]):
    """This rank's indices of an epoch. Call `set_epoch` before each, as with DistributedSampler.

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
        super().__init__(size, shuffle=shuffle, seed=seed, even=even, rank=rank, world_size=world_size)

    def _at(self, epoch: int, positions: NDArray[np.int64]) -> Iterator[int]:
        words = (self.seed, epoch)
        indices = permute(positions, self.size, words) if self.shuffle else positions
        return (Draw(index, words) for index in indices.tolist())
