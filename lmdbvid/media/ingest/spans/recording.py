"""A file that spans are cut from. A process keeps what it has learnt of the latest few.

A span is played from the keyframe before it, where the file's survey allows that. Otherwise the whole file is
packed into a scratch file, once. Either gives a proven track, from which the span is cut.
"""

from __future__ import annotations

import contextlib
import functools
import io
from collections.abc import Hashable
from typing import BinaryIO

import numpy as np
import xxhash

from lmdbvid.errors import MediaError
from lmdbvid.format.spool import Spool
from lmdbvid.media.audio.ingest import ingest_audio
from lmdbvid.media.audio.track import AudioTrack
from lmdbvid.media.ingest.files import File, StreamSource
from lmdbvid.media.ingest.playback import Playback, SeekError
from lmdbvid.media.ingest.settings import Target
from lmdbvid.media.ingest.thinning import Thinning
from lmdbvid.media.ingest.timeline import Timeline
from lmdbvid.media.ingest.videos import IngestedVideo, ingest_video
from lmdbvid.media.track import Track, TrackReader, add_note

from .cut import cut_sound, cut_track
from .frames import frames_in
from .survey import Survey, survey

_MAX_RECORDINGS = 16  # an item's cameras are a file each
_ENDS_EARLY = "a span reaches past the end of its file, and ends there"
_UNLISTED_FRAMES = "a video has more frames than the metadata lists, and those were left out"

_recordings: dict[Hashable, Recording] = {}  # the least recently used comes first


def recording_of(media: File, file: BinaryIO, spool: Spool, *, keep_damaged: bool, raw: bool) -> Recording:
    name = xxhash.xxh3_128_digest(media) if isinstance(media, bytes) else media
    key = (name, file.seek(0, io.SEEK_END), keep_damaged, raw)
    recording = _recordings.pop(key, None) or Recording(file, spool, keep_damaged=keep_damaged, raw=raw)
    _recordings[key] = recording
    if len(_recordings) > _MAX_RECORDINGS:
        _recordings.pop(next(iter(_recordings))).close()
    return recording


class Recording:
    def __init__(self, file: BinaryIO, spool: Spool, *, keep_damaged: bool, raw: bool) -> None:
        as_it_is = Target(Thinning(), raw=raw, keep_damaged=keep_damaged)
        self._ingest = functools.partial(ingest_video, target=as_it_is, is_to_cut=True)
        self._keep_damaged = keep_damaged
        self._survey = survey(file, spool.tick)
        self._scratch = spool.scratch()  # holds the whole video and the whole sound, once they are needed
        self._whole: IngestedVideo | str | None = None  # a string says why it cannot be packed
        self._sound: AudioTrack | None = None  # its start is on the container's clock
        self._has_read_sound = False

    def close(self) -> None:
        self._scratch.file.close()

    def cut(
        self, file: BinaryIO, stream: StreamSource, spool: Spool, target: Target
    ) -> tuple[IngestedVideo, Timeline]:
        """The span's track with the playback of the whole file, and the span's times."""
        if self._survey:
            with contextlib.suppress(SeekError):
                return self._cut_from_excerpt(self._survey, file, stream, spool, target)
        whole = self._whole_video(file)
        timeline = whole.playback.timeline()
        frames = frames_in(timeline, stream)
        span = timeline.cut(frames)
        reader = TrackReader(whole.track, self._scratch)
        track = cut_track(reader, frames.start, span, spool, target, stream.frame_places)
        _note_other_end(track, stream, frames, timeline)
        return IngestedVideo(track, whole.playback), span

    def sound(self, file: BinaryIO, playback: Playback, span: Timeline, spool: Spool) -> AudioTrack | None:
        """Takes what `cut` gave."""
        if not self._has_read_sound:
            self._sound = ingest_audio(file, self._scratch, 0.0, playback.clock.shifts("audio"))
            self._has_read_sound = True
        return cut_sound(self._sound, self._scratch, span, spool) if self._sound else None

    def _cut_from_excerpt(
        self, survey: Survey, file: BinaryIO, stream: StreamSource, spool: Spool, target: Target
    ) -> tuple[IngestedVideo, Timeline]:
        is_past_end = _reaches_past_end(stream, survey.timeline)
        damage = survey.playback.damage if is_past_end else None  # which may be why the file ends
        if damage and not self._keep_damaged:
            raise MediaError(f"it is damaged: {damage}; --keep-damaged keeps what decodes")
        frames = frames_in(survey.timeline, stream)
        span = survey.timeline.cut(frames)
        scratch = spool.scratch()
        with scratch.file:
            played = self._ingest(file, scratch, excerpt=survey.excerpt(frames))
            first = _find_span(span, played.playback, survey.playback)
            reader = TrackReader(played.track, scratch)
            track = cut_track(reader, first, span, spool, target, stream.frame_places)
        track["damage"] = track["damage"] or damage
        _note_other_end(track, stream, frames, survey.timeline)
        return IngestedVideo(track, survey.playback), span

    def _whole_video(self, file: BinaryIO) -> IngestedVideo:
        if self._whole is None:
            try:
                self._whole = self._ingest(file, self._scratch)
            except MediaError as error:
                self._whole = str(error)
        if isinstance(self._whole, str):
            raise MediaError(self._whole)
        return self._whole


def _find_span(span: Timeline, excerpt: Playback, whole: Playback) -> int:
    """The number of its first frame in the excerpt, which must show the frames that the survey promised."""
    stamps, promised = excerpt.frame_stamps(), span.origin_ticks + span.frame_ticks
    first = int(np.searchsorted(stamps, promised[0]))
    is_in_order = (np.diff(stamps) > 0).all()
    looks_the_same = (excerpt.stored_shape, excerpt.orientation) == (whole.stored_shape, whole.orientation)
    is_as_promised = np.array_equal(stamps[first : first + len(promised)], promised)
    if not (is_in_order and looks_the_same and is_as_promised):
        raise SeekError
    return first


def _note_other_end(track: Track, stream: StreamSource, frames: range, whole: Timeline) -> None:
    """If the file is longer or shorter than the stream says."""
    if stream.listed_frames and stream.start is None and frames.stop < whole.num_frames:
        add_note(track, _UNLISTED_FRAMES, whole.num_frames - frames.stop)
    if stream.end and _reaches_past_end(stream, whole):
        add_note(track, _ENDS_EARLY)


def _reaches_past_end(stream: StreamSource, whole: Timeline) -> bool:
    return stream.end is None or stream.end > whole.duration_seconds + 2 * whole.tolerance_seconds
