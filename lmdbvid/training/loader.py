"""A data loader whose memory does not grow with its workers."""

from __future__ import annotations

import multiprocessing
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sized
from typing import Any, Literal, cast

import torch
from torch.utils.data import Dataset, default_collate

from .. import checks
from ..compat import batched, cores
from ..errors import InputError
from .crew import Collate, Order
from .delivery import Channels, Normalizer, Uploader, resolve
from .helpers import Helper, LocalHelper, ProcessHelper, Released, in_worker
from .nvdec import Nvdec
from .pipeline import Pipeline
from .sampler import EpochSampler, Schedule
from .seeding import Draw, forget

THREADS_PER_PROCESS = 4  # docs/memory.md derives this from the share of a sample's time that holds the GIL

_Cursor = tuple[int, int, int]  # epoch, the position that it began at, steps since


class ClipLoader:
    """Batches of a dataset, in place of a DataLoader. Each iteration is a new epoch.

    Threads in a helper process decode into a few shared, recycled batches. A batch that you keep is never
    overwritten. The same seed gives the same batches with any number of workers. Under DDP each rank gets
    its own share, as with `EpochSampler`.

    Args:
        dataset: Any map-style dataset whose `__getitem__` is thread-safe.
        workers: Decoding threads in all. The default is one per core, up to 8.
        prefetch: Batches that are prepared ahead, in all. The default is 2, or enough to employ the workers.
        processes: Helper processes to spread the workers over; by default one for every few. More serve
            transforms that are heavy in Python, and 0 keeps the workers in this process.
        sampler: An lmdbvid sampler, instead of `shuffle` and `seed`.
        device: Where batches arrive. They cross to "cuda" as uint8, on a side stream.
        dtype, mean, std: Turn the pixels into `(pixels / 255 - mean) / std`, on the device.
        decoder: "cuda" decodes on the GPU, with a decoder per worker, in this process. Experimental.
        multiprocessing_context: How helpers start, as for a DataLoader.
    """

    def __init__(
        self,
        dataset: Dataset[Any],
        batch_size: int = 1,
        *,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        workers: int | None = None,
        prefetch: int | None = None,
        processes: int | None = None,
        collate_fn: Collate | None = None,
        sampler: Schedule[Any] | None = None,
        device: str | int | torch.device | None = None,
        dtype: torch.dtype | None = None,
        mean: Channels = None,
        std: Channels = None,
        decoder: Literal["cpu", "cuda"] = "cpu",
        multiprocessing_context: str | multiprocessing.context.BaseContext | None = None,
    ) -> None:
        if sampler is not None and not isinstance(sampler, Schedule):
            raise InputError(
                f"ClipLoader takes lmdbvid's samplers, not {type(sampler).__name__}; use a DataLoader."
            )
        if sampler is not None and (shuffle or seed):
            raise InputError("Give shuffle and seed to the sampler, not to ClipLoader as well.")
        if sampler is not None and sampler.batches and (batch_size != 1 or drop_last):
            raise InputError(
                "This sampler makes whole batches, so ClipLoader takes no batch_size or drop_last."
            )
        self.device, self._nvdec = _devices(
            device, checks.choice("decoder", decoder, ("cpu", "cuda")), processes
        )
        processes = 0 if self._nvdec else processes
        self._finishers: list[Callable[[Any], Any]] = (
            [Uploader(self.device)] if self.device.type == "cuda" else []
        )
        if any(option is not None for option in (dtype, mean, std)):
            self._finishers.append(Normalizer(dataset, dtype, mean, std))
        self.dataset, self.drop_last = dataset, drop_last
        self.batch_size = checks.whole("batch_size", batch_size)
        self.sampler = (
            EpochSampler(cast(Sized, dataset), shuffle=shuffle, seed=seed) if sampler is None else sampler
        )
        self.collate_fn = collate_fn or default_collate
        self.workers = min(8, cores()) if workers is None else checks.whole("workers", workers)
        default = max(1, self.workers // THREADS_PER_PROCESS)
        self.processes = (
            default if processes is None else min(checks.whole("processes", processes, 0), self.workers)
        )
        default = max(2, self.processes, 1 if self.sampler.batches else -(-self.workers // self.batch_size))
        self.prefetch = default if prefetch is None else checks.whole("prefetch", prefetch)
        self._context = multiprocessing_context
        self._pipeline: Pipeline | None = None
        self._plan: Iterator[tuple[_Cursor, int, Order]] = iter(())
        self._ahead: deque[tuple[_Cursor, int, int]] = deque()  # each open order's start, steps, samples
        self._cursor: _Cursor | None = None  # of the iteration that has begun
        self._iteration: object = None
        self._stats = {"batches": 0, "samples": 0, "wait_seconds": 0.0, "total_seconds": 0.0}

    def __len__(self) -> int:
        """The batches of a whole epoch on this rank."""
        return self._batches(0)

    def _batches(self, start: int) -> int:
        steps = len(self.sampler.positions(start))
        return steps // self.batch_size if self.drop_last else -(-steps // self.batch_size)

    @property
    def epoch(self) -> int:
        """The epoch in progress, or else the next."""
        return self.sampler.epoch

    def set_epoch(self, epoch: int) -> None:
        """Optional: epochs count up by themselves."""
        self.sampler.set_epoch(epoch)
        self._cursor = self._iteration = None

    def state_dict(self) -> dict[str, int]:
        """The position after the last batch that the loop received: the same on every rank."""
        return self.sampler.state_at(*(self._cursor or (self.sampler.epoch, self.sampler.start, 0)))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration the rest of the saved epoch, on any number of ranks and workers."""
        self.sampler.restore(state)
        self._cursor = self._iteration = None
        self._discard()

    def stats(self) -> dict[str, float]:
        """Totals so far. The loop spent `wait_seconds` of its `total_seconds` waiting for data.

        With decoder="cuda", `gpu_decoded` and `cpu_decoded` count the clips that went each way.
        """
        return {
            **(self._nvdec.counts if self._nvdec else {}),
            **self._stats,
            "wait_fraction": self._stats["wait_seconds"] / (self._stats["total_seconds"] or 1),
        }

    def __iter__(self) -> Iterator[Any]:
        sampler = self.sampler
        if self._cursor and self._cursor[0] == sampler.epoch:  # the last iteration was left early
            sampler.set_epoch(sampler.epoch + 1)
        epoch, start = sampler.epoch, sampler.start
        self._cursor, self._iteration = (epoch, start, 0), (iteration := object())
        clock = time.perf_counter()
        for _ in range(self._batches(start)):
            asked = time.perf_counter()
            batch = [self._next()]
            now = time.perf_counter()
            self._stats["wait_seconds"] += now - asked
            self._stats["total_seconds"] += now - clock
            clock = now
            yield batch.pop()  # not through a name, which would hold it until the next
            if self._iteration is not iteration:
                raise InputError("This iterator is stale: the ClipLoader has since been restarted or moved.")
        self.set_epoch(epoch + 1)

    def _next(self) -> Any:
        assert self._cursor
        try:
            if not self._ahead or self._ahead[0][0] != self._cursor:
                self._discard()
                self._plan = _plan(self.sampler, self.batch_size, self.drop_last, self._cursor)
            pipeline = self._pipeline or self._start()
            self._top_up(pipeline)
            _, batch, error = pipeline.take()
            (epoch, start, done), steps, samples = self._ahead.popleft()
            self._top_up(pipeline)
        except BaseException:
            self.close()  # a death or a Ctrl-C may have cut a message in two
            raise
        if error:
            raise error
        for finish in self._finishers:
            batch = finish(batch)
        self._cursor = (epoch, start, done + steps)
        self._stats["batches"] += 1
        self._stats["samples"] += samples
        return batch

    def _top_up(self, pipeline: Pipeline) -> None:
        while len(self._ahead) < self.prefetch and (planned := next(self._plan, None)):
            self._ahead.append((*planned[:2], len(planned[2])))
            pipeline.order(planned[2])

    def _discard(self) -> None:
        self._ahead.clear()
        if self._pipeline:
            self._pipeline.discard()

    def _start(self) -> Pipeline:
        def start(released: Released) -> list[Helper]:
            if not self.processes:
                return [LocalHelper(self.dataset, self.collate_fn, self.workers, released, self._nvdec)]
            context = self._context
            if not isinstance(context, multiprocessing.context.BaseContext):
                context = multiprocessing.get_context(context)
            seed = hash((torch.initial_seed(), self.sampler.seed, self.epoch, *self.sampler.ranks)) % 2**62
            shares = [len(range(n, self.workers, self.processes)) for n in range(self.processes)]
            return [
                ProcessHelper(self.dataset, self.collate_fn, threads, released, context, seed + n)
                for n, threads in enumerate(shares)
            ]

        self._pipeline = Pipeline(start, self.prefetch)
        weakref.finalize(self, self._pipeline.abandon)
        return self._pipeline

    def close(self) -> None:
        """End the workers now, rather than with the loader. Iterating again starts new ones."""
        if self._pipeline:
            self._pipeline.stop()
        self._pipeline = None
        self._ahead.clear()

    def __enter__(self) -> ClipLoader:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _devices(
    device: str | int | torch.device | None, decoder: str, processes: int | None
) -> tuple[torch.device, Nvdec | None]:
    if in_worker() and (decoder == "cuda" or device not in (None, "cpu", torch.device("cpu"))):
        raise InputError(
            "The GPU cannot be used inside a loader's worker: each would make its own CUDA context. Use "
            "ClipLoader(device='cuda') in the training process, in place of the outer loader."
        )
    if decoder == "cpu":
        return resolve(device), None
    if processes:
        raise InputError(
            "decoder='cuda' works in the training process, on its CUDA context. Leave out processes=."
        )
    device = resolve("cuda" if device is None else device)
    if device.type != "cuda":
        raise InputError("decoder='cuda' leaves batches on the GPU. Leave out device='cpu', or decoder=.")
    nvdec = Nvdec(device)
    nvdec.check()
    return device, nvdec


def _plan(
    sampler: Schedule[Any], batch_size: int, drop_last: bool, cursor: _Cursor
) -> Iterator[tuple[_Cursor, int, Order]]:
    """The batches from `cursor` on, through all later epochs, so that nothing stalls between them."""
    epoch, start, done = cursor
    while True:
        for steps in batched(sampler.steps(epoch, start + done * sampler.ranks[1]), batch_size):
            if len(steps) == batch_size or not drop_last:
                draws: list[Draw] = steps[0] if sampler.batches else steps
                forget()
                yield (epoch, start, done), len(steps), [(int(draw), draw.salt.words) for draw in draws]
                done += len(steps)
        if not (start or done):
            return
        epoch, start, done = epoch + 1, 0, 0
