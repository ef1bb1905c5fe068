"""The values of older LMDBs: pickles, which are never executed, msgpack, and Caffe's Datum."""

from __future__ import annotations

import enum
import io
import pickle
from collections.abc import Sized
from typing import Any, NamedTuple

import msgpack
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lmdbvid.errors import MediaError
from lmdbvid.text import from_bytes

_NUMPY_CONSTRUCTORS = ("_reconstruct", "ndarray", "dtype", "scalar", "_frombuffer")
_MAX_EXPANSION = 16
_PICKLE_START = b"\x80"
_MSGPACK_PAIR_START = b"\x92"
_VARINT, _LENGTH_DELIMITED, _FIXED_32 = 0, 2, 5  # protobuf's wire types


class Content(NamedTuple):
    media: bytes
    label: int | str | None = None
    meta: dict[str, Any] | None = None


class _NumpyCall:
    """Stands in for numpy's constructors in a pickle, and only notes what they were given."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in _NUMPY_CONSTRUCTORS:
            return _NumpyCall
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 spells bytes
            return lambda text, _: text.encode("latin-1")
        raise MediaError(f"its pickle asks to run {module}.{name}, and pickles are never executed")


def deserialize(value: bytes) -> Any:
    try:
        if value.startswith(_PICKLE_START) and len(value) > 1:
            loaded = _Unpickler(io.BytesIO(value), encoding="bytes").load()
            _refuse_expansion(loaded, _MAX_EXPANSION * len(value) + (1 << 20))
            return _with_arrays(loaded)
        return _with_arrays(msgpack.unpackb(value, raw=True, strict_map_key=False))
    except MediaError:
        raise
    except Exception as error:  # either parser can raise nearly anything
        raise MediaError(
            f"it is neither a pickle nor msgpack of plain data ({type(error).__name__})"
        ) from None


def _refuse_expansion(value: Any, room: int) -> None:
    """A pickle may name one list many times, and that one another, which unfolds without end."""
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, _NumpyCall):
            value = [value.arguments, value.state]
        room -= len(value) if isinstance(value, Sized) else 0
        if room < 0:
            raise MediaError(f"its pickle expands more than {_MAX_EXPANSION}-fold")
        if isinstance(value, list | tuple | dict):
            waiting += [*value, *value.values()] if isinstance(value, dict) else value


def _with_arrays(value: Any) -> Any:
    """The value, with real arrays in place of their descriptions."""
    if isinstance(value, _NumpyCall):
        return _unpickled_array(value)
    if isinstance(value, list | tuple):
        return [_with_arrays(inner) for inner in value]
    if not isinstance(value, dict):
        return value
    named = {_text(name): inner for name, inner in value.items()}
    if "data" in named and "type" in named:  # msgpack-numpy
        return _array(named["data"], named["type"], named.get("shape", ()))
    if "data" in named:
        return named["data"]
    return {name: _with_arrays(inner) for name, inner in named.items()}


def _unpickled_array(call: _NumpyCall) -> Any:
    if call.state:  # _reconstruct(), and then __setstate__()
        _, shape, dtype, fortran, data = call.state
        return _array(data, dtype, shape, fortran)
    if isinstance(call.arguments[0], _NumpyCall):  # scalar()
        dtype, data, *_ = call.arguments
        return _array(data, dtype, ())
    data, dtype, shape, order = call.arguments  # _frombuffer()
    return _array(data, dtype, shape, fortran=_text(order) == "F")


def _array(data: Any, described_dtype: Any, shape: Any, fortran: bool = False) -> Any:
    if isinstance(described_dtype, _NumpyCall):
        _, byte_order, *_ = described_dtype.state
        dtype = np.dtype(byte_order.replace("|", "=") + _text(described_dtype.arguments[0]))
    else:
        dtype = np.dtype(_text(described_dtype))
    if dtype.kind not in "biuf":
        raise MediaError(f"it holds an array of {dtype}, which is not numeric")
    array = np.frombuffer(data, dtype).reshape(shape, order="F" if fortran else "C")
    return array if array.ndim else array.item()


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def is_pyarrow(value: bytes) -> bool:
    """It starts with a few small counts of tensors and buffers, where no other format has only zeros."""
    return len(value) > 64 and value[:4] == bytes(4)


def datapoint(value: bytes) -> Content:
    """A serialized image, or a list: the image, its label, and anything else."""
    point = deserialize(value)
    if not isinstance(point, list) or not point:
        point = [point]
    media = point[0]
    label = point[1] if len(point) > 1 else None
    rest = point[2:]
    if isinstance(media, np.ndarray) and media.dtype == np.uint8:
        # A flat array is a file's bytes. Pixels are taken as they are stored.
        media = media.tobytes() if media.size == max(media.shape) else _png(media)
    if not isinstance(media, bytes):
        raise MediaError(f"its value starts with {type(media).__name__}, where a file's bytes should be")
    if isinstance(label, bytes):
        label = from_bytes(label)
    is_class_number = isinstance(label, int) and -1 <= label < 1 << 63
    if label is None or isinstance(label, str) or is_class_number:
        return Content(media, label, meta={"rest": rest} if rest else None)
    return Content(media, meta={"target": label, "rest": rest})


def file_or_datapoint(value: bytes) -> Content:
    return datapoint(value) if value.startswith((_PICKLE_START, _MSGPACK_PAIR_START)) else Content(value)


def _png(pixels: NDArray[np.uint8]) -> bytes:
    if not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4))):
        raise MediaError(f"its pixels have the shape {pixels.shape}, which is not an image's")
    if pixels.shape[2:] == (1,):
        pixels = pixels[..., 0]
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()


class _Datum(enum.IntEnum):
    """The field numbers in caffe.proto."""

    CHANNELS = 1
    HEIGHT = 2
    WIDTH = 3
    DATA = 4
    LABEL = 5
    FLOAT_DATA = 6
    ENCODED = 7


def is_datum(value: bytes) -> bool:
    try:
        fields = _datum_fields(value)
    except ValueError:
        return False
    return _Datum.DATA in fields or _Datum.FLOAT_DATA in fields


def datum(value: bytes) -> Content:
    try:
        fields = _datum_fields(value)
        label, data = fields.get(_Datum.LABEL), fields.get(_Datum.DATA)
        if not isinstance(data, bytes) or not data:
            raise MediaError("its Datum holds floats, which are features and not an image")
        if not isinstance(label, int) or label >= 1 << 63:
            label = None
        if fields.get(_Datum.ENCODED):
            return Content(data, label)
        shape = (fields[_Datum.CHANNELS], fields[_Datum.HEIGHT], fields[_Datum.WIDTH])
        planes = np.frombuffer(data, np.uint8).reshape(shape)
        if len(planes) >= 3:
            planes = planes[[2, 1, 0]]  # from BGR
        return Content(_png(planes.transpose(1, 2, 0)), label)
    except (ValueError, KeyError, TypeError):
        raise MediaError("it is not a whole Caffe Datum") from None


def _datum_fields(data: bytes) -> dict[_Datum, Any]:
    """Raises ValueError if it is not a Datum."""
    stream = io.BytesIO(data)
    fields: dict[_Datum, Any] = {}
    while stream.tell() < len(data):
        number, wire_type = divmod(_read_varint(stream), 8)
        if wire_type == _VARINT:
            fields[_Datum(number)] = _read_varint(stream)
        elif wire_type == _FIXED_32:
            fields[_Datum(number)] = stream.read(4)
        elif wire_type == _LENGTH_DELIMITED:
            fields[_Datum(number)] = stream.read(min(_read_varint(stream), len(data)))
        else:
            raise ValueError("not a Datum")
    return fields


def _read_varint(stream: io.BytesIO) -> int:
    """Seven bits to a byte, lowest first, with the top bit set while more follow: 81 01 is 1 + 128."""
    value = 0
    for shift in range(0, 70, 7):
        (byte,) = stream.read(1)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value
