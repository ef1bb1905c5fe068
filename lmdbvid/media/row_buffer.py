"""Collecting the rows of a table whose length is not known beforehand."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray


class RowBuffer:
    """Rows of a structured dtype, kept as packed bytes: a video can have millions of them."""

    def __init__(self, dtype: np.dtype[np.void]) -> None:
        self._dtype = dtype
        self._names = dtype.names or ()
        self._data = bytearray()

    def __len__(self) -> int:
        return len(self._data) // self._dtype.itemsize

    def append(self, **fields: int) -> None:
        values = tuple(fields[name] for name in self._names)
        self._data += np.array(values, self._dtype).tobytes()

    def to_array(self) -> NDArray[np.void]:
        """The rows, without a copy. None can be appended while the array exists."""
        return np.frombuffer(self._data, self._dtype)
