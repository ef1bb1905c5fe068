"""From a track of one pack to a track of another: copied, or encoded anew from its own frames."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmdbvid.format.blob import Blob, Bytes
from lmdbvid.format.spool import Spool, store_array

from .audio.track import AudioTrack, packet_table
from .decode import images, jpeg
from .decode.plan import plan_frames
from .ingest import container_crop
from .ingest.images.common import set_indexes, suits_tiles
from .ingest.images.pictures import lossless_values, shrunk_still
from .ingest.ingester import Settings
from .ingest.spans.cut import copy_packets
from .ingest.thinning import describe_thinning, thin_raw_video
from .ingest.tiles import Frame
from .ingest.timeline import keep_only, timeline_of
from .ingest.transcode import Transcode, encode, encode_thinned, shrink
from .pixels.orientation import set_orientation, turn_shape, turned
from .pixels.values import Values
from .reading.pictures import decode_pictures, iter_pictures
from .tiles.planes import as_8_bit_rgb
from .track import MARK_EVERY, Track, TrackReader, add_note, extents, set_source_size, was_shrunk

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
        track = _repack(reader, spool, settings, kept_by_length.get(reader.num_frames))
        if "is_kept" in track:
            kept_by_length.setdefault(reader.num_frames, track.pop("is_kept"))
        if "source_fps" in reader.track:  # a list speaks of the files that the first pack was made of
            track["source_fps"] = reader.track["source_fps"]
        tracks[name] = track
    return {name: tracks[name] for name in readers}


def _repack(
    reader: TrackReader, spool: Spool, settings: Settings, is_kept: NDArray[np.bool_] | None
) -> Track:
    """`is_kept` is what an earlier picture of its length has kept."""
    old, is_raw = reader.track, "raw" in reader.track
    transcode, is_still = settings.transcode_for(raw=is_raw), old["fps"] == 0 and old["kind"] != "video"
    shrinks = not is_raw and shrink(reader.shape, settings.short_side) != reader.shape
    if transcode and transcode.is_lossless and _stays_files(reader, is_still=is_still, shrinks=shrinks):
        kept = np.arange(1) if is_still else transcode.thin(timeline_of(reader))[0]
        transcode, is_kept = None, np.isin(np.arange(reader.num_frames), kept)
    elif not is_raw:
        is_kept = None
    if transcode and (transcode.is_lossless or not is_still):
        track = _transcode(reader, spool, transcode)
    elif is_still and shrinks:
        ((_, pixels),) = decode_pictures(plan_frames(reader, [0]))
        track = shrunk_still(as_8_bit_rgb(np.asarray(pixels)), old["orientation"], spool, settings.short_side)
    else:
        return _copy(reader, spool, is_kept)
    if is_raw:
        track["raw"] = old["raw"]
    track["deep"], track["damage"] = old["deep"], old["damage"]
    if was_shrunk(old):
        set_source_size(track, old.get("source_size"))
    if "notes" in old:
        track["notes"] = track.get("notes", {}) | old["notes"]
    if old["origin"] == "transcoded" and "tiles" not in (old["kind"], track["kind"]):
        add_note(track, _ENCODED_TWICE)
    return track


def copy_sound(sound: AudioTrack, blob: Blob, spool: Spool) -> AudioTrack:
    rows = packet_table(sound, blob).whole()
    return sound | {"table": store_array(spool, copy_packets(rows, blob, spool))}


def _stays_files(reader: TrackReader, *, is_still: bool, shrinks: bool) -> bool:
    """As when its files are packed with the lossless codec."""
    if reader.track["kind"] != "images" or (shrinks and not is_still):
        return False
    with images.opened(reader.blob.read_one(reader.files_of([0])[0])) as image:
        return not suits_tiles(image, raw="raw" in reader.track)


def _copy(reader: TrackReader, spool: Spool, is_kept: NDArray[np.bool_] | None) -> Track:
    """With only the frames that are kept, if that is given. JPEGs get their indexes anew."""
    old, rows, whole = reader.track, reader.table.whole().copy(), timeline_of(reader)
    track, kept = (
        copy.deepcopy(old),
        np.arange(reader.num_frames) if is_kept is None else np.flatnonzero(is_kept),
    )
    if old["kind"] in ("video", "animation"):
        rows[: old["packets"]] = copy_packets(reader.packet_rows(), reader.blob, spool)
        track["table"] = store_array(spool, rows)
        if is_kept is not None and not is_kept.all():
            thin_raw_video(track, is_kept, spool)
        return track
    rows, indexes = rows[kept], []
    for number, data in enumerate(reader.blob.read(extents(rows))):
        rows["offset"][number] = spool.append(data)[0]
        indexes.append(spool.append(b"" if "raw" in old else jpeg.make_index(bytes(data))))
    if len(kept) < reader.num_frames:
        thinned = keep_only(whole, kept, whole.fps * len(kept) / reader.num_frames)
        rows["time"] = rows["pts"] = thinned.frame_ticks
        rows["packet"] = rows["entry"] = rows["last"] = np.arange(len(kept))
        track["frames"] = track["packets"] = len(kept)
        track["fps"], track["marks"] = thinned.fps, rows["time"][::MARK_EVERY].tobytes()
        describe_thinning(track, whole, kept)
    track["table"] = store_array(spool, rows)
    set_indexes(track, indexes, spool)
    return track


def _transcode(reader: TrackReader, spool: Spool, settings: Transcode) -> Track:
    old, timeline = reader.track, timeline_of(reader)
    is_turned_later = old["kind"] in ("video", "tiles")  # as when their sources are packed
    frames = _frames(reader, spool, all_bits=settings.is_lossless, upright=not is_turned_later)
    if old["fps"]:
        track = encode_thinned(frames, timeline, spool, settings)
    else:
        track = encode(frames, Fraction(0), lambda: timeline, spool, settings)
    if settings.is_lossless or old["container"] != "folder":
        track["container"] = old["container"]
    if is_turned_later:
        set_orientation(track, old["orientation"])
        track["pixel_aspect"] = old["pixel_aspect"]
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


def _frames(reader: TrackReader, spool: Spool, *, all_bits: bool, upright: bool) -> Iterator[Frame]:
    track = reader.track
    pictures: Iterable[Any] = (picture for _, picture in iter_pictures(reader, range(reader.num_frames)))
    if all_bits and track["kind"] == "images" and "raw" not in track:
        pictures = map(_with_all_bits, reader.blob.read(extents(reader.packet_rows())))
    for picture in pictures:
        spool.tick()
        yield np.ascontiguousarray(turned(picture, track["orientation"])) if upright else picture


def _with_all_bits(file: Bytes) -> Values:
    with images.opened(file) as image:
        return lossless_values(image, bytes(file))
