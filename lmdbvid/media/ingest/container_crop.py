"""The margins that a container tells players to cut off: an MP4's `clap` box, or Matroska's PixelCrop."""

from __future__ import annotations

import io
from typing import NamedTuple

import av

from lmdbvid.errors import MediaError
from lmdbvid.media.container import MATROSKA_SEGMENT, matroska_elements
from lmdbvid.media.pixels.orientation import turn_shape
from lmdbvid.media.track import ContainerCrop, Track

# Matroska's element ids: the way down to a track's video settings, and the four margins there.
_TO_VIDEO_SETTINGS = (MATROSKA_SEGMENT, 0x1654AE6B, 0xAE, 0xE0)
_TOP, _BOTTOM, _LEFT, _RIGHT = 0x54BB, 0x54AA, 0x54CC, 0x54DD


class Margins(NamedTuple):
    """In pixels of the stored picture."""

    top: int = 0
    bottom: int = 0
    left: int = 0
    right: int = 0


def margins_of(stream: av.VideoStream) -> Margins:
    """FFmpeg has read them, but PyAV does not show them. They do get into the header of a Matroska copy."""
    if not {"mp4", "matroska"} & set(stream.container.format.name.split(",")):
        return Margins()
    header = io.BytesIO()
    try:
        with av.open(header, "w", format="matroska", container_options={"allow_raw_vfw": "1"}) as copy:
            copy.add_stream_from_template(stream, opaque=True)
            copy.start_encoding()
    except (av.FFmpegError, ValueError):  # one of the few codecs that Matroska does not take
        return Margins()
    content = header.getvalue()
    for wanted in _TO_VIDEO_SETTINGS:
        content = next((inner for element, inner in matroska_elements(content) if element == wanted), b"")
    settings = dict(matroska_elements(content))
    return Margins(*(int.from_bytes(settings.get(side, b"")) for side in (_TOP, _BOTTOM, _LEFT, _RIGHT)))


def margins_in(track: Track) -> Margins:
    """Those that `apply` has cut off, in pixels of its decoded frames."""
    crop = track["container_crop"]
    height, width = turn_shape((track["height"], track["width"]), track["orientation"])
    bottom = crop["decoded_height"] - crop["top"] - height
    right = crop["decoded_width"] - crop["left"] - width
    return Margins(crop["top"], bottom, crop["left"], right)


def apply(track: Track, margins: Margins, source_shape: tuple[int, int]) -> None:
    """Make readers cut the margins off. If transcoding has halved the picture, they are halved too."""
    height, width = turn_shape((track["height"], track["width"]), track["orientation"])
    top, bottom = (round(rows * height / source_shape[0]) for rows in (margins.top, margins.bottom))
    left, right = (round(columns * width / source_shape[1]) for columns in (margins.left, margins.right))
    shape = (height - top - bottom, width - left - right)
    if min(shape) < 1:
        raise MediaError("its container crops all of the picture away; pass --no-container-crop")
    track["container_crop"] = ContainerCrop(top=top, left=left, decoded_height=height, decoded_width=width)
    track["height"], track["width"] = turn_shape(shape, track["orientation"])
    if "source_size" in track:
        source_height = source_shape[0] - margins.top - margins.bottom
        source_width = source_shape[1] - margins.left - margins.right
        track["source_size"] = list(turn_shape((source_height, source_width), track["orientation"]))
