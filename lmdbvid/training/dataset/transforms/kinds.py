"""What a transform can be given, and calling it."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from lmdbvid.errors import InputError

Transform = Callable[..., Any]

# torchvision's modules that take the last two axes for the height and the width, and the one before for RGB.
_TORCHVISION_KERNELS = ("._geometry", "._color", "._augment", "._functional_tensor", ".v2._utils")


class Kind(NamedTuple):
    takes_rng: bool = False
    takes_raw: bool = False
    takes_two: bool = False  # arguments by position, as a sample_transform may
    is_v2: bool = False  # so it takes masks in the same call
    is_torchvisions: bool = False  # in every step, so that it is known to want channels first

    @property
    def moves_boxes(self) -> bool:
        return self.is_v2 and self.is_torchvisions


def kind_of(transform: Transform) -> Kind:
    """Whoever has made one of torchvision's has imported it, which lmdbvid does not need."""
    try:
        parameters = inspect.signature(getattr(transform, "forward", transform)).parameters
    except (TypeError, ValueError):  # a builtin without a signature
        parameters = inspect.Signature().parameters
    by_position = [one for one in parameters.values() if one.kind <= one.POSITIONAL_OR_KEYWORD]
    v2 = sys.modules.get("torchvision.transforms.v2")
    return Kind(
        takes_rng="rng" in parameters,
        takes_raw="raw" in parameters,
        takes_two=len(by_position) > 1 and by_position[1].default is inspect.Parameter.empty,
        is_v2=v2 is not None and isinstance(transform, v2.Transform),
        is_torchvisions=all(map(_is_torchvisions, _steps_of(transform))),
    )


def _steps_of(transform: Any) -> Iterator[Any]:
    if isinstance(transform, torch.nn.Sequential | torch.nn.ModuleList | list | tuple):
        for step in transform:
            yield from _steps_of(step)
    elif _is_torchvisions(transform) and hasattr(transform, "transforms"):  # such as a Compose
        yield from _steps_of(transform.transforms)
    else:
        yield transform


def _is_torchvisions(step: Any) -> bool:
    """Its old transforms for video take other layouts, and a Lambda is the user's code."""
    module = type(step).__module__
    return module.startswith("torchvision.") and "_video" not in module and type(step).__name__ != "Lambda"


class ChannelsLastGuard(TorchFunctionMode):
    """For a function of the user's that gets "THWC". It may call torchvision, which would flip RGB to BGR."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "")  # noqa: SLF001
        if caller.startswith("torchvision.") and caller.endswith(_TORCHVISION_KERNELS):
            shape = args[0].shape if args and isinstance(args[0], torch.Tensor) else ()
            if len(shape) == 4 and shape[3] == 3 and shape[1] not in (1, 3):
                raise InputError(
                    "The transform gives torchvision a clip in the layout 'THWC', whose colours it takes for "
                    "the width. Pass torchvision's transform itself, or use layout='TCHW' and permute last."
                )
        return func(*args, **kwargs or {})
