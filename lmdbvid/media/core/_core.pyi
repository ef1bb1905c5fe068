from collections.abc import Sequence
from typing import Any, final

@final
class Painter: ...

@final
class Decoder: ...

def instruction_sets() -> tuple[str, ...]:
    """Those that the painter can use on this processor, the fastest first."""

def link_ffmpeg(library_path: bytes, /) -> int:
    """Find FFmpeg through a loaded library. Returns libavcodec's major version, or 0 if it is not there."""

def link_libjpeg(library_path: bytes, /) -> bool:
    """Find libjpeg through a loaded library."""

def decode_jpeg(file: bytes, y: Any, u: Any, v: Any, strides: Sequence[int], /) -> bool:
    """Into three buffers, as jpeg.h describes."""

def painter(
    frame_shape: tuple[int, int],
    layout: tuple[int, int, int, int, bool],
    box: tuple[int, int, int, int],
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

def decoder(name: str, pixel_format: str, options: str, tag: int, extradata: bytes, /) -> Decoder: ...
def decode(
    decoder: Decoder, feeds: list[Any], outputs: list[tuple[Painter, Any]], /
) -> list[tuple[int, bool, bool]] | None:
    """Carry out each Feed, and return its Progress. None if a frame did not suit its painter.

    Here a target is (packet, the number of an output, the frame's position in that output's buffer).
    """

def hold_only(decoder: Decoder, packets: list[int], /) -> list[int]:
    """Let go of all other frames, and return which of these it holds."""
