"""Argument checks, worded once."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Collection
from typing import Any, SupportsIndex

from .errors import InputError, OutOfRangeError

_PAIR_TYPES = (tuple, list)


def whole(name: str, value: Any, minimum: int = 1) -> int:
    if type(value) is int and value >= minimum:  # every sample comes this way several times
        return value
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


def positive(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a number above 0, not {value!r}.")
    return float(value)


def between(name: str, value: Any, low: float, high: float) -> float:
    if not isinstance(value, numbers.Real) or not low <= float(value) <= high:
        raise InputError(f"{name} must lie between {low} and {high}, not {value!r}.")
    return float(value)


def choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def shape(name: str, value: Any) -> tuple[int, int]:
    """(height, width), from that or from the side of a square."""
    if not isinstance(value, _PAIR_TYPES):
        side = whole(name, value)
        return side, side
    if len(value) != 2:
        raise InputError(f"{name} must be a number or (height, width), not {value!r}.")
    return whole(name, value[0]), whole(name, value[1])


def optional(check: Callable[[str, Any], object], **values: Any) -> None:
    """Apply a check to those of the named values that are not None."""
    for name, value in values.items():
        if value is not None:
            check(name, value)


def position(index: SupportsIndex, count: int, what: object) -> int:
    """An index into `count` things, counted from the end if it is negative."""
    index = int(operator.index(index))
    if not -count <= index < count:
        raise OutOfRangeError(f"{what} has {count:,} items, so there is no item {index}.")
    return index % count


def names(name: str, value: Any) -> tuple[str, ...]:
    if isinstance(value, str) or not all(isinstance(one, str) for one in value):
        raise InputError(f"{name} must be a list of names, such as ['text'], not {value!r}.")
    return tuple(value)
