"""From a track of one pack to a track of another: copied, or encoded anew from its own frames."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Iterator
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from lmdbvid.errors import MediaError
from lmdbvid.format.blob import Blob
from lmdbvid.format.spool import Spool, store_array

from .audio.track import AudioTrack, packet_table
from .decode import images
from .decode.pictures import decode_pictures
from .decode.plain import PlainDecoder, decode_run
from .decode.plan import plan_frames, without_shortcuts
from .decode.read import stretches
from .ingest import container_crop
from .ingest.images.common import ImageFacts, image_track
from .ingest.images.pictures import ingest_still
from .ingest.ingester import Settings
from .ingest.spans.cut import copy_packets
from .ingest.thinning import describe_thinning, thin_raw_video
from .ingest.timeline import keep_only, timeline_of
from .ingest.transcode import Transcode, encode_thinned, shrink
from .pixels.orientation import set_orientation, turn_shape, upright
from .track import Track, TrackReader, add_note, extents, set_source_size, was_shrunk

_ENCODED_TWICE = (
    "a picture or video that packing had re-encoded was re-encoded again; a pack of the original files "
    "gives a better copy"
)


def repack_tracks(readers: dict[str, TrackReader], spool: Spool, settings: Settings) -> dict[str, Track]:
    """What packing with `settings` makes of an item's stored frames. Their times and orientation stay.

    A raw stream is thinned like a picture that had equally many frames.
    """
    tracks, kept_by_length = {}, dict[int, NDArray[np.bool_]]()
    for name, reader in sorted(readers.items(), key=lambda pair: "raw" in pair[1].track):
        if "raw" in reader.track:
            track = _repack_raw(reader, spool, kept_by_length.get(reader.num_frames))
        else:
            track = _repack_picture(reader, spool, settings)
        if "is_kept" in track:
            kept_by_length.setdefault(reader.num_frames, track.pop("is_kept"))
        if "source_fps" in reader.track:  # a list speaks of the files that the first pack was made of
            track["source_fps"] = reader.track["source_fps"]
        tracks[name] = track
    return {name: tracks[name] for name in readers}


def _repack_raw(reader: TrackReader, spool: Spool, is_kept: NDArray[np.bool_] | None) -> Track:
    if is_kept is None:
        return _copy_track(reader, spool)
    if reader.track["kind"] == "video":
        track = _copy_track(reader, spool)
        thin_raw_video(track, is_kept, spool)
        return track
    old, whole, kept = reader.track, timeline_of(reader), np.flatnonzero(is_kept)
    files = [spool.append(data) for data in reader.blob.read(extents(reader.packet_rows()[kept]))]
    facts = ImageFacts(old["codec"]["name"], reader.shape, old["orientation"], old["deep"])
    thinned = image_track("images", facts, files, keep_only(whole, kept, whole.fps * is_kept.mean()), spool)
    track = copy.deepcopy(old) | thinned
    track["container"] = old["container"]
    describe_thinning(track, whole, is_kept)
    return track


def _repack_picture(reader: TrackReader, spool: Spool, settings: Settings) -> Track:
    old = reader.track
    is_still = old["fps"] == 0 and old["kind"] == "images"
    if is_still and shrink(reader.shape, settings.short_side) != reader.shape:
        track = _shrink_still(reader, spool, settings.short_side)
    elif settings.transcode and not is_still:
        track = _transcode(reader, spool, settings.transcode)
    else:
        return _copy_track(reader, spool)
    track["deep"], track["damage"] = old["deep"], old["damage"]
    if was_shrunk(old):
        set_source_size(track, old.get("source_size"))
    if "notes" in old:
        track["notes"] = track.get("notes", {}) | old["notes"]
    if old["origin"] == "transcoded":
        add_note(track, _ENCODED_TWICE)
    return track


def copy_sound(sound: AudioTrack, blob: Blob, spool: Spool) -> AudioTrack:
    rows = packet_table(sound, blob).whole()
    return sound | {"table": store_array(spool, copy_packets(rows, blob, spool))}


def _copy_track(reader: TrackReader, spool: Spool) -> Track:
    rows = reader.table.whole().copy()
    rows[: reader.track["packets"]] = copy_packets(reader.packet_rows(), reader.blob, spool)
    track = copy.deepcopy(reader.track)
    track["table"] = store_array(spool, rows)
    return track


def _shrink_still(reader: TrackReader, spool: Spool, short_side: int | None) -> Track:
    data = bytes(next(reader.blob.read(extents(reader.packet_rows()))))
    with images.opened(data) as image:
        return ingest_still(data, image, spool, short_side, keep_damaged=True)


def _transcode(reader: TrackReader, spool: Spool, settings: Transcode) -> Track:
    old = reader.track
    if old["kind"] != "video":
        return encode_thinned(_upright_pictures(reader, spool), timeline_of(reader), spool, settings)
    track = encode_thinned(_video_frames(reader, spool), timeline_of(reader), spool, settings)
    set_orientation(track, old["orientation"])
    track["pixel_aspect"], track["container"] = old["pixel_aspect"], old["container"]
    if crop := old.get("container_crop"):
        height, width = turn_shape(reader.shape, old["orientation"])
        margins = container_crop.Margins(
            top=crop["top"],
            bottom=crop["decoded_height"] - crop["top"] - height,
            left=crop["left"],
            right=crop["decoded_width"] - crop["left"] - width,
        )
        container_crop.apply(track, margins, (crop["decoded_height"], crop["decoded_width"]))
    return track


def _upright_pictures(reader: TrackReader, spool: Spool) -> Iterator[av.VideoFrame]:
    pixels: Any
    for _, pixels in decode_pictures(plan_frames(reader, range(reader.num_frames))):
        spool.tick()
        yield av.VideoFrame.from_ndarray(upright(pixels, reader.track["orientation"]), "rgb24")


def _video_frames(reader: TrackReader, spool: Spool) -> Iterator[av.VideoFrame]:
    """All of them, in order. Packets are fetched as they are needed: an hour may have one keyframe."""
    decoder = PlainDecoder(reader.track["codec"])
    for stretch in stretches(reader, range(reader.num_frames)):
        due = deque(stretch)
        (run,) = plan_frames(reader, stretch).runs()
        for is_second_try in (False, True):
            if is_second_try:
                missing = {packet: frame for packet, frame in run.wanted.items() if frame >= due[0]}
                run = without_shortcuts(reader.table, run, missing)
            for index, frame in decode_run(decoder, reader.blob, run):
                if index != due[0]:
                    break
                due.popleft()
                spool.tick()
                yield frame
            if not due:
                break
        else:
            raise MediaError(f"frame {due[0]} did not come out of its decoder; see `lmdbvid verify --decode`")
