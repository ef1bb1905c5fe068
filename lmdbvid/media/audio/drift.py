"""Keeping counted samples in step with the container's clock."""

from __future__ import annotations

from collections import deque

from lmdbvid.media.clock import SLACK_SECONDS

_ROUNDING_SECONDS = 0.002  # containers round times to the millisecond
_NOTICEABLE_SECONDS = 0.02
# A clock is trusted if, of its latest steps, few differ from the length of the sound between them.
_REMEMBERED_STEPS = 16
_MAX_UNEVEN_STEPS = 3
_MIN_TRUSTED_PACKETS = 8


class Drift:
    """Decides when to correct a difference. Many recorders stamp packets unevenly, though none is missing."""

    def __init__(self, *, has_picture: bool) -> None:
        self._has_picture = has_picture
        self._were_uneven = deque[bool](maxlen=_REMEMBERED_STEPS)
        self._expected_seconds: float | None = None
        self._num_packets = 0
        self._is_catching_up = False

    def correction_seconds(
        self, due_seconds: float | None, played_seconds: float, packet_seconds: float, *, is_join: bool
    ) -> float:
        """Positive: the silence to put before a packet. Negative: it is late, and is to be left out.

        If 1.0 s has played, a packet that is due at 1.5 s gets 0.5 s of silence. At a join, packets of 20 ms
        that are due at 0.96 and 0.98 s are left out, and the next one is on time.
        """
        expected_seconds = self._expected_seconds
        is_uneven = self._record_step(due_seconds, packet_seconds)
        if due_seconds is None and self._is_catching_up:
            due_seconds = expected_seconds
        if due_seconds is None:
            return 0.0
        early_seconds = due_seconds - played_seconds
        if not self._has_picture:
            return early_seconds if early_seconds > SLACK_SECONDS else 0.0

        is_trusted = self._num_packets > _MIN_TRUSTED_PACKETS and sum(self._were_uneven) <= _MAX_UNEVEN_STEPS
        limit_seconds = _NOTICEABLE_SECONDS if is_uneven else SLACK_SECONDS
        is_real = is_join or (is_trusted and (self._is_catching_up or abs(early_seconds) > limit_seconds))
        self._is_catching_up = is_real and early_seconds < -packet_seconds / 2
        if self._is_catching_up:
            return early_seconds
        if early_seconds > (_ROUNDING_SECONDS if is_real else SLACK_SECONDS):
            return early_seconds
        return 0.0

    def _record_step(self, due_seconds: float | None, packet_seconds: float) -> bool:
        """Whether the packet is due at another time than the end of the one before."""
        self._num_packets += 1
        is_uneven = False
        if due_seconds is not None:
            if self._expected_seconds is not None:
                is_uneven = abs(due_seconds - self._expected_seconds) > _ROUNDING_SECONDS
                self._were_uneven.append(is_uneven)
            self._expected_seconds = due_seconds
        if self._expected_seconds is not None:
            self._expected_seconds += packet_seconds
        return is_uneven
