"""Looking up many rows in something that is read a page at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray


def runs_of(values: NDArray[Any]) -> Iterator[tuple[int, slice]]:
    """Each run of equal values: [7, 7, 9] gives (7, 0:2) and (9, 2:3)."""
    if not len(values):
        return
    starts = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist()]
    stops = [*starts[1:], len(values)]
    for value, start, stop in zip(values[starts].tolist(), starts, stops, strict=True):
        yield value, slice(start, stop)


def walk_pages(page_from: Callable[[int], NDArray[np.void]], num_rows: int) -> Iterator[NDArray[np.void]]:
    """Every page in turn. Their lengths differ where rows are left out, and where a file ends."""
    row = 0
    while row < num_rows:
        page = page_from(row)
        yield page
        row += len(page)


def search_sorted(
    read_page: Callable[[int], NDArray[Any]], page_rows: int, num_rows: int, wanted: NDArray[np.int64]
) -> NDArray[np.int64]:
    """`np.searchsorted` in a rising column: for each of `wanted`, the first row that is not below it.

    All are bisected together, so a few cost a few pages each, and many cost each page once.
    """
    found = np.empty(len(wanted), np.int64)
    searches = [(0, math.ceil(num_rows / page_rows), np.arange(len(wanted)))]
    while searches:
        low, high, which = searches.pop()
        if low == high or not len(which):
            found[which] = min(low * page_rows, num_rows)
            continue
        middle = (low + high) // 2
        page = read_page(middle).astype(np.int64)
        places = np.searchsorted(page, wanted[which])
        found[which] = middle * page_rows + places
        searches += [(low, middle, which[places == 0]), (middle + 1, high, which[places == len(page)])]
    return found
