"""A data loader whose workers are threads, and share a few batches of memory."""

from __future__ import annotations

import contextlib
import errno
import functools
import math
import multiprocessing
import signal
import threading
import time
import weakref
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NoReturn, cast

import torch
from torch.utils.data import Dataset, default_collate

from lmdbvid import checks
from lmdbvid.compat import cores
from lmdbvid.errors import InputError, LMDBVidError
from lmdbvid.training.batches.pool import OnRelease
from lmdbvid.training.dataset.dataset import LMDBVideoDataset
from lmdbvid.training.dataset.transforms.runner import TransformRunner
from lmdbvid.training.dataset.windows import WindowIndex
from lmdbvid.training.dataset.wrappers import Parts, values_within
from lmdbvid.training.gpu.delivery import Mover, Uploader, resolve
from lmdbvid.training.gpu.normalize import Channels, Normalizer
from lmdbvid.training.gpu.nvdec import Nvdec
from lmdbvid.training.sampling.foreign import ForeignSampler
from lmdbvid.training.sampling.sampler import Cursor, EpochSampler, ResumableSampler

from .pipeline import Pipeline
from .plan import PlannedBatch, plan_batches
from .process import ProcessProducer, in_worker_process
from .producer import Collate, Producer
from .remote import SAMPLES_AHEAD, TrafficMeter, remote_folders
from .threads import WorkerThreads

# A process gets 4 to 7 threads. A transcoded clip holds the GIL for about a sixth of its time, so that more
# would saturate it. Images and timesteps do so sooner, but each process costs memory: see docs/memory.md.
THREADS_PER_PROCESS = 4
THREADS_PER_PROCESS_FOR_URLS = 2  # with its two requests, a clip holds the GIL about three times as long

_CACHES = (TransformRunner, WindowIndex)  # whose insides change as samples are read
_SCALARS = (bool, int, float, str)

_BatchLoads = Generator[Callable[[], Any], None, None]  # for each batch of an epoch, a call that loads it


@dataclass
class _Iteration:
    cursor: Cursor  # before the next batch
    received: Cursor  # after the last batch that the loop got. It lags `cursor` just after an error.
    times_placed: int  # the sampler's, when the iteration began
    latest_arrival: float  # by time.perf_counter


class _Settings:
    """For noticing that a dataset was changed: helpers work on copies, and prefetch into the next epoch.

    It has the given `options`, and the attributes of each lmdbvid dataset in `parts`, as they are now.
    That includes the attributes of its crop, of its transform, of the steps of that transform, and so on.
    """

    def __init__(self, parts: Parts, *options: object) -> None:
        self._values = [parts.dataset, *options]
        for ours in parts.ours:
            self._values += [ours, *values_within(ours, _CACHES)]

    def same_as(self, other: _Settings) -> bool:
        if len(self._values) != len(other._values):
            return False
        return all(
            mine is theirs or (isinstance(mine, _SCALARS) and type(mine) is type(theirs) and mine == theirs)
            for mine, theirs in zip(self._values, other._values, strict=True)
        )


@dataclass(frozen=True)
class _BatchSamplerStandIn:
    """What frameworks read from a `batch_sampler`.

    It gives no indices: a DataLoader built on it would quietly lose the epoch, the workers and the device.
    """

    sampler: Any
    batch_size: int

    def __iter__(self) -> NoReturn:
        raise InputError(
            "A ClipLoader cannot be rebuilt as a DataLoader, as skip_first_batches does. Resume it with "
            "load_state_dict: docs/frameworks.md shows how, for Accelerate and Hugging Face's Trainer."
        )


