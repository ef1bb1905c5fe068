"""A span of a track that has been written, as a track of its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import av
import numpy as np
from numpy.typing import NDArray

from lmdbvid.format.blob import Blob
from lmdbvid.format.spool import Spool, store_array
from lmdbvid.media.audio import track as audio
from lmdbvid.media.container import MP4
from lmdbvid.media.decode.plan import mean_decodes
from lmdbvid.media.ingest.proof import wrong_frames
from lmdbvid.media.ingest.settings import Target
from lmdbvid.media.ingest.thinning import thin_in_place
from lmdbvid.media.ingest.timeline import Timeline, keep_only
from lmdbvid.media.ingest.tracks import new_track, set_tone_map
from lmdbvid.media.ingest.transcode import encode_thinned
from lmdbvid.media.pixels.orientation import set_orientation
from lmdbvid.media.pixels.reference import reformat
from lmdbvid.media.reading.pictures import frames_of
from lmdbvid.media.reading.tone_maps import tone_map_of
from lmdbvid.media.track import (
    DROPPABLE,
    FRAME_COLUMNS,
    MARK_EVERY,
    Track,
    TrackReader,
    add_notes,
    extents,
    keeps_bits,
    stored_shape,
)


def cut_track(
    source: TrackReader,
    first: int,
    span: Timeline,
    spool: Spool,
    target: Target,
    places: Sequence[int] | None,
) -> Track:
    """The frames of `source` from number `first` on, as many as `span` has times for.

    Of those, only the ones at `places` count, if that is given.
    """
    rows, frames = source.packet_rows(), np.arange(first, first + span.num_frames)
    whole = source.track
    kept = np.arange(len(frames)) if places is None else np.array(places)
    if target.codec:
        span = keep_only(span, kept)
        decoded = _decode(source, frames[kept].tolist())
        track = encode_thinned(decoded, span, spool, target, tone_map_of(source))
        set_orientation(track, whole["orientation"])
    else:
        track = _copy(source, rows, frames, span, spool)
        set_tone_map(track, tone_map_of(source), spool)
        thin_in_place(track, kept, spool)
    # Of the containers, only MP4 can hide the frames that are stored for others to refer to.
    track["container"] = MP4 if track["packets"] > track["frames"] else whole["container"]
    track["orientation"], track["pixel_aspect"] = whole["orientation"], whole["pixel_aspect"]
    track["deep"] = whole["deep"] and keeps_bits(track)
    track["damage"] = whole["damage"]
    if "raw" in whole:
        track["raw"] = whole["raw"]
    add_notes(track, whole.get("notes", {}))
    return track


def _copy(
    source: TrackReader, all_rows: NDArray[np.void], frames: NDArray[np.int64], span: Timeline, spool: Spool
) -> Track:
    """The packets from the frames' first entry point to the last that they need, numbered from 0."""
    shown = all_rows[frames]
    later_last = _later_packet_needed(source, all_rows, frames)
    if later_last is not None:
        shown["last"][shown["entry"] == shown["entry"][-1]] = later_last
    first_packet = int(shown["entry"].min())
    stop_packet = int(shown["last"].max()) + 1

    rows = copy_packets(all_rows[first_packet:stop_packet], source.blob, spool)
    rows["pts"] -= shown["time"][0]
    if later_last is not None:
        rows["flags"] &= ~np.uint8(DROPPABLE)
    shown["time"] = span.frame_ticks
    for name in ("packet", "entry", "last"):
        shown[name] -= first_packet
    for name in FRAME_COLUMNS:
        rows[name] = 0
        rows[name][: len(shown)] = shown[name]

    codec = source.track["codec"].copy()
    codec["side_data"] = {
        number - first_packet: data
        for number, data in codec["side_data"].items()
        if first_packet <= number < stop_packet
    }
    track = new_track(spool, rows, span, kind="video", codec=codec, num_packets=len(rows), shape=source.shape)
    track["decodes"] = mean_decodes(rows, len(shown))
    track["origin"] = source.track["origin"]
    return track


def _later_packet_needed(
    source: TrackReader, rows: NDArray[np.void], frames: NDArray[np.int64]
) -> int | None:
    """After a gradual refresh, a decoder withholds frames until later packets tell it that they are sound.

    An entry point was proved with the packets of all its frames. So where the span ends among those, it is
    proved again. If that fails, this is the last packet of the first proof.
    """
    entry, frame_rows = rows["entry"][frames[-1]], rows[: source.num_frames]
    ours = frames[rows["entry"][frames] == entry]
    proved_last = int(frame_rows["last"][frame_rows["entry"] == entry].max())
    if rows["last"][ours].max() == proved_last:
        return None
    is_wrong = len(wrong_frames(rows, ours, source.track["codec"], source.blob, drop=False)) > 0
    return proved_last if is_wrong else None


def _decode(source: TrackReader, frames: list[int]) -> Iterator[av.VideoFrame]:
    """In the size of the file's first frame."""
    shape = stored_shape(source.track)
    for frame in frames_of(source, frames):
        yield frame if (frame.height, frame.width) == shape else reformat(frame, shape, frame.format.name)


def cut_sound(whole: audio.AudioTrack, blob: Blob, span: Timeline, spool: Spool) -> audio.AudioTrack | None:
    """The sound during the span, after the run-up that a decoder needs. None if there is none then.

    `whole` must have its start on the container's clock.
    """
    rate = whole["codec"]["rate"]
    start_seconds = span.origin_seconds - whole["start"]  # after sample 0
    end_seconds = start_seconds + span.duration_seconds
    start_sample = round(start_seconds * rate)
    stop_sample = min(round(end_seconds * rate), whole["samples"])
    if stop_sample <= max(start_sample, 0):
        return None
    all_rows = audio.packet_table(whole, blob).whole()
    run_up_sample = start_sample - audio.RUN_UP_SECONDS * rate
    first, last = np.searchsorted(all_rows["end"], [run_up_sample, stop_sample]).tolist()
    first = max(0, first - audio.RUN_UP_PACKETS)
    first_sample = max(0, int(all_rows["end"][first - 1])) if first else 0

    rows = copy_packets(all_rows[first : last + 1], blob, spool)
    rows["end"] -= first_sample
    rows["pts"] -= first_sample
    track = whole.copy()
    track["start"] = first_sample / rate - start_seconds
    track["samples"] = stop_sample - first_sample
    track["table"] = store_array(spool, rows)
    track["marks"] = rows["end"][::MARK_EVERY].tobytes()
    return track


def copy_packets(rows: NDArray[np.void], blob: Blob, spool: Spool) -> NDArray[np.void]:
    """Returns their rows, with the new offsets."""
    copied = rows.copy()
    copied["offset"] = [spool.append(data)[0] for data in blob.read(extents(rows))]
    return copied
