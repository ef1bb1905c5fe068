"""Proving each shortcut of a plan: it stays only where it gives the frames of a decode from the start.

There are two shortcuts: starting at a later packet (an entry point), and leaving out droppable packets.

Plain H.264 allows both by its standard. Only hidden damage can spoil them, so there a few are tried, and
readers check the others as they take them.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from lmdbvid.format.blob import Blob
from lmdbvid.media.decode import plan
from lmdbvid.media.decode.decoder import frame_hash
from lmdbvid.media.decode.plain import PlainDecoder
from lmdbvid.media.track import DROPPABLE, KEYFRAME, Codec

_TRIED_PACKETS = 9  # from the first entry point and from the last


def passes_spot_check(rows: NDArray[np.void], num_frames: int, codec: Codec, blob: Blob) -> bool:
    """Fill in `entry` for plain H.264. This finds the faults that all of its shortcuts would have."""
    frame_rows = rows[:num_frames]
    keyframes = np.flatnonzero(rows["flags"] & KEYFRAME)
    if not len(keyframes) or keyframes[0] != 0:
        return False
    entries = frame_rows["entry"] = keyframes[np.searchsorted(keyframes, frame_rows["packet"], "right") - 1]
    is_early = np.isin(entries, entries[[0, -1]]) & (frame_rows["packet"] - entries < _TRIED_PACKETS)
    tried = np.flatnonzero(is_early & (rows["flags"][frame_rows["packet"]] & DROPPABLE == 0))
    return bool((np.diff(entries) >= 0).all()) and not len(wrong_frames(rows, tried, codec, blob, drop=True))


def prove(rows: NDArray[np.void], num_frames: int, codec: Codec, blob: Blob) -> bool:
    """Fill in `entry`, and clear DROPPABLE unless it holds. False if a frame is wrong from any start."""
    frame_rows = rows[:num_frames]
    entry_packets = np.union1d([0], np.flatnonzero(rows["flags"] & KEYFRAME))
    nearest = _nearest_entry(entry_packets, frame_rows["packet"], len(rows))
    one_earlier = np.maximum(nearest - 1, 0)
    very_first = np.zeros_like(nearest)

    # Each round costs at most one decode of the whole, however many entry points fail.
    unproven = np.arange(num_frames)
    for choice in (nearest, one_earlier, very_first):
        frame_rows["entry"][unproven] = entry_packets[choice[unproven]]
        unproven = wrong_frames(rows, unproven, codec, blob, drop=False)
    if len(unproven):
        return False

    if len(wrong_without_droppable(rows, num_frames, codec, blob)):
        rows["flags"] &= ~np.uint8(DROPPABLE)
    return True


def _nearest_entry(
    entry_packets: NDArray[np.int64], frame_packets: NDArray[np.uint32], num_packets: int
) -> NDArray[np.int64]:
    """For each frame, the position in `entry_packets` of the last one that is decoded and shown before it.

    In an open GOP, frames 0 1 2 3 may be packets 0 2 3 1, with keyframes in packets 0 and 1. Frames 1 and 2
    are decoded after packet 1, but shown before it, so they start from packet 0.
    """
    frames = np.arange(len(frame_packets))
    frame_of_packet = np.full(num_packets, -1)
    frame_of_packet[frame_packets] = frames
    nearest = np.searchsorted(entry_packets, frame_packets, "right") - 1
    shown_before_entry = frames < frame_of_packet[entry_packets[nearest]]
    nearest[shown_before_entry] -= 1
    return np.maximum(nearest, 0)


def wrong_without_droppable(
    rows: NDArray[np.void], num_frames: int, codec: Codec, blob: Blob
) -> NDArray[np.int64]:
    """The frames that change when every droppable packet is left out."""
    droppable = (rows["flags"] & DROPPABLE).astype(bool)
    if not droppable.any():
        return np.empty(0, np.int64)
    remaining_frames = np.flatnonzero(~droppable[rows["packet"][:num_frames]])
    return wrong_frames(rows, remaining_frames, codec, blob, drop=True)


def wrong_frames(
    rows: NDArray[np.void], frames: NDArray[np.int64], codec: Codec, blob: Blob, *, drop: bool
) -> NDArray[np.int64]:
    """Those of `frames` that are missing or different when decoded from their entry points."""
    is_right = np.zeros(len(rows), bool)
    by_entry = frames[np.argsort(rows["entry"][frames], kind="stable")]
    entries, group_starts = np.unique(rows["entry"][by_entry], return_index=True)
    groups = np.split(by_entry, group_starts[1:])
    for entry, group in zip(entries.tolist(), groups, strict=False):
        frame_by_packet = dict(zip(rows["packet"][group].tolist(), group.tolist(), strict=True))
        last_packet = rows["last"][group].max()
        run = plan.plan_run(rows[entry : last_packet + 1], entry, frame_by_packet, drop=drop)
        for index, frame in PlainDecoder(codec).frames(blob, run):
            is_right[index] = frame_hash(frame, codec) == rows["hash"][index]
    return frames[~is_right[frames]]
