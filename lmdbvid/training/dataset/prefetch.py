"""Asking for a remote sample's bytes before its turn, without decoding, and without any code of the user's.

The sample is planned a second time when it is read. So a wrong guess here costs time, and changes no sample.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from lmdbvid.format.blob import ByteRange
from lmdbvid.io.folder import Folder
from lmdbvid.media.decode.cursor import ranges_to_read
from lmdbvid.packs.store import Videos
from lmdbvid.packs.video import Video, plan_of

from .pickers import Clip, Picker, Segments
from .resample import buckets_behind
from .views import Views
from .windows import Windows

WHOLE_ITEM_BYTES = 4 << 20  # fetching this much takes about as long as waiting for one more request


class Prefetching(Protocol):
    """Our datasets."""

    @property
    def rows(self) -> Videos: ...

    def prefetch_sample(self, index: int, seeds: Sequence[int] | None) -> None:
        """`seeds` are the sampler's or a draw from torch, and None if they cannot be known yet."""


def remote_folder(rows: Videos) -> Folder | None:
    folder = rows.row_table.pack.folder
    return folder if folder.is_remote else None


def can_foresee(frames: Picker | Windows, *, with_seeds: bool) -> bool:
    """Whether choosing the frames early runs only our own code, and chooses the same."""
    if isinstance(frames, Windows):
        return type(frames) is Windows and frames.pick is None
    if isinstance(frames, Clip | Segments):
        return type(frames) in (Clip, Segments) and (with_seeds or frames.views is not None)
    buckets = buckets_behind(frames)
    return with_seeds and buckets is not None and buckets.is_built_in()


def packet_ranges(streams: Mapping[str, Video], views: Views, *, may_sweep: bool) -> list[ByteRange]:
    plans = [plan_of(stream, views.clips_of(name, stream)) for name, stream in streams.items()]
    return [found for plan in plans for found in ranges_to_read(plan, may_sweep=may_sweep)]


def fetch_ranges(video: Video, ranges: Iterable[ByteRange]) -> None:
    if video.key:
        video.item.blob.hold(sorted(ranges))


def fetch_whole_if_small(video: Video) -> None:
    """For a sample whose frames cannot be foreseen."""
    if video.item.blob.size <= WHOLE_ITEM_BYTES:
        fetch_ranges(video, [(0, video.item.blob.size)])
