"""Building a video's frame table while it is decoded once from the start."""

from __future__ import annotations

from typing import Any

import av
import numpy as np
from av.video.frame import PictureType
from numpy.typing import NDArray

from lmdbvid.format.spool import Spool
from lmdbvid.media import bitstream
from lmdbvid.media.decode.decoder import frame_hash, hash_prefix
from lmdbvid.media.decode.plan import mean_decodes
from lmdbvid.media.row_buffer import RowBuffer
from lmdbvid.media.track import DROPPABLE, KEYFRAME, ROW, Codec, Track

from .proof import passes_spot_check, prove
from .timeline import NO_TIME, Ticks, Timeline
from .tracks import new_track

_SIDE_DATA_THAT_CHANGES_PIXELS = ("palette", "new_extradata")
_WEBM_ALPHA = "matroska_block_additional"
_CODECS_WITH_UNREFERENCED_B_FRAMES = {"mpeg1video", "mpeg2video", "mpeg4", "vc1", "wmv3", "rv30", "rv40"}
_NO_PACKET = -1

_PACKET = np.dtype(
    [
        ("offset", "u8"),
        ("size", "u4"),
        ("checksum", "u4"),
        ("is_keyframe", "?"),
        ("is_hidden", "?"),  # it has a frame, which the container says not to show
        ("temporal_layer", "u1"),
        ("unreferenced", "?"),
    ]
)
_FRAME = np.dtype(
    [
        ("packet", "i8"),  # the one whose number it carries
        ("latest_packet", "i8"),  # the last that the decoder had been sent when the frame came out
        ("hash", "u4"),
        ("is_b_frame", "?"),
    ]
)


class Indexer:
    """Takes each packet before the decoder does, and each frame as it comes out."""

    def __init__(self, spool: Spool, codec: Codec) -> None:
        self._spool = spool
        self._codec = codec
        self._packets = RowBuffer(_PACKET)
        self._frames = RowBuffer(_FRAME)
        self._is_plain = not codec.get("hashes_values")  # H.264 whose frames are all alike, so far
        self._hash_prefix = ""

    def add_packet(self, packet: av.Packet[Any]) -> None:
        data, codec, number = bytes(packet), self._codec, len(self._packets)
        if number == 0:
            codec["options"] |= bitstream.decoder_options(codec["name"], data)
        side_data: dict[str, bytes] = {
            entry.data_type: bytes(entry)
            for entry in packet.iter_sidedata()
            if entry.data_type in _SIDE_DATA_THAT_CHANGES_PIXELS
            or (entry.data_type == _WEBM_ALPHA and codec["decoder"].startswith("libvpx"))
        }
        if side_data:
            codec["side_data"][number] = side_data
            self._is_plain = False
        elif self._is_plain:
            self._is_plain = bitstream.is_plain_h264(codec, number, data, is_keyframe=packet.is_keyframe)
        role = bitstream.packet_role(codec["name"], codec["extradata"], data)
        offset, size, checksum = self._spool.append(data)
        self._packets.append(
            offset=offset,
            size=size,
            checksum=checksum,
            is_keyframe=packet.is_keyframe,
            is_hidden=packet.is_discard,
            temporal_layer=role.temporal_layer,
            unreferenced=role.unreferenced and not side_data,
        )

    def add_frame(self, frame: av.VideoFrame) -> None:
        """Its pts must be the number of its packet."""
        self._hash_prefix = self._hash_prefix or hash_prefix(frame)
        self._is_plain &= hash_prefix(frame) == self._hash_prefix and self._hash_prefix.startswith("yuv")
        self._frames.append(
            packet=_NO_PACKET if frame.pts is None else frame.pts,
            latest_packet=len(self._packets) - 1,
            hash=frame_hash(frame, self._codec),
            is_b_frame=frame.pict_type == PictureType.B,
        )

    def finish(
        self,
        timeline: Timeline,
        shape: tuple[int, int],
        packet_stamps: Ticks | None = None,
        *,
        readers_may_check: bool = False,
    ) -> Track | None:
        """Prove the plans and store the table. None if a bare decoder cannot give these frames at all.

        `packet_stamps` are the packets' times on the container's clock, which place those that are not shown.
        """
        packets, frames = self._packets.to_array(), self._frames.to_array()
        if not _each_frame_has_its_own_packet(frames["packet"], len(packets)):
            return None
        rows = np.zeros(len(packets), ROW)
        for name in ("offset", "size", "checksum"):
            rows[name] = packets[name]
        if packet_stamps is not None:
            rows["pts"] = np.where(packet_stamps == NO_TIME, 0, packet_stamps - timeline.origin_ticks)
        rows["pts"][frames["packet"]] = timeline.frame_ticks

        is_whole = _holds_a_whole_frame(packets, frames)
        droppable = self._unreferenced(packets, frames) & is_whole & ~packets["is_keyframe"]
        rows["flags"][packets["is_keyframe"]] = KEYFRAME
        rows["flags"][droppable] = DROPPABLE

        frame_rows = rows[: len(frames)]
        frame_rows["time"] = timeline.frame_ticks
        frame_rows["packet"] = frames["packet"]
        frame_rows["hash"] = frames["hash"]
        frame_rows["last"] = np.where(is_whole[frames["packet"]], frames["packet"], frames["latest_packet"])

        is_regular = readers_may_check and self._is_plain and _came_as_stored(packets, frames, packet_stamps)
        readers_check = is_regular and passes_spot_check(rows, len(frames), self._codec, self._spool)
        if not (readers_check or prove(rows, len(frames), self._codec, self._spool)):
            return None
        track = new_track(
            self._spool, rows, timeline, kind="video", codec=self._codec, num_packets=len(rows), shape=shape
        )
        if readers_check:
            track["hash_prefix"] = self._hash_prefix
        track["decodes"] = mean_decodes(rows, len(frames))
        return track

    def _unreferenced(self, packets: NDArray[np.void], frames: NDArray[np.void]) -> NDArray[np.bool_]:
        """By packet: whether the codec says that no other frame refers to it."""
        in_top_layer = packets["temporal_layer"] == packets["temporal_layer"].max()
        unreferenced: NDArray[np.bool_] = packets["unreferenced"] & in_top_layer
        if self._codec["name"] in _CODECS_WITH_UNREFERENCED_B_FRAMES:
            unreferenced[frames["packet"]] = frames["is_b_frame"]
        return unreferenced


def _each_frame_has_its_own_packet(frame_packets: NDArray[np.int64], num_packets: int) -> bool:
    if frame_packets.min() < 0 or frame_packets.max() >= num_packets:
        return False
    return len(np.unique(frame_packets)) == len(frame_packets)


def _came_as_stored(packets: NDArray[np.void], frames: NDArray[np.void], stamps: Ticks | None) -> bool:
    """Whether each packet that is shown gave a frame, in the order that the container has."""
    is_complete = len(frames) == np.count_nonzero(~packets["is_hidden"])
    return is_complete and stamps is not None and bool((np.diff(stamps[frames["packet"]]) > 0).all())


def _holds_a_whole_frame(packets: NDArray[np.void], frames: NDArray[np.void]) -> NDArray[np.bool_]:
    """By packet. One without a frame may hold the rest of the frame before it, such as its second field."""
    starts_frame = packets["is_hidden"].copy()
    starts_frame[frames["packet"]] = True
    next_starts_frame = np.append(starts_frame[1:], True)
    is_whole: NDArray[np.bool_] = starts_frame & next_starts_frame
    return is_whole
