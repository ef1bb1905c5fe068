"""Writing a track of the lossless codec in formats that other programs read."""

from __future__ import annotations

import io
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, BinaryIO, Literal

import av
import numpy as np
from PIL import Image

from lmdbvid.format.spool import Spool
from lmdbvid.media.audio.track import AudioTrack
from lmdbvid.media.ingest.timeline import timeline_of
from lmdbvid.media.ingest.transcode import encode_as_ffv1
from lmdbvid.media.pixels.orientation import displayed_part
from lmdbvid.media.pixels.values import Values
from lmdbvid.media.reading.pictures import frames_of
from lmdbvid.media.remux import remux
from lmdbvid.media.repack import copy_sound
from lmdbvid.media.track import AS_RGB, Track, TrackReader

Form = Literal["video", "png", "npy"]


def form_of(track: Track) -> Form:
    """A picture from a video becomes one again. Other frames are PNGs, if those can hold their values."""
    if raw := track.get("raw"):
        fits = raw["dtype"] in ("uint8", "uint16") and raw["channels"] in (1, 3, 4)
        return "png" if fits else "npy"
    is_video = "pixel_format" in track["tiles"] or (track["fps"] and track["container"] != "folder")
    return "video" if is_video else "png"


def _pictures(reader: TrackReader) -> Iterator[Any]:
    return frames_of(reader, range(reader.num_frames))


def write_video(
    reader: TrackReader, sound: AudioTrack | None, file: BinaryIO, name: str, spool: Spool
) -> None:
    """As FFV1, by way of `spool`."""
    old = reader.track
    is_mixed = bool((reader.packet_rows()["flags"] & AS_RGB).any())
    pixel_format = None if is_mixed else old["tiles"].get("pixel_format")
    track = encode_as_ffv1(_pictures(reader), timeline_of(reader), spool, pixel_format)
    track["orientation"], track["pixel_aspect"] = old["orientation"], old["pixel_aspect"]
    remux(track, sound and copy_sound(sound, reader.blob, spool), spool, file, name)


def png_files(reader: TrackReader) -> Iterator[bytes]:
    palette = reader.track["raw"]["palette"] if "raw" in reader.track else None
    return (_as_png(displayed_part(values, reader.track), palette) for values in _pictures(reader))


def _as_png(values: Values, palette: bytes | None) -> bytes:
    height, width, channels = values.shape
    if values.dtype == np.uint16 and channels > 1:  # which Pillow cannot write
        encoder = av.CodecContext.create("png", "w")
        encoder.height = height
        encoder.width = width
        encoder.time_base = Fraction(1)
        encoder.pix_fmt = "rgb48be" if channels == 3 else "rgba64be"
        encoder.thread_count = 1
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(values), encoder.pix_fmt)
        return b"".join(map(bytes, [*encoder.encode(frame), *encoder.encode(None)]))
    image = Image.fromarray(values[..., 0] if channels == 1 else values)
    file = io.BytesIO()
    if palette:
        image.putpalette(palette)
    image.save(file, "PNG", compress_level=1)
    return file.getvalue()


def write_npy(reader: TrackReader, file: BinaryIO) -> None:
    raw = reader.track["raw"]
    shape = (reader.num_frames, *reader.shape, raw["channels"])
    header = {"descr": np.dtype(raw["dtype"]).str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    for values in _pictures(reader):
        file.write(displayed_part(values, reader.track).tobytes())
