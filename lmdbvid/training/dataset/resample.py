"""Which sample takes the place of one that cannot be read."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from lmdbvid.errors import DamagedPackError
from lmdbvid.packs.table import Table
from lmdbvid.packs.video import Video, video_at

from .fields import array_shapes

_NEIGHBOURS = 4096  # rows that are searched for one with the same shapes


class ShapeChooser(Protocol):
    """What is needed of `Buckets`, which gives rows different shapes."""

    shapes: list[tuple[int, int, int]]

    def buckets_of_page(
        self, page: NDArray[np.void], first_row: int, open_row: Callable[[int], Video]
    ) -> NDArray[np.int64]: ...


@dataclass(frozen=True)
class OfBuckets:
    """The `frames` or the `crop` of a `Buckets`."""

    buckets: Any


def in_same_bucket(
    drawn: int, failed: Sequence[int], rows: Table, buckets: ShapeChooser, rng: np.random.Generator
) -> int:
    """A row that fits the batch of the first that failed: `drawn` if it does, and else one near it."""
    wanted = int(_buckets_from(failed[0], rows, buckets)[0])
    if wanted < 0:  # it is in no bucket's batch
        return drawn
    # If all rows of a bucket fail, so do all of its batch. They still agree, by going on in one order.
    for bucket in (wanted, *range(len(buckets.shapes))):
        first, num_seen = drawn, 0
        while num_seen < len(rows):
            page = _buckets_from(first, rows, buckets)
            fitting = np.setdiff1d(first + np.flatnonzero(page == bucket), failed)
            if len(fitting):
                return drawn if fitting[0] == drawn else int(rng.choice(fitting))
            first, num_seen = (first + len(page)) % len(rows), num_seen + len(page)
    return drawn


def _buckets_from(row: int, rows: Table, buckets: ShapeChooser) -> NDArray[np.int64]:
    """The bucket of this row, and of those after it on its page. A damaged item raises nothing here."""
    return buckets.buckets_of_page(rows.page_from(row), row, functools.partial(video_at, rows))


def with_same_shapes(
    failed: Sequence[int], rows: Table, fields: Sequence[str], rng: np.random.Generator
) -> int:
    """A row whose arrays fit the batch of the first that failed. No `Buckets` is at hand with `frames=0`.

    Damage may hide that row's shapes too. The best guess is then the row whose video is most like its own.
    """
    candidates = [row for row in _most_alike_first(failed[0], rows, rng) if row not in failed]
    wanted = _shapes_of(failed[0], rows, fields)
    fitting = (row for row in candidates if wanted is None or _shapes_of(row, rows, fields) == wanted)
    return next(fitting, candidates[0] if candidates else failed[0])


def _most_alike_first(row: int, rows: Table, rng: np.random.Generator) -> list[int]:
    """The rows around this one: those of its size first, and of them the nearest in length."""
    first = max(0, min(row - _NEIGHBOURS // 2, len(rows) - _NEIGHBOURS))
    stop = min(first + _NEIGHBOURS, len(rows))
    near = rows.page_from(first)
    while first + len(near) < stop:
        near = np.concatenate([near, rows.page_from(first + len(near))])
    own = near[row - first]
    other_size = (near["height"] != own["height"]) | (near["width"] != own["width"])
    frames_apart = np.abs(near["num_frames"].astype(np.int64) - int(own["num_frames"]))
    ordered: list[int] = (first + np.lexsort((rng.random(len(near)), frames_apart, other_size))).tolist()
    return ordered


def _shapes_of(row: int, rows: Table, fields: Sequence[str]) -> dict[str, tuple[int, ...]] | None:
    try:
        return array_shapes(video_at(rows, row), fields)
    except DamagedPackError:
        return None
