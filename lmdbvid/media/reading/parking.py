"""What a thread keeps between reads: a few cursors, and whether it seems to be sweeping."""

from __future__ import annotations

import itertools
import math
import os
import threading

from lmdbvid.media.track import TrackReader

from .cursor import Cursor

MOST_CURSORS = 4  # so many streams can be swept side by side
KEPT_BYTES = 64 << 20  # at most, in a sweep: for a window's pixels, and again for its decoded frames
GUESSED_BYTES = 4 << 20  # instead, until even steps have shown that it is one
SPARE_BYTES = 16 << 20  # at most, for other decoders that only wait to be reused
_LONGEST_UNEVEN_STRIDE = 8
_MOST_EXPECTED_PER_FRAME = 8


class Parking:
    def __init__(self) -> None:
        self._cursors: list[Cursor] = []  # the least recently used first
        # A sweep goes on from video to video, and jumps where other workers had a batch. So the reads after
        # even steps, one for each stream, are still taken for a sweep. So are a thread's first.
        self._credit = MOST_CURSORS
        self._saw_even_steps = False

    @property
    def kept_bytes(self) -> int:
        """Random reads now and then look like the start of a sweep, and must not pay much for that."""
        return KEPT_BYTES if self._saw_even_steps else GUESSED_BYTES

    def take(self, reader: TrackReader) -> Cursor:
        """The track's cursor, with a spare decoder if there is one for its codec. It is away until `park`."""
        cursor = next((cursor for cursor in self._cursors if cursor.track == reader.identity), None)
        if cursor:
            self._cursors.remove(cursor)
        else:
            cursor = Cursor()
        for other in reversed(self._cursors):
            if cursor.decoder:
                break
            if other.decoder and not other.in_sweep and other.decoder.codec == reader.track["codec"]:
                cursor.decoder, other.decoder = other.decoder, None
        return cursor

    def park(self, cursor: Cursor) -> None:
        del self._cursors[: 1 - MOST_CURSORS]
        sweep_bytes = spare_bytes = 0
        for other in reversed(self._cursors):  # so that the oldest go first
            if other.in_sweep:
                sweep_bytes += other.bytes
                if sweep_bytes > 2 * self.kept_bytes:
                    other.end_sweep()
            if not other.in_sweep:
                spare_bytes += other.bytes
                if spare_bytes > SPARE_BYTES:
                    other.decoder = None
        self._cursors.append(cursor)

    def sweep_grid(self, cursor: Cursor, frames: list[int], num_frames: int) -> int | None:
        """If this read is likely part of a sweep: the distance between the frames that it will want.

        Windows with a stride of 4 that are 6 apart want every second frame. A wrong guess changes no pixel.
        """
        self._credit = MOST_CURSORS if cursor.steps_evenly else self._credit - 1
        self._saw_even_steps = cursor.steps_evenly or (self._saw_even_steps and self._credit >= 0)
        cursor.kept_bytes = self.kept_bytes
        from_the_start = frames[0] == 0 and frames[-1] < num_frames - 1
        if not (self._credit >= 0 or from_the_start or cursor.in_sweep):
            return None
        strides = {later - frame for frame, later in itertools.pairwise(frames)}
        if len(strides) > 1 and max(strides) > _LONGEST_UNEVEN_STRIDE:  # such as segments of a whole video
            return None
        grid = math.gcd(cursor.step, *strides) or 1
        too_fine = (frames[-1] - frames[0]) // grid > _MOST_EXPECTED_PER_FRAME * len(frames)
        return None if too_fine else grid


_thread = threading.local()


def of_this_thread() -> Parking:
    if not hasattr(_thread, "parking"):
        _thread.parking = Parking()
    parking: Parking = _thread.parking
    return parking


def clear() -> None:
    """Let go of all that this thread has parked."""
    _thread.parking = Parking()


os.register_at_fork(after_in_child=clear)
