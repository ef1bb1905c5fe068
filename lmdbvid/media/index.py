"""Building a video's frame table while it is decoded once from the start."""

from __future__ import annotations

from array import array
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from ..blob import Spool
from . import bitstream
from .decode import frame_hash
from .plan import mean_decodes
from .proof import prove
from .timeline import NO_TIME, Timeline
from .track import DROPPABLE, KEYFRAME, ROW, Codec, Track, new_track

_SIDE_DATA = ("palette", "new_extradata")  # the kinds that change pixels
_PLAIN_B_FRAMES = {"mpeg1video", "mpeg2video", "mpeg4", "vc1", "wmv3", "rv30", "rv40"}  # never references
_B_FRAME = 3


class Indexer:
    def __init__(self, spool: Spool, codec: Codec) -> None:
        self._spool, self._codec = spool, codec
        self._packets = array("q")  # offset, size, checksum, keyframe, hidden, layer, unreferenced
        self._frames = array("q")  # packet, packets sent when it came out, hash, B-frame

    def add_packet(self, packet: av.Packet[Any]) -> None:
        data, codec, number = bytes(packet), self._codec, len(self._packets) // 7
        if number == 0:
            codec["options"] = bitstream.decoder_options(codec["name"], data)
        side = {s.data_type: bytes(s) for s in packet.iter_sidedata() if s.data_type in _SIDE_DATA}
        if side:
            codec["side_data"][number] = side
        layer, free = bitstream.layer(codec["name"], codec["extradata"], data)
        self._packets.extend(
            (*self._spool.append(data), packet.is_keyframe, packet.is_discard, layer, free and not side)
        )

    def add_frame(self, frame: av.VideoFrame) -> None:
        packet = -1 if frame.pts is None else frame.pts
        self._frames.extend((packet, len(self._packets) // 7, frame_hash(frame), frame.pict_type == _B_FRAME))

    def finish(
        self, line: Timeline, shape: tuple[int, int], stamps: NDArray[np.int64] | None = None
    ) -> Track | None:
        """Prove the plans and store the table. None if a bare decoder cannot give these frames at all.

        `stamps` are the packets' own times, which place those that are not shown.
        """
        offset, size, checksum, keyframe, hidden, layer, free = (
            np.frombuffer(self._packets, np.int64).reshape(-1, 7).T
        )
        packet, sent, hashes, b_frame = np.frombuffer(self._frames, np.int64).reshape(-1, 4).T
        packets, frames = len(offset), len(packet)
        if packet.min() < 0 or packet.max() >= packets or len(np.unique(packet)) < frames:
            return None
        rows = np.zeros(packets, ROW)
        rows["offset"], rows["size"], rows["checksum"] = offset, size, checksum
        shown = rows[:frames]
        shown["time"], shown["packet"], shown["hash"] = line.times, packet, hashes
        if stamps is not None:
            rows["pts"] = np.where(stamps == NO_TIME, 0, stamps - line.origin)
        rows["pts"][packet] = line.times

        # A packet without a frame may hold the rest of the one before it, such as its second field.
        has_frame = np.append(hidden, 1).astype(bool)
        has_frame[packet] = True
        shown["last"] = np.where(has_frame[packet + 1], packet, sent - 1)
        free = (free == 1) & (layer == layer.max())
        if self._codec["name"] in _PLAIN_B_FRAMES:
            free[packet] = b_frame
        droppable = free & has_frame[:-1] & has_frame[1:] & (keyframe == 0)
        rows["flags"] = keyframe * KEYFRAME + droppable * DROPPABLE

        if not prove(rows, frames, self._codec, self._spool):
            return None
        track = new_track(
            self._spool,
            rows,
            kind="video",
            codec=self._codec,
            frames=frames,
            packets=packets,
            shape=shape,
            time_base=line.time_base,
            duration=line.duration,
            fps=line.fps,
        )
        track["decodes"] = mean_decodes(rows, frames)
        return track
