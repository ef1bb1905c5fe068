"""From HDR, or a wide gamut, to what a viewer shows on an ordinary screen.

FFmpeg defines the result, but takes seconds to set it up. So it is sampled once, on a grid of colours. That
table is kept in the machine's cache and with each track that needs it, and pixels are looked up in it.
"""

from __future__ import annotations

import contextlib
import functools
import os
import tempfile
import zlib
from pathlib import Path

import av
import av.filter
import numpy as np
import xxhash
from numpy.typing import NDArray

from lmdbvid.media import core
from lmdbvid.media.packet import make_packet

HDR_TRANSFERS = (16, 18)  # FFmpeg's numbers, which are those of H.273: PQ and HLG
_WIDE_PRIMARIES = (9, 11, 12)  # BT.2020, DCI-P3 and Display P3

_STEP, _SIDE = 8, 33  # the grid has the levels 0, 8, ..., 256
_STRIDES = np.array([_SIDE * _SIDE, _SIDE, 1])
_PIXELS_AT_ONCE = 1 << 16
_TABLES_IN_MEMORY = 32


class ToneMap:
    """Changes C-contiguous 8-bit RGB in place. `stored` is as docs/format.md describes."""

    def __init__(self, stored: bytes) -> None:
        self.stored = stored
        differences = np.frombuffer(zlib.decompressobj().decompress(stored, 3 * _SIDE**3), np.uint8)
        self._nodes = np.zeros(_SIDE**3, "<u8").view("<u2").reshape(-1, 4)
        self._nodes[:, :3] = differences.reshape(-1, 3).cumsum(axis=0, dtype=np.uint8)

    def __call__(self, pixels: NDArray[np.uint8]) -> None:
        if core.BUILT:
            core.native.tone_map(self._nodes, pixels)
            return
        colors = pixels.reshape(-1, 3)
        for start in range(0, len(colors), _PIXELS_AT_ONCE):
            colors[start : start + _PIXELS_AT_ONCE] = self._looked_up(colors[start : start + _PIXELS_AT_ONCE])

    def _looked_up(self, colors: NDArray[np.uint8]) -> NDArray[np.int64]:
        """From four corners of a colour's cell: the first, and a step along each axis, the farthest first."""
        cells, within = np.divmod(colors.astype(np.int64), _STEP)
        axes = np.argsort(-within, axis=1)
        weights = -np.diff(np.take_along_axis(within, axes, axis=1), prepend=_STEP, append=0)
        corners = np.column_stack([cells @ _STRIDES, _STRIDES[axes]]).cumsum(axis=1)
        sums: NDArray[np.int64] = (self._nodes[corners, :3] * weights[..., None]).sum(axis=1)
        return (sums + _STEP // 2) // _STEP


def is_needed(primaries: int, transfer: int) -> bool:
    return transfer in HDR_TRANSFERS or primaries in _WIDE_PRIMARIES


def of_frame(frame: av.VideoFrame) -> ToneMap | None:
    """It depends on how bright the screen was that the video was made on, if the frame says that."""
    if not is_needed(frame.color_primaries, frame.color_trc):
        return None
    screen = frame.side_data.get("MASTERING_DISPLAY_METADATA")
    return of_tags(frame.color_primaries, frame.color_trc, bytes(screen) if screen else b"")


@functools.lru_cache(_TABLES_IN_MEMORY)
def of_tags(primaries: int, transfer: int, screen: bytes = b"") -> ToneMap:
    name = xxhash.xxh3_128_hexdigest(repr((av.ffmpeg_version_info, primaries, transfer, screen)).encode())
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    path = Path(cache, "lmdbvid", "tone-maps", name)
    with contextlib.suppress(OSError, ValueError, zlib.error):
        return ToneMap(path.read_bytes())
    stored = _sampled(primaries, transfer, screen)
    with contextlib.suppress(OSError):  # without a cache, each process samples it
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(stored)
        os.replace(file.name, path)
    return ToneMap(stored)


def _sampled(primaries: int, transfer: int, screen: bytes) -> bytes:
    levels = np.minimum(np.arange(_SIDE) * _STEP * 257, 65535).astype("<u2")
    grid = np.stack(np.meshgrid(levels, levels, levels, indexing="ij"), axis=-1)
    # Through a decoder, since PyAV has no other way to give a frame its screen.
    decoder = av.CodecContext.create("rawvideo", "r")
    decoder.height, decoder.width, decoder.pix_fmt = _SIDE, _SIDE * _SIDE, "rgb48le"
    decoder.color_primaries, decoder.color_trc = primaries, transfer
    side_data = {"mastering_display_metadata": screen} if screen else None
    (frame,) = decoder.decode(make_packet(grid.tobytes(), side_data))
    graph = av.filter.Graph()
    graph.threads = 1
    graph.link_nodes(
        graph.add("buffer", f"video_size={frame.width}x{frame.height}:pix_fmt=rgb48le:time_base=1"),
        graph.add("scale", "out_transfer=bt709:out_primaries=bt709:intent=perceptual"),
        graph.add("format", "rgb48le"),
        graph.add("buffersink"),
    ).configure()
    graph.push(frame)
    nodes = np.rint(graph.vpull().to_ndarray() / 257).astype(np.uint8).reshape(-1, 3)
    return zlib.compress(np.diff(nodes, axis=0, prepend=np.zeros((1, 3), np.uint8)).tobytes())