class ClipLoader:
    """Batches of a dataset, in place of a DataLoader. Each iteration is a new epoch.

    Threads in a helper process decode into a few shared, recycled batches. A batch that you keep is never
    overwritten. The same seed gives the same batches with any number of workers. Under DDP each rank gets
    its own share, as with `EpochSampler`.

    To look at a batch without beginning an epoch, use `peek`. After a batch's error, the iterator goes on
    with the next batch. A change to an lmdbvid dataset, such as a new `crop`, applies from the next epoch.

    Neighbouring `Windows` that are read in order go to one worker, which decodes each frame once. So only as
    many workers are busy as there are videos in the `prefetch` batches.

    Args:
        dataset: Any map-style dataset whose `__getitem__` is thread-safe.
        workers: Decoding threads in all. The default is one per core, up to 8.
        prefetch: Batches that are prepared ahead, in all. The default is 2, or enough to employ the workers.
        processes: Helper processes to spread the workers over; by default one for every few. More serve
            transforms that are heavy in Python, and 0 keeps the workers in this process.
        sampler, batch_sampler: Any, as for a DataLoader. One that is not lmdbvid's must take its rank's share
            itself. It resumes if its order depends only on what its `set_epoch` gets.
        device: Any torch device, where batches arrive. Pixels cross as uint8, and to "cuda" on a side stream.
            On a device without float64, such as "mps", that becomes float32.
        dtype, mean, std: Turn the pixels into `(pixels / 255 - mean) / std`, on the device.
        decoder: "cuda" decodes on the GPU, with a decoder per worker, in this process. Experimental.
        multiprocessing_context: How helpers start, as for a DataLoader. Unless they fork, the script needs
            an `if __name__ == "__main__":` guard.
    """

    prefetch_factor = None  # so that Accelerate's skip_first_batches gets as far as the stand-in's error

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
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Iterable[Any]] | None = None,
        device: str | int | torch.device | None = None,
        dtype: torch.dtype | None = None,
        mean: Channels = None,
        std: Channels = None,
        decoder: Literal["cpu", "cuda"] = "cpu",
        multiprocessing_context: str | multiprocessing.context.BaseContext | None = None,
    ) -> None:
        self.dataset, self.drop_last = dataset, drop_last
        self.batch_size = checks.whole("batch_size", batch_size)
        self._order = _order_of(dataset, sampler, batch_sampler, shuffle, seed)
        if self._order.yields_batches and (batch_size != 1 or drop_last):
            raise InputError(
                "This sampler makes whole batches, so ClipLoader takes no batch_size or drop_last."
            )
        self._sampler = next(one for one in (sampler, batch_sampler, self._order) if one is not None)
        parts = Parts(dataset)
        parts.refuse_clashing_classes()
        checks.choice("decoder", decoder, ("cpu", "cuda"))
        normalizes = any(option is not None for option in (dtype, mean, std))
        if isinstance(dataset, LMDBVideoDataset) and dataset.frames == 0 and (normalizes or decoder != "cpu"):
            raise InputError(
                "dtype, mean, std and decoder apply to pixels, and a dataset with frames=0 has none. "
                "Leave them out: its fields arrive on device= as they were stored."
            )
        self.device, self._nvdec = _devices(device, decoder, processes)
        self._finishers: list[Callable[[Any], Any]] = []  # applied to each batch, in the loop's thread
        if self.device.type == "cuda":
            self._finishers.append(Uploader(self.device))
        elif self.device.type != "cpu":
            self._finishers.append(Mover(self.device))
        if normalizes:
            normalizer = Normalizer(parts, dtype, mean, std)
            self._finishers = [normalizer.check, *self._finishers, normalizer]

        self.collate_fn = collate_fn or default_collate
        self.workers = min(8, cores()) if workers is None else checks.whole("workers", workers)
        self.processes = self._choose_processes(processes, parts)
        self.prefetch = self._choose_prefetch(prefetch)
        self._multiprocessing_context = multiprocessing_context

        self._pipeline: Pipeline | None = None
        self._parts = parts  # as they were when it started
        self._plan: Iterator[PlannedBatch] = iter(())
        self._ordered: deque[PlannedBatch] = deque()  # in the pipeline, oldest first
        self._settings_of_pipeline: _Settings | None = None  # as they were when it started
        self._iteration: _Iteration | None = None  # the one that has begun, and may go on
        self._stats = {"batches": 0, "samples": 0, "wait_seconds": 0.0, "total_seconds": 0.0}
        self._meter: TrafficMeter | None = None  # of this process, while workers read remote packs
        self._traffic = Counter[str]()

    def _choose_processes(self, processes: int | None, parts: Parts) -> int:
        if self._nvdec:
            return 0
        if processes is None:
            num_threads = THREADS_PER_PROCESS_FOR_URLS if remote_folders(parts) else THREADS_PER_PROCESS
            return max(1, self.workers // num_threads)
        return min(checks.whole("processes", processes, 0), self.workers)

    def _choose_prefetch(self, prefetch: int | None) -> int:
        """By default a batch per process and a sample per worker: 4 for 8 workers and batches of 2."""
        if prefetch is not None:
            return checks.whole("prefetch", prefetch)
        if self._order.yields_batches:  # of sizes that are not known here
            return max(2, self.processes)
        return max(2, self.processes, math.ceil(self.workers / self.batch_size))

    def __len__(self) -> int:
        """The batches of a whole epoch on this rank."""
        full_batches, steps_left = divmod(len(self._order), self.batch_size)
        return full_batches + 1 if steps_left and not self.drop_last else full_batches

    def _has_batch(self, cursor: Cursor) -> bool:
        needed = self.batch_size if self.drop_last else 1
        return self._order.count_steps(cursor, needed) >= needed

    @property
    def sampler(self) -> Any:
        """The sampler or the batch sampler that it was given, or else its own `EpochSampler`."""
        return self._sampler

    @property
    def epoch(self) -> int:
        """The epoch in progress, or else the next."""
        return self._order.epoch

    @property
    def batch_sampler(self) -> _BatchSamplerStandIn:
        """For frameworks alone: Lightning evaluates with no loader that has a `sampler` and lacks this."""
        return _BatchSamplerStandIn(self.sampler, self.batch_size)

    def set_epoch(self, epoch: int) -> None:
        """Optional: epochs count up by themselves."""
        self._order.set_epoch(epoch)
        self._iteration = None

    def state_dict(self) -> dict[str, int]:
        """The position after the last batch that the loop received. Every rank can load any rank's."""
        cursor = self._iteration.received if self._iteration else self._order.next_cursor
        return self._order.state_at(cursor)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration the rest of the saved epoch, on any number of ranks and workers."""
        self._order.restore(state)
        self._iteration = None

    def stats(self) -> dict[str, float]:
        """Totals so far. The loop spent `wait_seconds` of its `total_seconds` waiting for data.

        With decoder="cuda", `gpu_decoded` and `cpu_decoded` count the clips that went each way. With packs at
        a URL, `requests`, `bytes`, `retries` and `cache_hits` are summed over this process and the helpers.
        """
        self._read_meter()
        return {
            **self._traffic,
            **(self._nvdec.counts if self._nvdec else {}),
            **self._stats,
            "wait_fraction": self._stats["wait_seconds"] / (self._stats["total_seconds"] or 1),
        }

    def _read_meter(self) -> None:
        if self._meter and self._pipeline and not self._pipeline.is_inherited:
            self._traffic.update(self._meter.since_last_time())

    def peek(self) -> Any:
        """The first batch of the next iteration. It moves nothing, so one rank alone may call it."""
        cursor = self._next_cursor()
        if not self._has_batch(cursor):  # resumed at the end of an epoch
            cursor = Cursor(cursor.epoch + 1, start=0, steps_done=0)
        if not self._has_batch(cursor):
            raise InputError("There is no batch to peek at: this rank has too few samples for one.")
        self._close_if_changed()
        had_workers = self._pipeline is not None
        try:
            return self._batch_at(cursor)[0]
        finally:
            if not had_workers:  # so that they start with the loop, from the seeds and dataset of that time
                self.close()

    def __iter__(self) -> Iterator[Any]:
        return _Batches(self._batch_loads())

    def _batch_loads(self) -> _BatchLoads:
        iteration = self._begin_iteration()  # at the first `next`: Lightning calls `iter` before `set_epoch`
        while self._has_batch(iteration.cursor):
            yield functools.partial(self._next_batch, iteration)
            if self._iteration is not iteration:
                raise InputError("This iterator is stale: the ClipLoader has since been restarted or moved.")
        self.set_epoch(iteration.cursor.epoch + 1)

    def _unended_iteration(self) -> _Iteration | None:
        """The latest iteration, if neither its end nor a `set_epoch` has chosen the next epoch."""
        self._order.follow_user()
        iteration = self._iteration
        if iteration and iteration.times_placed == self._order.times_placed:
            return iteration if iteration.cursor.epoch == self.epoch else None
        return None

    def _next_cursor(self) -> Cursor:
        if self._unended_iteration():
            return Cursor(self.epoch + 1, start=0, steps_done=0)
        return self._order.next_cursor

    def _begin_iteration(self) -> _Iteration:
        if unended := self._unended_iteration():
            if self._has_batch(unended.cursor):
                self._order.refuse_going_on_alone()
            self._order.set_epoch(self.epoch + 1)
        self._close_if_changed()
        first = self._order.next_cursor
        self._iteration = _Iteration(
            cursor=first,
            received=first,
            times_placed=self._order.times_placed,
            latest_arrival=time.perf_counter(),
        )
        return self._iteration

    def _next_batch(self, iteration: _Iteration) -> Any:
        asked = time.perf_counter()
        try:
            batch, num_samples = self._batch_at(iteration.cursor)
        except Exception:  # but after a Ctrl-C the batch is still to come
            self._pass_batch(iteration)
            raise
        self._pass_batch(iteration)
        iteration.received = iteration.cursor
        self._order.forget_before(iteration.received)
        arrival = time.perf_counter()
        self._stats["batches"] += 1
        self._stats["samples"] += num_samples
        self._stats["wait_seconds"] += arrival - asked
        self._stats["total_seconds"] += arrival - iteration.latest_arrival
        iteration.latest_arrival = arrival
        return batch

    def _pass_batch(self, iteration: _Iteration) -> None:
        cursor = iteration.cursor
        iteration.cursor = cursor._replace(
            steps_done=cursor.steps_done + self._order.count_steps(cursor, self.batch_size)
        )

    def _batch_at(self, cursor: Cursor) -> tuple[Any, int]:
        """The batch, and how many samples it has."""
        if self._pipeline and self._pipeline.is_inherited:
            self.close()
        try:
            pipeline = self._pipeline or self._start_pipeline()
            if not self._ordered or self._ordered[0].before != cursor:  # prefetched for another place
                self._discard()
                self._plan = plan_batches(self._parts, self._order, self.batch_size, self.drop_last, cursor)
            self._order_ahead(pipeline)
            result = pipeline.take()
            planned = self._ordered.popleft()
            self._order_ahead(pipeline)
        except BaseException as error:
            self.close()  # a death or a Ctrl-C may have cut a message in two
            if isinstance(error, OSError) and error.errno == errno.EMFILE:
                raise LMDBVidError("ClipLoader has too many open files. Raise `ulimit -n`.") from error
            raise
        if result.error:
            raise result.error
        batch = result.value
        del result  # so that the slot is free as soon as a finisher has copied the batch
        for finish in self._finishers:
            batch = finish(batch)
        return batch, len(planned.order.draws)

    def _settings(self) -> _Settings:
        options = (self.collate_fn, self.batch_size, self.drop_last, self._order.seed)
        return _Settings(Parts(self.dataset), *options)

    def _close_if_changed(self) -> None:
        if self._settings_of_pipeline and not self._settings_of_pipeline.same_as(self._settings()):
            self.close()

    def _order_ahead(self, pipeline: Pipeline) -> None:
        """Only `prefetch` batches are made ahead. Of those after them, a remote pack's bytes are fetched."""
        samples_ahead = SAMPLES_AHEAD * max(1, self.processes) if self._meter else 0
        num_samples = sum(len(planned.order.draws) for planned in self._ordered)
        while len(self._ordered) < self.prefetch or num_samples < samples_ahead:
            planned = next(self._plan, None)
            if planned is None:
                return
            self._ordered.append(planned)
            pipeline.order(planned.order)
            num_samples += len(planned.order.draws)

    def _discard(self) -> None:
        self._ordered.clear()
        if self._pipeline:
            self._pipeline.discard()

    def _start_pipeline(self) -> Pipeline:
        self._settings_of_pipeline = self._settings()
        self._parts = Parts(self.dataset)
        meter = TrafficMeter(self._parts)
        self._meter = meter if meter.folders else None
        with _ctrl_c_put_off():
            self._pipeline = Pipeline(
                self._start_producers, self.prefetch, self._traffic if self._meter else None
            )
            weakref.finalize(self, self._pipeline.stop_without_waiting)
        return self._pipeline

    def _start_producers(self, on_release: OnRelease) -> Iterator[Producer]:
        if not self.processes:
            yield WorkerThreads(
                self._parts, self.collate_fn, self.workers, decoder=self._nvdec, on_release=on_release
            )
        context = self._multiprocessing_context
        if self.processes and not isinstance(context, multiprocessing.context.BaseContext):
            context = multiprocessing.get_context(context)
        for number in range(self.processes):
            num_threads = len(range(number, self.workers, self.processes))  # 8 over 3 are 3, 3 and 2
            yield ProcessProducer(self._parts, self.collate_fn, num_threads, on_release, context)

    def close(self) -> None:
        """End the workers now, rather than with the loader. Iterating again starts new ones."""
        if self._pipeline:
            with _ctrl_c_put_off():
                self._pipeline.stop_without_waiting()
            self._pipeline.stop()
            self._read_meter()
        self._pipeline = self._settings_of_pipeline = None
        self._ordered.clear()

    def __enter__(self) -> ClipLoader:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Batches(Iterator[Any]):
    """One epoch of a ClipLoader. Batches are loaded outside the generator, since an error would end that."""

    def __init__(self, loads: _BatchLoads) -> None:
        self._loads = loads

    def __next__(self) -> Any:
        load = next(self._loads)
        try:
            return load()
        except StopIteration as error:  # the loop would take it for the end of the epoch
            raise RuntimeError("The dataset or collate_fn raised StopIteration.") from error

    def close(self) -> None:
        self._loads.close()


@contextlib.contextmanager
def _ctrl_c_put_off() -> Iterator[None]:
    """In the midst of starting or ending processes, it would leave some that nothing refers to."""
    handler, pressed = signal.getsignal(signal.SIGINT), []
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    signal.signal(signal.SIGINT, lambda _, frame: pressed.append(frame))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if pressed:
            handler(signal.SIGINT, pressed[0])


def _order_of(
    dataset: Any, sampler: Any, batch_sampler: Any, shuffle: bool, seed: int
) -> ResumableSampler[Any]:
    if sampler is not None and batch_sampler is not None:
        raise InputError("ClipLoader takes a sampler or a batch_sampler, not both.")
    given = sampler if batch_sampler is None else batch_sampler
    if given is None:
        return EpochSampler(dataset, shuffle=shuffle, seed=seed)
    is_ours = isinstance(given, ResumableSampler)
    if is_ours and batch_sampler is not None and not given.yields_batches:
        raise InputError(f"{type(given).__name__} gives single indices. Pass it as sampler=.")
    orders_itself = not is_ours or type(given).__iter__ is not ResumableSampler.__iter__
    if shuffle or (seed and not orders_itself):
        raise InputError("Give shuffle and seed to the sampler, not to ClipLoader as well.")
    if not orders_itself:
        return cast(ResumableSampler[Any], given)
    yields_batches = batch_sampler is not None or (is_ours and given.yields_batches)
    return ForeignSampler(
        given, dataset, yields_batches=yields_batches, seed=seed or (given.seed if is_ours else 0)
    )


def _devices(
    device: str | int | torch.device | None, decoder: str, processes: int | None
) -> tuple[torch.device, Nvdec | None]:
    """Where batches arrive, and the GPU's decoder if one is asked for."""
    if in_worker_process() and (decoder == "cuda" or device not in (None, "cpu", torch.device("cpu"))):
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
        raise InputError("decoder='cuda' leaves batches on the GPU. Leave out device=, or decoder=.")
    nvdec = Nvdec(device)
    nvdec.check()
    return device, nvdec
