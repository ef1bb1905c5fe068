"""The choices for a stream that depend on its item's other streams. They are made from the files' headers."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from lmdbvid.errors import MediaError
from lmdbvid.media.container import open_container
from lmdbvid.media.decode import images
from lmdbvid.media.pixels.orientation import TRANSPOSE
from lmdbvid.media.streams import video_streams

from .files import StreamSource, open_file, read_image_file
from .settings import times_as_large


class Arranged(NamedTuple):
    stream: StreamSource  # whose `raw` is decided
    times: int = 1  # as in a Target
    orientation: int = 0  # that a raw stream takes from its picture
    is_further: bool = False


class _Glance(NamedTuple):
    shape: tuple[int, int] = (0, 0)  # as stored
    holds_values: bool = False  # palette ids, or grey of more than 8 bits, as masks and depth are
    exif_orientation: int = 0


def arrange(media: Mapping[str, StreamSource], *, was_packed: bool) -> dict[str, Arranged]:
    """Pictures come first, since raw streams follow them. An item that `was_packed` has settled its turns."""
    if len(media) == 1:
        return {name: Arranged(stream) for name, stream in media.items()}
    glance = functools.cache(lambda name: _glance(media[name]))  # only at files that decide something
    first = next(iter(media))
    is_raw = {}
    for name, stream in media.items():
        is_raw[name] = (name != first and glance(name).holds_values) if stream.raw is None else stream.raw
    pictures = [name for name in media if not is_raw[name]]
    times = times_as_large({name: glance(name).shape for name in pictures})
    arranged = {}
    for name in sorted(media, key=is_raw.__getitem__):
        orientation = 0
        if is_raw[name] and pictures and not was_packed and glance(pictures[0]).exif_orientation:
            orientation = _orientation_beside(glance(pictures[0]), glance(name), name)
        stream = dataclasses.replace(media[name], raw=is_raw[name])
        arranged[name] = Arranged(stream, times.get(name, 1), orientation, name != first)
    return arranged


def _orientation_beside(picture: _Glance, values: _Glance, name: str) -> int:
    """Tools draw a mask on a photo as it is stored, or as EXIF turns it. Only its shape can tell which."""
    if values.exif_orientation or not all(values.shape):
        return 0
    picture_form, own_form = (np.sign(height - width) for height, width in (picture.shape, values.shape))
    if not (picture.exif_orientation & TRANSPOSE and picture_form and own_form):
        raise MediaError(
            f"EXIF turns or mirrors its picture, and nothing says whether the stream {name!r} was drawn "
            "before or after that. Save that stream with the same EXIF orientation, or the picture upright"
        )
    return picture.exif_orientation if own_form == picture_form else 0


def holds_values(image: bytes) -> bool:
    """Whether a further stream that begins with this image is raw without being told."""
    return _glance(StreamSource(image)).holds_values


def _glance(stream: StreamSource) -> _Glance:
    """What is wrong with a file is left for packing it to say."""
    try:
        return _glance_at(stream) if stream.files else _Glance()
    except MediaError:
        return _Glance()


def _glance_at(stream: StreamSource) -> _Glance:
    with open_file(stream.files[0]) as file:
        if stream.is_array:
            np.lib.format.read_magic(file)
            (_, height, width, channels), _, dtype = np.lib.format.read_array_header_1_0(file)
            return _Glance((height, width), channels == 1 and dtype.itemsize > 1)
        if images.sniff(file.read(images.SNIFF_BYTES)):
            with images.opened(read_image_file(file)) as image:
                # A GIF has no other way to hold colours.
                has_ids = image.mode == "P" and image.format != "GIF"
                holds_values = (has_ids or images.is_deep(image)) and not getattr(image, "is_animated", False)
                return _Glance((image.height, image.width), holds_values, images.exif_orientation(image))
        with open_container(file) as container:
            for video in video_streams(container):
                if video.codec_context and (form := video.codec_context.format):
                    is_deep_grey = len(form.components) == 1 and form.components[0].bits > 8
                    return _Glance((form.height, form.width), form.has_palette or is_deep_grey)
    return _Glance()
