"""A packet for a decoder, from bytes."""

from __future__ import annotations

from typing import Any

import av
from av.packet import PacketSideData, packet_sidedata_type_from_literal

from lmdbvid.format.blob import Bytes


def make_packet(data: Bytes, side_data: dict[str, bytes] | None = None) -> av.Packet[Any]:
    # A copy, because decoders read past the end, and only FFmpeg's own packets have the zeros for that.
    packet: av.Packet[Any] = av.Packet(len(data))
    packet.update(data)  # type: ignore[arg-type]
    for name, value in side_data.items() if side_data else ():
        side = PacketSideData(packet_sidedata_type_from_literal(name), len(value))  # type: ignore[arg-type,call-arg]
        side.update(value)
        packet.set_sidedata(side)
    return packet
