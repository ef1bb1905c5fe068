"""Reading numpy's files, whose headers may claim any size."""

from __future__ import annotations

import math
import os
import zipfile
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray


def read_npy(file: IO[bytes], size: int) -> NDArray[Any]:
    """From a file of this size. Unless all of it is there, it raises a ValueError and takes no memory."""
    try:
        if np.lib.format.read_magic(file) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(file)
    except Exception as error:  # numpy parses the header as Python, and lets the parser's errors through
        raise ValueError(f"its header is damaged: {error}") from None
    if math.prod(shape) * dtype.itemsize > size:
        raise ValueError(f"its header claims the shape {shape}, and it has only {size:,} bytes")
    file.seek(0)
    array: NDArray[Any] = np.lib.format.read_array(file, allow_pickle=False)
    return array


def load_npy(path: os.PathLike[str]) -> NDArray[Any]:
    with open(path, "rb") as file:
        return read_npy(file, os.path.getsize(path))


def load_npz(path: os.PathLike[str], name: str) -> NDArray[Any]:
    """An array that is stored without compression, or does not expand to more than the whole file."""
    with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as file:
        return read_npy(file, os.path.getsize(path))
