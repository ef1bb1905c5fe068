"""The values of older LMDBs: pickles, which are never executed, msgpack, and Caffe's Datum."""

from __future__ import annotations

import io
import pickle
from collections.abc import Iterator
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..errors import MediaError

Parts = tuple[bytes, int | str | None, dict[str, Any] | None]  # media, label, meta

_NUMPY = ("_reconstruct", "ndarray", "dtype", "scalar", "_frombuffer")


class _Recipe:
    """Stands in for numpy's constructors in a pickle, and only notes what they were given."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in _NUMPY:
            return _Recipe
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 spells bytes
            return lambda text, _: text.encode("latin-1")
        raise MediaError(f"its pickle asks to run {module}.{name}, and pickles are never executed")


def _array(data: Any, dtype: Any, shape: Any, fortran: bool = False) -> Any:
    kind = np.dtype(
        dtype.state[1].replace("|", "=") + _text(dtype.arguments[0])
        if isinstance(dtype, _Recipe)
        else _text(dtype)
    )
    if kind.kind not in "biuf":
        raise MediaError(f"it holds an array of {kind}, which is not numeric")
    array = np.frombuffer(data, kind).reshape(shape, order="F" if fortran else "C")
    return array if array.ndim else array.item()


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _resolve(value: Any) -> Any:
    if isinstance(value, _Recipe):
        if value.state:
            _, shape, dtype, fortran, data = value.state
            return _array(data, dtype, shape, fortran)
        if isinstance(value.arguments[0], _Recipe):
            return _array(value.arguments[1], value.arguments[0], ())
        data, dtype, shape, order = value.arguments
        return _array(data, dtype, shape, _text(order) == "F")
    if isinstance(value, dict):
        named = {_text(name): inner for name, inner in value.items()}
        if "data" in named and "type" in named:  # msgpack-numpy
            return _array(named["data"], named["type"], named.get("shape", ()))
        return named["data"] if "data" in named else {name: _resolve(inner) for name, inner in named.items()}
    return [_resolve(inner) for inner in value] if isinstance(value, list | tuple) else value


def deserialize(value: bytes) -> Any:
    try:
        if value[:1] == b"\x80" and len(value) > 1:
            return _resolve(_Unpickler(io.BytesIO(value), encoding="bytes").load())
        return _resolve(msgpack.unpackb(value, raw=True, strict_map_key=False))
    except MediaError:
        raise
    except Exception as error:  # either parser can raise nearly anything
        raise MediaError(
            f"it is neither a pickle nor msgpack of plain data ({type(error).__name__})"
        ) from None


def is_pyarrow(value: bytes) -> bool:
    """It starts with a few small counts of tensors and buffers, where no other format has only zeros."""
    return len(value) > 64 and value[:4] == bytes(4)


def datapoint(value: bytes) -> Parts:
    """(image, label, anything else)"""
    point = deserialize(value)
    media, label, *rest = (
        [*point, None][: max(2, len(point))] if isinstance(point, list) and point else (point, None)
    )
    if isinstance(media, np.ndarray) and media.dtype == np.uint8:
        # A flat array is a file's bytes. Pixels are taken as they are stored.
        media = media.tobytes() if media.size == max(media.shape) else _png(media)
    if not isinstance(media, bytes):
        raise MediaError(f"its value starts with {type(media).__name__}, where a file's bytes should be")
    label = label.decode("utf-8", "surrogateescape") if isinstance(label, bytes) else label
    if not (label is None or isinstance(label, str) or (isinstance(label, int) and -1 <= label < 1 << 63)):
        return media, None, {"target": label, "rest": rest}
    return media, label, {"rest": rest} if rest else None


def file_or_datapoint(value: bytes) -> Parts:
    return datapoint(value) if value[:1] in (b"\x80", b"\x92") else (value, None, None)


def _png(pixels: NDArray[np.uint8]) -> bytes:
    if not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4))):
        raise MediaError(f"its pixels have the shape {pixels.shape}, which is not an image's")
    file = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).save(
        file, "PNG", compress_level=1
    )
    return file.getvalue()


def _protobuf(data: bytes) -> Iterator[tuple[int, Any]]:
    stream = io.BytesIO(data)

    def varint() -> int:
        value = 0
        for shift in range(0, 70, 7):
            (byte,) = stream.read(1)
            value |= (byte & 127) << shift
            if byte < 128:
                break
        return value

    while stream.tell() < len(data):
        field, wire = divmod(varint(), 8)
        if not 1 <= field <= 7 or wire not in (0, 2, 5):
            raise ValueError("not a Datum")
        yield field, varint() if wire == 0 else stream.read(4 if wire == 5 else min(varint(), len(data)))


def is_datum(value: bytes) -> bool:
    try:
        return bool({4, 6} & dict(_protobuf(value)).keys())
    except ValueError:
        return False


def datum(value: bytes) -> Parts:
    try:
        fields = dict(_protobuf(value))
        label, data = fields.get(5), fields.get(4)
        if not isinstance(data, bytes) or not data:
            raise MediaError("its Datum holds floats, which are features and not an image")
        label = label if isinstance(label, int) and label < 1 << 63 else None
        if fields.get(7):
            return data, label, None
        planes = np.frombuffer(data, np.uint8).reshape(fields[1], fields[2], fields[3])
        planes = planes[[2, 1, 0]] if len(planes) >= 3 else planes  # from BGR
        return _png(planes.transpose(1, 2, 0)), label, None
    except (ValueError, KeyError, TypeError):
        raise MediaError("it is not a whole Caffe Datum") from None
