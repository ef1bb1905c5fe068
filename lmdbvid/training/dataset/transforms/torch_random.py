"""Making torch's random calls in a transform depend on the sample alone.

They draw from a generator that the whole process shares. The main thread seeds it for the length of the
transform, so that a transform which saves, restores or seeds it still works. A loader's threads run side by
side and cannot do that, so each of their random calls is handed a generator. Both give the same numbers.
"""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional, init
from torch.overrides import TorchFunctionMode

_TAKE_A_GENERATOR = {
    *(torch.rand, torch.randn, torch.randint, torch.randperm, torch.normal, torch.bernoulli),
    *(torch.multinomial, torch.poisson, torch.binomial),
    *(torch._standard_gamma, torch._sample_dirichlet),  # noqa: SLF001  (behind torch.distributions)
    *(Tensor.uniform_, Tensor.normal_, Tensor.random_, Tensor.bernoulli_, Tensor.exponential_),
    *(Tensor.geometric_, Tensor.log_normal_, Tensor.cauchy_, Tensor.bernoulli, Tensor.multinomial),
    *(init.uniform_, init.normal_, init.kaiming_uniform_),
}
# `rand_like(x)` is `empty_like(x).uniform_()`, and only the second takes a generator in every torch.
_FILLED_BY: dict[Any, Callable[..., Tensor]] = {
    torch.rand_like: Tensor.uniform_,
    torch.randn_like: Tensor.normal_,
}
_TAKE_NO_GENERATOR = {
    *(torch.randint_like, torch.dropout, functional.dropout, functional.alpha_dropout),
    *(functional.dropout1d, functional.dropout2d, functional.dropout3d, functional.gumbel_softmax),
}

_global_generator_lock = threading.RLock()


def seeded_torch(seed: int) -> AbstractContextManager[Any]:
    """Inside, this thread's random calls give what they would after `torch.manual_seed(seed)`."""
    if threading.current_thread() is threading.main_thread():
        return _as_global_generator(torch.Generator().manual_seed(seed))
    return _OwnGenerators(seed)


@contextmanager
def _as_global_generator(generator: torch.Generator) -> Iterator[None]:
    with _global_generator_lock:
        outer_state = torch.get_rng_state()
        torch.set_rng_state(generator.get_state())
        try:
            yield
        finally:
            generator.set_state(torch.get_rng_state())
            torch.set_rng_state(outer_state)


def _global_seed() -> int:
    """The last `torch.manual_seed`, and never the seed of a generator that stands in for the global one."""
    with _global_generator_lock:
        return torch.initial_seed()


class _OwnGenerators(TorchFunctionMode):
    """Sees the torch calls of its own thread only. A call that brings a generator keeps it."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._global_seed = _global_seed()
        self._generators: dict[torch.device, torch.Generator] = {}

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if kwargs.get("generator") is not None:
            return func(*args, **kwargs)
        if func in _TAKE_A_GENERATOR:
            return func(*args, **kwargs | {"generator": self._generator(_device_of(args, kwargs))})
        if func in _FILLED_BY:
            options = {name: value for name, value in kwargs.items() if name != "generator"}
            empty = torch.empty_like(*args, **options)
            _FILLED_BY[func](empty.detach(), generator=self._generator(empty.device))
            return empty
        if func in _TAKE_NO_GENERATOR:
            with _as_global_generator(self._generator(torch.device("cpu"))):
                return func(*args, **kwargs)
        return func(*args, **kwargs)

    def _generator(self, device: torch.device) -> torch.Generator:
        if _global_seed() != self._global_seed:
            warnings.warn(
                "torch.manual_seed was called while a transform ran in a loader's thread, where it has no "
                "effect on the transform. To repeat a draw there, pass torch a generator= of your own.",
                stacklevel=1,
            )
        if device not in self._generators:
            self._generators[device] = torch.Generator(device).manual_seed(self._seed)
        return self._generators[device]


def _device_of(args: Sequence[Any], kwargs: dict[str, Any]) -> torch.device:
    """Where a random call makes its result."""
    if kwargs.get("device") is not None:
        return torch.device(kwargs["device"])
    for value in (*args, *kwargs.values()):
        if isinstance(value, Tensor):
            return value.device
    return torch.get_default_device()


def _reset_after_fork() -> None:
    global _global_generator_lock
    _global_generator_lock = threading.RLock()


os.register_at_fork(after_in_child=_reset_after_fork)
