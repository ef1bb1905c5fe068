"""Tracks from the files that FFmpeg plays."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

from lmdbvid.errors import MediaError
from lmdbvid.format.spool import Spool
from lmdbvid.media.pixels.orientation import TRANSPOSE, set_orientation
from lmdbvid.media.track import Track, add_notes, keeps_bits

from .indexer import Indexer
from .playback import Excerpt, Playback
from .settings import Target
from .tracks import set_tone_map
from .transcode import encode, encode_thinned

_OTHER_TRACKS = "further video tracks were left out"
_RESIZED = "the picture changes size, and frames of another size are scaled to that of the first"


class IngestedVideo(NamedTuple):
    track: Track
    playback: Playback  # a finished pass over the whole file


def ingest_video(
    file: BinaryIO, spool: Spool, target: Target, *, excerpt: Excerpt | None = None, is_to_cut: bool = False
) -> IngestedVideo:
    """A track that `is_to_cut` has all its shortcuts proved, since its spans cannot go back to its start."""
    play = functools.partial(
        Playback, file, keep_damaged=target.keep_damaged, tick=spool.tick, raw=target.raw, excerpt=excerpt
    )
    if target.codec is None:
        video = _copy(play, spool, is_to_cut=is_to_cut) or _encode(play, spool, target)
    elif target.thinning.fps:
        video = _encode_at_lower_rate(play, spool, target)
    else:
        video = _encode(play, spool, target)
    _describe_source(video.track, video.playback)
    return video


def _copy(play: Callable[[], Playback], spool: Spool, *, is_to_cut: bool) -> IngestedVideo | None:
    """Keep the packets as they are. None, and nothing written, if readers could not decode them alike."""
    size_before = spool.size
    with play() as playback:
        indexer = Indexer(spool, playback.codec)
        for frame in playback.frames(on_packet=indexer.add_packet):
            indexer.add_frame(frame)
        track = indexer.finish(
            playback.timeline(),
            playback.stored_shape,
            playback.packet_stamps(),
            readers_may_check=not (is_to_cut or playback.damage),
        )
    if track is None or playback.has_holes:
        spool.size = size_before
        return None
    set_tone_map(track, playback.tone_map, spool)
    return IngestedVideo(track, playback)


def _encode(play: Callable[[], Playback], spool: Spool, target: Target) -> IngestedVideo:
    with play() as playback:
        if playback.codec.get("hashes_values") and not target.codec:
            raise MediaError(
                "its packets do not decode without their container, as a raw stream's must; "
                "convert it with ffmpeg -c:v ffv1"
            )
        track = encode(playback.frames(), playback.declared_fps, playback.timeline, spool, target)
    return IngestedVideo(track, playback)


def _encode_at_lower_rate(play: Callable[[], Playback], spool: Spool, target: Target) -> IngestedVideo:
    """In two passes: frames are chosen by their times, which are final only after a whole decode."""
    with play() as first_pass:
        for _ in first_pass.frames():
            pass
    with play() as second_pass:
        track = encode_thinned(second_pass.frames(), first_pass.timeline(), spool, target)
    return IngestedVideo(track, first_pass)


def _describe_source(track: Track, playback: Playback) -> None:
    """Add what the packets do not say. Size and pixel aspect are recorded as they are displayed."""
    set_orientation(track, playback.orientation)
    aspect = playback.pixel_aspect
    if playback.orientation & TRANSPOSE:
        aspect = 1 / aspect
    track["pixel_aspect"] = [aspect.numerator, aspect.denominator]
    track["container"] = playback.container_name
    if playback.raw:
        track["raw"] = playback.raw
    else:
        track["deep"] = playback.deep and keeps_bits(track)
    track["damage"] = playback.damage
    add_notes(track, {_OTHER_TRACKS: playback.num_other_streams, _RESIZED: playback.num_resized_frames})
