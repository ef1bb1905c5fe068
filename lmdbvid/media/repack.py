"""From a track of one pack to a track of another: copied, or encoded anew from its own frames."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterator

from lmdbvid.format.blob import Blob
from lmdbvid.format.spool import Spool, store_array

from .audio.track import AudioTrack, packet_table
from .decode import jpeg
from .ingest import container_crop
from .ingest.images.common import set_indexes
from .ingest.images.tracks import ingest_animation, ingest_images, ingest_still, shrunk_still
from .ingest.settings import Settings, Target, times_as_large
from .ingest.spans.cut import copy_packets
from .ingest.thinning import Thinning, thin_in_place
from .ingest.tiles import Frame
from .ingest.timeline import timeline_of
from .ingest.tracks import set_tone_map
from .ingest.transcode import encode_thinned
from .pixels.orientation import set_orientation, turned
from .reading.pictures import frames_of
from .reading.tone_maps import tone_map_of
from .tiles.planes import as_8_bit_rgb
from .track import (
    Track,
    TrackReader,
    add_note,
    extents,
    keeps_bits,
    set_source_size,
    stored_shape,
    was_shrunk,
)

_ENCODED_TWICE = (
    "a picture or video that packing had re-encoded was re-encoded again; a pack of the original files "
    "gives a better copy"
)


def repack_tracks(readers: dict[str, TrackReader], spool: Spool, settings: Settings) -> dict[str, Track]:
    """What packing with `settings` makes of an item's stored frames. Their times and orientation stay."""
    tracks, thinning = {}, Thinning(settings.fps)
    times = times_as_large(
        {name: reader.shape for name, reader in readers.items() if "raw" not in reader.track}
    )
    for name, reader in sorted(readers.items(), key=lambda pair: "raw" in pair[1].track):  # raw ones follow
        target = settings.target(thinning, raw="raw" in reader.track, times=times.get(name, 1))
        tracks[name] = _repack(reader, spool, dataclasses.replace(target, keep_damaged=True))
        if "source_fps" in reader.track:  # a list speaks of the files that the first pack was made of
            tracks[name]["source_fps"] = reader.track["source_fps"]
    return {name: tracks[name] for name in readers}


def _repack(reader: TrackReader, spool: Spool, target: Target) -> Track:
    old = reader.track
    is_still = reader.track["fps"] == 0 and reader.track["kind"] != "video"
    is_encoded = target.is_lossless or (target.codec and not is_still)
    is_thinned = target.raw and len(target.thinning.kept_of(reader.num_frames)) < reader.num_frames
    is_shrunk = is_still and target.shrunk(reader.shape) != reader.shape
    if not (is_encoded or is_shrunk or (is_thinned and old["kind"] != "video")):
        return _copy(reader, spool, target)
    if old["kind"] in ("images", "animation"):
        track = _from_files(reader, spool, target)
    elif is_still and not target.is_lossless:
        (pixels,) = frames_of(reader, [0])
        track = shrunk_still(turned(as_8_bit_rgb(pixels), old["orientation"]), spool, target)
    else:
        track = _from_frames(reader, spool, dataclasses.replace(target, codec=target.codec or "lossless"))
    if target.raw:
        track["raw"] = old["raw"]
    track["deep"] = old["deep"] and keeps_bits(track)
    track["damage"] = old["damage"]
    if was_shrunk(old):
        set_source_size(track, old.get("source_size"))
    if "notes" in old:
        track["notes"] = track.get("notes", {}) | old["notes"]
    if track["origin"] == "copied":
        track["origin"] = old["origin"]
    elif old["origin"] == "transcoded" and "tiles" not in (old["kind"], track["kind"]):
        add_note(track, _ENCODED_TWICE)
    return track


def copy_sound(sound: AudioTrack, blob: Blob, spool: Spool) -> AudioTrack:
    rows = packet_table(sound, blob).whole()
    return sound | {"table": store_array(spool, copy_packets(rows, blob, spool))}


def _copy(reader: TrackReader, spool: Spool, target: Target) -> Track:
    """JPEGs get their indexes anew, and a video of release 0.1 its tone map."""
    track = copy.deepcopy(reader.track)
    rows = reader.table.whole().copy()
    indexes = []
    for number, data in enumerate(reader.blob.read(extents(reader.packet_rows()))):
        rows["offset"][number] = spool.append(data)[0]
        if track["kind"] == "images" and not target.raw:
            indexes.append(spool.append(jpeg.make_index(bytes(data))))
    track["table"] = store_array(spool, rows)
    set_indexes(track, indexes, spool)
    set_tone_map(track, tone_map_of(reader), spool)
    if target.raw:
        thin_in_place(track, target.thinning.kept_of(reader.num_frames), spool)
    return track


def _from_files(reader: TrackReader, spool: Spool, target: Target) -> Track:
    def file_at(number: int) -> bytes:
        return reader.blob.read_one(extents(reader.table.take([number]))[0])

    if reader.track["kind"] == "animation":
        return ingest_animation(file_at(0), spool, target)
    if not reader.track["fps"]:
        return ingest_still(file_at(0), spool, target)
    return ingest_images(file_at, timeline_of(reader), spool, target)


def _from_frames(reader: TrackReader, spool: Spool, target: Target) -> Track:
    def frames() -> Iterator[Frame]:
        for frame in frames_of(reader, range(reader.num_frames)):
            spool.tick()
            yield frame

    old = reader.track
    track = encode_thinned(frames(), timeline_of(reader), spool, target, tone_map_of(reader))
    track["container"] = old["container"]
    set_orientation(track, old["orientation"])
    track["pixel_aspect"] = old["pixel_aspect"]
    if "container_crop" in old:
        container_crop.apply(track, container_crop.margins_in(old), stored_shape(old))
    return track
