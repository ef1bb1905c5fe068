"""Proving each shortcut of a plan: it stays only where it gives the frames of a decode from the start."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ..blob import Blob
from . import plan
from .decode import decode_run, frame_hash, open_decoder
from .track import DROPPABLE, KEYFRAME, Codec


def prove(rows: NDArray[np.void], frames: int, codec: Codec, blob: Blob) -> bool:
    """Fill in `entry`, and clear DROPPABLE unless it holds. False if a frame is wrong from any start."""
    shown = rows[:frames]
    entries = np.union1d([0], np.flatnonzero(rows["flags"] & KEYFRAME))
    nearest = _nearest_entry(entries, shown["packet"], len(rows))

    # Each round costs at most one decode of the whole, however many entry points fail.
    shown["entry"] = entries[nearest]
    failed = wrong_frames(rows, np.arange(frames), codec, blob, drop=False)
    for fallback in (np.maximum(nearest - 1, 0), np.zeros_like(nearest)):
        shown["entry"][failed] = entries[fallback[failed]]
        failed = wrong_frames(rows, failed, codec, blob, drop=False)
    if len(failed):
        return False

    if len(wrong_without_droppable(rows, frames, codec, blob)):
        rows["flags"] &= 0xFF ^ DROPPABLE
    return True


def _nearest_entry(entries: NDArray[np.int64], packet: NDArray[np.uint32], packets: int) -> NDArray[np.int64]:
    """For each frame, the place in `entries` of the last one that it follows in both orders."""
    index = np.arange(len(packet))
    frame_of = np.full(packets, -1)
    frame_of[packet] = index
    nearest = np.searchsorted(entries, packet, "right") - 1
    leading = index < frame_of[entries[nearest]]  # in an open GOP, shown before its keyframe
    return np.maximum(nearest - leading, 0)


def wrong_without_droppable(
    rows: NDArray[np.void], frames: int, codec: Codec, blob: Blob
) -> NDArray[np.int64]:
    """The frames that change when every droppable packet is left out."""
    droppable = (rows["flags"] & DROPPABLE).astype(bool)
    others = np.flatnonzero(~droppable[rows["packet"][:frames]] & droppable.any())
    return wrong_frames(rows, others, codec, blob, drop=True)


def wrong_frames(
    rows: NDArray[np.void], indices: NDArray[np.int64], codec: Codec, blob: Blob, *, drop: bool
) -> NDArray[np.int64]:
    """Those of `indices` that are missing or different when decoded from their entry points."""
    right = np.zeros(len(rows), bool)
    ordered = indices[np.argsort(rows["entry"][indices], kind="stable")]
    entries, starts = np.unique(rows["entry"][ordered], return_index=True)
    for entry, group in zip(entries.tolist(), np.split(ordered, starts[1:]), strict=False):
        wanted = dict(zip(rows["packet"][group].tolist(), group.tolist(), strict=True))
        run = plan.run(rows[entry : rows["last"][group].max() + 1], entry, wanted, drop=drop)
        for index, frame in decode_run(open_decoder(codec), codec, blob, run):
            right[index] = frame_hash(frame) == rows["hash"][index]
    return indices[~right[indices]]
