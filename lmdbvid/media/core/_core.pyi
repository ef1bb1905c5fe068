from collections.abc import Sequence
from typing import Any, final

@final
class Painter: ...

@final
class Decoder: ...

@final
class Read: ...

_Box = tuple[int, int, int, int]
_Layout = tuple[int, int, int, int, int]

def instruction_sets() -> tuple[str, ...]:
    """Those that the painter can use on this processor, the fastest first."""

def link_ffmpeg(library_path: bytes, /) -> int:
    """Find FFmpeg through a loaded library. Returns libavcodec's major version, or 0 if it is not there."""

def link_libjpeg(library_path: bytes, /) -> bool:
    """Find libjpeg through a loaded library."""

def link_xxhash(library_path: bytes, /) -> bool:
    """Find XXH3 in a loaded library."""

def index_jpeg(file: bytes, /) -> bytes | None:
    """None unless the file is whole, and `decode_jpeg` is sure to make of it what libjpeg does."""

def decode_jpeg(
    file: Any, index: Any, shape: tuple[int, int], box: _Box, instruction_set: int = 0, /
) -> tuple[bytes, _Box, _Layout, int] | None:
    """The planes of a box around `box`, that box, their layout, and where the file's colour profile ends.

    That is 0 if it has none. With an empty index, libjpeg decodes them.
    """

def unpack_tiles(
    tiles: Any, shape: tuple[int, int], layout: _Layout, instruction_set: int = 0, /
) -> bytes | None:
    """The planes of a rectangle of tiles. None if the bytes are not those of such tiles."""

def tone_map(nodes: Any, rgb: Any, /) -> None:
    """In place, as tone_map.h describes."""

def painter(
    frame_shape: tuple[int, int],
    layout: _Layout,
    box: _Box,
    size: tuple[int, int],
    orientation: int,
    kernel: int,
    instruction_set: int = 0,
    /,
) -> Painter | None:
    """As painter.h describes. None for what only the plain way can do."""

def paint(
    painter: Painter,
    y: Any,
    u: Any,
    v: Any,
    strides: Sequence[int],
    matrix: int,
    color_range: int,
    interlaced: bool,
    out: Any,
    /,
) -> bool:
    """From three buffers into `out`. False, with nothing written, if it does not know the colours."""

def paint_part(painter: Painter, planes: Any, box: _Box, tags: tuple[int, int, bool], out: Any, /) -> bool:
    """`paint`, from the planes of a box, which lie end to end. `tags` are the three before `out`."""

def decoder(name: str, pixel_format: str, options: str, tag: int, extradata: bytes, /) -> Decoder: ...
def begin_read(
    decoder: Decoder,
    pages: tuple[tuple[int, bytes], ...],
    outputs: tuple[tuple[Painter, list[int], Any], ...],
    expected: list[int],
    to_hold: list[int],
    resets: int,
    hash_prefix: str | None,
    /,
) -> tuple[Read, list[tuple[int, int]]] | None:
    """Plan to paint each output's frames into its buffer. It gives the ranges of the item to `feed`.

    `pages` are (first row, rows) of the frame table. None if the read cannot be done.
    """

def feed(read: Read, next_range: Any, /) -> bool | None:
    """Whether all frames are painted, or None if it wants the next range."""

def forget(decoder: Decoder, /) -> None:
    """Let go of its position in a track, and of the frames that it holds."""

def num_held(decoder: Decoder, /) -> int: ...
def work_of(read: Read, /) -> tuple[int, list[int], list[int]]:
    """How often it has opened FFmpeg's decoder, the packets that it has sent, and the frames painted."""
