"""Making the global generators of torch, `random` and `numpy.random` follow one seed for a while.

The whole process shares them. The main thread seeds them, and puts them back afterwards. A loader's threads
run side by side and cannot do that, so their calls are redirected to generators of their own. Both ways give
the same numbers.
"""

from __future__ import annotations

import functools
import gc
import os
import pkgutil
import random
import threading
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional, init
from torch.overrides import TorchFunctionMode

from lmdbvid.compat import cached_property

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
_CPU = torch.device("cpu")

_lock = threading.RLock()  # held while torch's global generator has a state that is not its own


def seeded(seed: int) -> AbstractContextManager[None]:
    """Inside, all that this thread draws from the global generators depends on `seed` alone."""
    if threading.current_thread() is threading.main_thread():
        return _with_globals_seeded(seed)
    return _with_own_generators(seed)


def reseed(seed: int) -> None:
    """Within `seeded`, or for good in a process that only loads data."""
    if _thread.own:
        _thread.own = _OwnGenerators(seed)
    else:
        torch.default_generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(_for_numpy(seed))


def _for_numpy(seed: int) -> int:
    """It takes 32 bits. From the lowest, which torch takes, it would draw what torch draws."""
    return (seed >> 24) % (1 << 32)


@contextmanager
def _with_globals_seeded(seed: int) -> Iterator[None]:
    with _lock:
        of_torch, of_python = torch.default_generator.get_state(), random.getstate()
        of_numpy = np.random.get_state(legacy=False)
        try:
            reseed(seed)
            yield
        finally:
            torch.default_generator.set_state(of_torch)
            random.setstate(of_python)
            np.random.set_state(of_numpy)


@contextmanager
def _with_own_generators(seed: int) -> Iterator[None]:
    redirect()
    outer, _thread.own = _thread.own, _OwnGenerators(seed)
    try:
        with nullcontext() if outer else _TorchRedirection():
            yield
    finally:
        _thread.own = outer


class _OwnGenerators:
    """Each is made when it is first drawn from. The methods stand in for torch's functions of their names."""

    def __init__(self, seed: int) -> None:
        self._seed = self._torch_seed = seed
        self._by_device: dict[torch.device, torch.Generator] = {}

    @cached_property
    def of_python(self) -> random.Random:
        return random.Random(self._seed)

    @cached_property
    def of_numpy(self) -> np.random.RandomState:
        return np.random.RandomState(_for_numpy(self._seed))

    def of_torch(self, device: torch.device) -> torch.Generator:
        if device not in self._by_device:
            self._by_device[device] = torch.Generator(device).manual_seed(self._torch_seed)
        return self._by_device[device]

    def manual_seed(self, seed: int) -> torch.Generator:
        self._torch_seed, self._by_device = int(seed), {}
        return self.of_torch(_CPU)

    def get_rng_state(self) -> Tensor:
        return self.of_torch(_CPU).get_state()

    def set_rng_state(self, new_state: Tensor) -> None:
        self.of_torch(_CPU).set_state(new_state)


class _Thread(threading.local):
    own: _OwnGenerators | None = None


_thread = _Thread()


class _TorchRedirection(TorchFunctionMode):
    """Sees the torch calls of its own thread only. A call that brings a generator keeps it."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, own = kwargs or {}, _thread.own
        if own is None or kwargs.get("generator") is not None:
            return func(*args, **kwargs)
        if func in _TAKE_A_GENERATOR:
            return func(*args, **kwargs | {"generator": own.of_torch(_device_of(args, kwargs))})
        if func in _FILLED_BY:
            options = {name: value for name, value in kwargs.items() if name != "generator"}
            empty = torch.empty_like(*args, **options)
            _FILLED_BY[func](empty.detach(), generator=own.of_torch(empty.device))
            return empty
        if func in _TAKE_NO_GENERATOR:
            with _as_torchs_global(own.of_torch(_CPU)):
                return func(*args, **kwargs)
        return func(*args, **kwargs)


@contextmanager
def _as_torchs_global(generator: torch.Generator) -> Iterator[None]:
    with _lock:
        outer_state = torch.default_generator.get_state()
        torch.default_generator.set_state(generator.get_state())
        try:
            yield
        finally:
            generator.set_state(torch.default_generator.get_state())
            torch.default_generator.set_state(outer_state)


def _device_of(args: Sequence[Any], kwargs: dict[str, Any]) -> torch.device:
    """Where a random call makes its result."""
    if kwargs.get("device") is not None:
        return torch.device(kwargs["device"])
    for value in (*args, *kwargs.values()):
        if isinstance(value, Tensor):
            return value.device
    return torch.get_default_device()


class _Redirected:
    """Stands in for a function such as `random.random`, which it calls in a thread that is not `seeded`.

    It is equal to that function, since compilers such as numba look functions up in tables.
    """

    def __init__(self, module: types.ModuleType, name: str) -> None:
        self._module_name = module.__name__
        self._name = name
        self._original = getattr(module, name)
        functools.update_wrapper(self, self._original)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        own: Any = _thread.own
        if own is None:
            return self._original(*args, **kwargs)
        if self._module_name != "torch":
            own = own.of_python if self._module_name == "random" else own.of_numpy
        return getattr(own, self._name)(*args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._original

    def __hash__(self) -> int:
        return hash(self._original)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"{self._module_name}:{self._name}",)


_is_redirected = False


def redirect() -> None:
    """Replace the functions that use a global generator, also where `from random import random` put them."""
    global _is_redirected
    if _is_redirected:
        return
    functions = [
        *((random, name) for name in random.__all__ if hasattr(random.Random, name)),
        *((np.random, name) for name in np.random.__all__ if hasattr(np.random.RandomState, name)),
        *((torch, name) for name in ("manual_seed", "get_rng_state", "set_rng_state")),
    ]
    with _lock:
        if _is_redirected:
            return
        holders = gc.get_referrers(*(getattr(module, name) for module, name in functions))
        stand_ins = {id(getattr(module, name)): _Redirected(module, name) for module, name in functions}
        for holder in [vars(random), vars(np.random), vars(torch), *holders]:
            _replace_within(holder, stand_ins)
        _is_redirected = True


def _replace_within(holder: Any, stand_ins: dict[int, _Redirected]) -> None:
    if isinstance(holder, types.CellType):
        holder.cell_contents = stand_ins.get(id(holder.cell_contents), holder.cell_contents)
    elif type(names := getattr(holder, "__dict__", holder)) is dict:
        names.update(
            {name: stand_ins[id(value)] for name, value in list(names.items()) if id(value) in stand_ins}
        )


def _reset_after_fork() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_reset_after_fork)
