"""The little that we read of H.264 and HEVC ourselves. It only proposes shortcuts; the proof decides."""

from __future__ import annotations

import re
from collections.abc import Iterator

_START_CODE = re.compile(b"\0\0\1")
_X264_NOTE = re.compile(rb"x264 - core (\d{1,4})")


def layer(codec: str, extradata: bytes, packet: bytes) -> tuple[int, bool]:
    """A packet's temporal layer, and whether it says that nothing in that layer refers to it."""
    if codec == "h264":
        size = (extradata[4] & 3) + 1 if extradata[:1] == b"\1" and len(extradata) > 4 else 0
        units = [(first & 31, first >> 5) for first, _ in _headers(packet, size)]
        # Besides slices (1): SEI, delimiters and filler. Parameter sets would be missed later.
        return 0, (1, 0) in units and all(
            kind in (6, 9, 12) or (kind, used) == (1, 0) for kind, used in units
        )
    if codec == "hevc":
        size = (extradata[21] & 3) + 1 if extradata[:1] == b"\1" and len(extradata) > 21 else 0
        units = [(first >> 1 & 63, second & 7) for first, second in _headers(packet, size)]
        levels = [level for kind, level in units if kind < 32]
        # Even slice types below 15 are unreferenced; 32-34 are parameter sets, and 36-37 end a sequence.
        free = all((kind < 15 and kind % 2 == 0) or kind == 35 or kind > 37 for kind, _ in units)
        return max(levels, default=0), bool(levels) and free
    return 0, False


def _headers(packet: bytes, length_size: int) -> Iterator[tuple[int, int]]:
    """The first two bytes of each NAL unit, which follows its length or, without one, a start code."""
    if not length_size:
        for match in _START_CODE.finditer(packet, 0, len(packet) - 2):
            yield packet[match.end()], packet[match.end() + 1]
        return
    at = length_size
    while at + 2 <= len(packet):
        yield packet[at], packet[at + 1]
        at += int.from_bytes(packet[at - length_size : at]) + length_size


def decoder_options(codec: str, first_packet: bytes) -> dict[str, str]:
    """FFmpeg works around old x264 bugs by a note in the first packet, which later entry points lack."""
    note = _X264_NOTE.search(first_packet[:4096]) if codec == "h264" else None
    return {"x264_build": note[1].decode()} if note else {}
