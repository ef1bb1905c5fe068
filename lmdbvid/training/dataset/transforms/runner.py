"""Applying a transform to the streams of one sample, so that all are augmented alike."""

from __future__ import annotations

import contextlib
import copy
import inspect
import pickle
import random
import sys
import warnings
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from lmdbvid.training.dataset.context import SampleContext

from .torch_random import seeded_torch

Transform = Callable[..., Any]

_WIDER = {torch.uint16: torch.int32, torch.uint32: torch.int64}  # torch can hardly compute with the first two
_WATCHED_CALLS = 32


class _GlobalDrawWatch:
    """Warns of a transform that draws differently for each stream. Looking is slow, so it soon stops."""

    def __init__(self) -> None:
        self._transform: object = None
        self._calls = 0

    @contextlib.contextmanager
    def around(self, transform: object) -> Iterator[None]:
        if transform is not self._transform:
            self._transform, self._calls = transform, 0
        self._calls += 1
        before = _global_states() if self._calls <= _WATCHED_CALLS else None
        yield
        if before and before != _global_states():
            warnings.warn(
                "Python's `random` or `numpy.random` was used while a transform ran. If the transform draws "
                "from them, each stream is augmented differently. Give it an `rng` argument, or use torch's.",
                stacklevel=1,
            )


def _global_states() -> tuple[Any, ...]:
    return random.getstate(), pickle.dumps(np.random.get_state(legacy=False))


class TransformRunner:
    def __init__(self) -> None:
        self._global_draws = _GlobalDrawWatch()
        self._inspected: tuple[object, Collection[str]] = (None, ())

    def __reduce__(self) -> tuple[Any, ...]:
        return TransformRunner, ()  # a transform that has since been replaced need not pickle

    def run(
        self,
        transform: Transform,
        streams: dict[str, torch.Tensor],
        raw_names: Collection[str],
        key: str,
        context: SampleContext,
    ) -> dict[str, Any]:
        """Each stream comes with an axis of views, which it keeps only if there are several."""
        results: dict[str, list[Any]] = {}
        parameters = self._parameters(transform)
        for names in self._calls(transform, list(streams), raw_names):
            with self._randomness(transform, context, len(streams)):
                options: dict[str, Any] = {}
                if "rng" in parameters:
                    # A copy for each of several streams, so that all draw the same.
                    rng = context.generator
                    options["rng"] = rng if len(streams) == 1 else copy.deepcopy(rng)
                if raw_names and "raw" in parameters:
                    options["raw"] = names[0] in raw_names
                for view in range(len(streams[names[0]])):
                    inputs = {name: streams[name][view] for name in names}
                    try:
                        outputs = _call(transform, inputs, raw_names, options)
                    except Exception as error:
                        error.add_note(f"The transform failed on {key!r}.")
                        raise
                    for name, output in outputs.items():
                        results.setdefault(name, []).append(output)
        return {name: _join_views(results.get(name) or list(views)) for name, views in streams.items()}

    def _calls(self, transform: Transform, names: list[str], raw_names: Collection[str]) -> list[list[str]]:
        """The streams that go into each call."""
        if not raw_names or "raw" in self._parameters(transform):
            return [[name] for name in names]
        pictures = [[name] for name in names if name not in raw_names]
        if _is_torchvision_v2(transform):
            # In one call with a picture: noise draws numbers only for that, which changes all later draws.
            first, *others = pictures or [[]]
            return [[*first, *raw_names], *others]
        warnings.warn(
            f"The transform is not applied to the raw streams {list(raw_names)}, so if it moves pixels they "
            "no longer match. Use torchvision.transforms.v2, or give it a parameter `raw=False`: it is then "
            "called with raw=True for these.",
            stacklevel=1,
        )
        return pictures

    def _parameters(self, transform: Transform) -> Collection[str]:
        """Reading a signature is slow, so the last answer is kept."""
        inspected, parameters = self._inspected
        if inspected is not transform:
            try:
                parameters = set(inspect.signature(getattr(transform, "forward", transform)).parameters)
            except (TypeError, ValueError):  # a builtin without a signature
                parameters = ()
            self._inspected = (transform, parameters)
        return parameters

    @contextlib.contextmanager
    def _randomness(self, transform: Transform, context: SampleContext, num_streams: int) -> Iterator[None]:
        """Around the transform of each stream."""
        if num_streams > 1:
            with seeded_torch(context.seeds.torch_seed()), self._global_draws.around(transform):
                yield
        elif context.seeds.from_sampler:
            with seeded_torch(context.seeds.torch_seed()):
                yield
        else:  # torch's global generator decides this sample anyway
            yield


def _is_torchvision_v2(transform: Transform) -> bool:
    """Whoever has made one has imported torchvision, which lmdbvid does not need."""
    v2 = sys.modules.get("torchvision.transforms.v2")
    return v2 is not None and isinstance(transform, v2.Transform)


def _call(
    transform: Transform, inputs: dict[str, torch.Tensor], raw_names: Collection[str], options: dict[str, Any]
) -> dict[str, Any]:
    """Raw values go in a dtype that torch can compute with, and come back in their own."""
    if inputs.keys().isdisjoint(raw_names):
        return {name: transform(view, **options) for name, view in inputs.items()}
    widened = {name: view.to(_WIDER.get(view.dtype, view.dtype)) for name, view in inputs.items()}
    if "raw" in options:
        outputs = {name: transform(view, **options) for name, view in widened.items()}
    else:
        outputs = _call_with_masks(transform, widened, raw_names, options)
    for name, output in outputs.items():
        if isinstance(output, torch.Tensor) and output.dtype == widened[name].dtype:
            outputs[name] = output.to(inputs[name].dtype)
    return outputs


def _call_with_masks(
    transform: Transform, inputs: dict[str, torch.Tensor], raw_names: Collection[str], options: dict[str, Any]
) -> dict[str, Any]:
    """torchvision moves a `Mask` with its picture, by nearest sampling, and never changes its values."""
    mask = sys.modules["torchvision.tv_tensors"].Mask
    outputs = transform(
        *(mask(view) if name in raw_names else view for name, view in inputs.items()), **options
    )
    return {
        name: output.as_subclass(torch.Tensor) if isinstance(output, mask) else output
        for name, output in zip(inputs, outputs if len(inputs) > 1 else [outputs], strict=True)
    }


def _join_views(views: list[Any]) -> Any:
    if len(views) == 1:
        return views[0]
    return torch.stack(views) if isinstance(views[0], torch.Tensor) else default_collate(views)
