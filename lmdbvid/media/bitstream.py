"""The little that we read of H.264 and HEVC ourselves.

A packet of either is a series of NAL units, whose headers give their types.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from lmdbvid.format.blob import Bytes

from .track import Codec

_START_CODE = re.compile(b"\0\0\1")
_X264_VERSION = re.compile(rb"x264 - core (\d{1,4})")
_X264_VERSION_WITHIN_BYTES = 4096

# Extradata as MP4 has it (avcC and hvcC) starts with its version. One of its bytes says how units are framed.
_MP4_EXTRADATA_VERSION = b"\1"
_H264_FRAMING_OFFSET = 4
_HEVC_FRAMING_OFFSET = 21

# Types of unit, from table 7-1 of each standard. A packet that holds a parameter set, or that ends a
# sequence, would be missed later: neither is among the inessential types.
_H264_NON_IDR_SLICE = 1
_H264_IDR_SLICE = 5
_H264_INESSENTIAL = {6, 9, 12}  # SEI, delimiter, filler
_H264_SEI = 6
_H264_PARAMETER_SETS = {7, 8}
_HEVC_PARAMETER_SETS = {32, 33, 34}
_HEVC_SLICES = range(32)
_HEVC_UNREFERENCED_SLICES = range(0, 15, 2)
_HEVC_INESSENTIAL = {35, *range(38, 64)}  # delimiter; filler, SEI and reserved types


class PacketRole(NamedTuple):
    temporal_layer: int  # only the same and higher layers can refer to a packet
    unreferenced: bool  # it says that nothing in its own layer does


def packet_role(codec_name: str, extradata: bytes, packet: bytes) -> PacketRole:
    """This only proposes shortcuts; the packer's proof decides."""
    if codec_name == "h264":
        return _h264_role(_unit_headers(packet, _length_field_bytes(extradata, _H264_FRAMING_OFFSET)))
    if codec_name == "hevc":
        return _hevc_role(_unit_headers(packet, _length_field_bytes(extradata, _HEVC_FRAMING_OFFSET)))
    return PacketRole(0, unreferenced=False)


def _h264_role(headers: Iterator[Bytes]) -> PacketRole:
    """A header's first byte is a zero bit, 2 bits of nal_ref_idc and 5 bits of type."""
    has_slice = False
    for header in headers:
        is_reference, unit_type = header[0] >> 5 != 0, header[0] & 0b11111
        if unit_type == _H264_NON_IDR_SLICE and not is_reference:
            has_slice = True
        elif unit_type not in _H264_INESSENTIAL:
            return PacketRole(0, unreferenced=False)
    return PacketRole(0, unreferenced=has_slice)


def _hevc_role(headers: Iterator[Bytes]) -> PacketRole:
    """A header is a zero bit, 6 bits of type, 6 bits of spatial layer and 3 bits of temporal layer."""
    slice_layers = []
    is_needed = False
    for header in headers:
        unit_type, temporal_layer = (header[0] >> 1) & 0b111111, header[1] & 0b111
        if unit_type in _HEVC_SLICES:
            slice_layers.append(temporal_layer)
        if unit_type not in _HEVC_UNREFERENCED_SLICES and unit_type not in _HEVC_INESSENTIAL:
            is_needed = True
    if not slice_layers:
        return PacketRole(0, unreferenced=False)
    return PacketRole(max(slice_layers), unreferenced=not is_needed)


def _length_field_bytes(extradata: bytes, framing_offset: int) -> int:
    """The size of the length that precedes each unit; 0 if a start code does instead."""
    if extradata.startswith(_MP4_EXTRADATA_VERSION) and len(extradata) > framing_offset:
        return (extradata[framing_offset] & 0b11) + 1
    return 0


def _unit_headers(packet: Bytes, length_field_bytes: int) -> Iterator[Bytes]:
    """The first two bytes of each unit."""
    if not length_field_bytes:
        for start_code in _START_CODE.finditer(packet, 0, len(packet) - 2):
            yield packet[start_code.end() : start_code.end() + 2]
        return
    offset = length_field_bytes
    while offset + 2 <= len(packet):
        yield packet[offset : offset + 2]
        unit_bytes = int.from_bytes(packet[offset - length_field_bytes : offset])
        offset += unit_bytes + length_field_bytes


def decoder_options(codec_name: str, first_packet: bytes) -> dict[str, str]:
    """FFmpeg works around old x264 bugs by a note in the first packet, which later entry points lack."""
    if codec_name != "h264":
        return {}
    version = _X264_VERSION.search(first_packet[:_X264_VERSION_WITHIN_BYTES])
    return {"x264_build": version[1].decode()} if version else {}


def changes_parameters(codec: Codec, number: int, packet: Bytes) -> bool:
    """Whether it tells a decoder something that it still goes by after a flush."""
    if codec["name"] == "hevc":
        headers = _unit_headers(packet, _length_field_bytes(codec["extradata"], _HEVC_FRAMING_OFFSET))
        return any((header[0] >> 1) & 0b111111 in _HEVC_PARAMETER_SETS for header in headers)
    return codec["name"] == "h264" and _h264_changes_parameters(_h264_types(codec, packet), number, packet)


def _h264_types(codec: Codec, packet: Bytes) -> set[int]:
    framing = _length_field_bytes(codec["extradata"], _H264_FRAMING_OFFSET)
    return {header[0] & 0b11111 for header in _unit_headers(packet, framing)}


def _h264_changes_parameters(types: set[int], number: int, packet: Bytes) -> bool:
    has_note = _H264_SEI in types and _X264_VERSION.search(packet[:_X264_VERSION_WITHIN_BYTES]) is not None
    return bool(types & _H264_PARAMETER_SETS) or (has_note and number > 0)  # the first is in the options


def is_plain_h264(codec: Codec, number: int, packet: Bytes, *, is_keyframe: bool) -> bool:
    """Whether the standard allows shortcuts: all of a keyframe is IDR, and no packet has parameters."""
    if codec["name"] != "h264":
        return False
    types = _h264_types(codec, packet)
    slices = {_H264_IDR_SLICE if is_keyframe else _H264_NON_IDR_SLICE}
    return types - _H264_INESSENTIAL == slices and not _h264_changes_parameters(types, number, packet)
