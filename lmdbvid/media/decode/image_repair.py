"""Rewriting the bytes of a JPEG or PNG that viewers show and Pillow refuses.

Pillow's own switch, `LOAD_TRUNCATED_IMAGES`, holds for the whole process, and does not tell a missing end
marker from missing pixels.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

_JPEG_START = b"\xff\xd8"
_JPEG_END = b"\xff\xd9"
_JPEG_MARKER = re.compile(b"\xff[\xc0-\xcf\xd9-\xfe]")  # not restart markers, which lie among the pixels
_JPEG_FRAMES = (0xC0, 0xC1, 0xC2, 0xC9, 0xCA)
_JPEG_PROGRESSIVE_FRAMES = (0xC2, 0xCA)
_JPEG_SCAN = 0xDA
_JPEG_METADATA = range(0xE0, 0xFF)
_JPEG_COLOR_MODELS = (0xE0, 0xEE)  # JFIF and Adobe say what the components mean
_JPEG_EXIF = b"Exif\0\0"
_JPEG_PROFILE = b"ICC_PROFILE\0"
_JPEG_COEFFICIENTS = 64  # in a block
# Arbitrary coded pixels, before and after each of the eight restart markers.
_NOISE = bytes(range(0x35, 0xF5, 3))
_JPEG_FILLER = _NOISE + b"".join(bytes([0xFF, marker]) + _NOISE for marker in range(0xD0, 0xD8))

_PNG_START = b"\x89PNG\r\n\x1a\n"
_PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"IDAT", b"acTL", b"fcTL", b"fdAT")
_PNG_CHUNKS_IF_INTACT = (b"eXIf", b"tRNS", b"cICP")  # orientation, transparency and colours
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"


class _Segment(NamedTuple):
    marker: int
    content: bytes
    start: int  # of its marker, in the file
    stop: int  # for a scan, after its coded pixels


def without_metadata(data: bytes) -> bytes:
    """The file with only what decides its pixels and its orientation. Other formats stay as they are."""
    if data.startswith(_PNG_START):
        return b"".join([_PNG_START, *_needed_png_chunks(data), _PNG_END])
    if data.startswith(_JPEG_START):
        needed = [data[segment.start : segment.stop] for segment in _segments(data) if _is_needed(segment)]
        return b"".join([_JPEG_START, *needed, _JPEG_END])
    return data


def with_end_marker(jpeg: bytes) -> bytes:
    """Closed after its last scan. Decoders fill in what is missing: with grey, or without fine detail."""
    return _up_to_last_pixels(jpeg) + _JPEG_END


def with_filler(jpeg: bytes) -> bytes:
    """With noise after its last scan. That changes the picture only if the scan was cut short."""
    return _up_to_last_pixels(jpeg) + _JPEG_FILLER + _JPEG_END


def has_all_scans(jpeg: bytes) -> bool:
    """Whether every coefficient of every component has a scan that brings its last bit."""
    missing: set[tuple[int, int]] = set()
    is_progressive = False
    for marker, content, _, _ in _segments(jpeg):
        if marker in _JPEG_FRAMES:
            is_progressive = marker in _JPEG_PROGRESSIVE_FRAMES
            component_ids = content[6::3]
            missing = {(id_, number) for id_ in component_ids for number in range(_JPEG_COEFFICIENTS)}
        elif marker == _JPEG_SCAN:
            component_ids = content[1:-3:2]
            first, last, bits = content[-3:] if is_progressive else (0, _JPEG_COEFFICIENTS - 1, 0)
            bits_left = bits & 0x0F
            if bits_left == 0:
                missing -= {(id_, number) for id_ in component_ids for number in range(first, last + 1)}
    return not missing


def jpeg_profile(header: bytes) -> bytes:
    """The colour profile in the first bytes of a JPEG. It may lie in several numbered segments."""
    pieces = sorted(one.content for one in _segments(header) if one.content.startswith(_JPEG_PROFILE))
    return b"".join([piece[len(_JPEG_PROFILE) + 2 :] for piece in pieces])  # after its number and their count


def _up_to_last_pixels(jpeg: bytes) -> bytes:
    stop = max((segment.stop for segment in _segments(jpeg) if segment.marker == _JPEG_SCAN), default=0)
    return jpeg[:stop].rstrip(b"\xff")  # half a marker


def _segments(jpeg: bytes) -> Iterator[_Segment]:
    """Each is a marker of two bytes, a length of two that counts itself, and content. None is cut short."""
    offset = len(_JPEG_START)
    while (found := _JPEG_MARKER.search(jpeg, offset)) and found[0] != _JPEG_END:
        marker, content_start = found[0][1], found.end() + 2
        offset = max(content_start, found.end() + int.from_bytes(jpeg[found.end() : content_start]))
        if offset > len(jpeg):
            return
        content = jpeg[content_start:offset]
        if marker == _JPEG_SCAN:
            following = _JPEG_MARKER.search(jpeg, offset)
            offset = following.start() if following else len(jpeg)
        yield _Segment(marker, content, found.start(), offset)


def _is_needed(segment: _Segment) -> bool:
    if segment.marker in _JPEG_COLOR_MODELS:
        return len(segment.content) >= 12  # Pillow fails on one that is too short to say anything
    if segment.content.startswith(_JPEG_PROFILE):
        return len(segment.content) > len(_JPEG_PROFILE) + 2
    return segment.marker not in _JPEG_METADATA or segment.content.startswith(_JPEG_EXIF)


def _needed_png_chunks(png: bytes) -> Iterator[bytes]:
    """Each is a length of four bytes, a name of four, content, and a checksum of the name and content."""
    offset = len(_PNG_START)
    while offset < len(png):
        length_bytes = int.from_bytes(png[offset : offset + 4])
        chunk = png[offset : offset + length_bytes + 12]
        name = chunk[4:8]
        if name == b"IEND":
            return
        if name in _PNG_PIXEL_CHUNKS:
            if len(chunk) < length_bytes + 12:
                # What follows a chunk that is cut short would be read as its pixels, so close it.
                body = chunk[4 : length_bytes + 8]
                chunk = (len(body) - 4).to_bytes(4) + body + zlib.crc32(body).to_bytes(4)
            yield chunk
        elif name in _PNG_CHUNKS_IF_INTACT and zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            yield chunk
        offset += length_bytes + 12
