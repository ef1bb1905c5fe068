"""Finding the tone map of a stored track."""

from __future__ import annotations

from collections.abc import Hashable

from lmdbvid.media.decode.plain import PlainDecoder, decode_frames
from lmdbvid.media.decode.plan import Plan
from lmdbvid.media.pixels import tone_map
from lmdbvid.media.pixels.tone_map import ToneMap
from lmdbvid.media.track import TrackReader

_MOST_KNOWN = 256
_known: dict[Hashable, ToneMap | None] = {}


def tone_map_of(reader: TrackReader) -> ToneMap | None:
    """Release 0.1 stored none. There it is that of the first frame, which has to be decoded for it."""
    track, key = reader.track, reader.identity
    extent = track.get("tone_map")
    if extent:
        key = (extent[1], extent[2])  # its size and its checksum, which most tracks share
    elif track["kind"] != "video" or "raw" in track or not tone_map.is_needed(*track["codec"]["color"][2:]):
        return None
    if found := _known.get(key):
        return found
    if extent:
        found = ToneMap(bytes(reader.blob.read_one(extent)))
    else:
        ((_, first),) = decode_frames(Plan(reader, [0]), PlainDecoder(track["codec"]))
        found = tone_map.of_frame(first)
    if len(_known) >= _MOST_KNOWN:
        _known.clear()
    if key is not None:
        _known[key] = found
    return found
