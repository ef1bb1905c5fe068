"""From pictures to planes, and back to the very same pictures: video frames, or arrays."""

from __future__ import annotations

from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from lmdbvid.media.packet import make_packet
from lmdbvid.media.pixels.painter import Layout, Model, layout_of
from lmdbvid.media.pixels.reference import reformat
from lmdbvid.media.pixels.values import Values, plane_samples
from lmdbvid.media.track import Tiles

from .codec import Planes, sample_type

_CHROMA_LOCATIONS = range(7)  # FFmpeg's AVChromaLocation
_TOP_FIELD_FIRST = "tt"


def describe_values(values: Values) -> Tiles:
    """A number of 32 or 64 bits is split into planes of 16."""
    height, width, channels = values.shape
    is_rgb = channels >= 3 and values.dtype in (np.uint8, np.uint16)
    planes, bits = channels * max(1, values.itemsize // 2), 8 * min(values.itemsize, 2)
    layout = Layout(planes, 0, 0, bits, int(Model.RGB if is_rgb else Model.YUV))
    return Tiles(shape=[height, width], layout=list(layout), dtype=values.dtype.name)


def planes_of_values(values: Values, layout: Layout) -> Planes:
    samples = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).view(sample_type(layout))
    return list(samples.transpose(2, 0, 1))


def write_values(planes: Planes, out: Values) -> None:
    samples = out.view(planes[0].dtype)
    for number, plane in enumerate(planes):
        samples[..., number] = plane


def as_8_bit_rgb(values: Values) -> NDArray[np.uint8]:
    """Of a picture, as Pillow reads a file of 16 bits: grey is rounded, and colour is cut."""
    if values.dtype == np.uint16:
        values = np.rint(values * (255 / 65535)) if values.shape[2] == 1 else values >> 8
    rgb: NDArray[np.uint8] = with_three_channels(values.astype(np.uint8, copy=False))
    return rgb


def with_three_channels(values: Values) -> Values:
    return values.repeat(3, 2) if values.shape[2] == 1 else values


def describe_frame(frame: av.VideoFrame) -> Tiles | None:
    """None unless a frame that is made of its planes converts to RGB as it does."""
    form = frame.format
    bits, name = form.components[0].bits, form.name
    if bits > 16 or (bits <= 8 and not layout_of(name)) or form.has_palette:
        return None
    shifts = [(1024 // side).bit_length() - 1 for side in (form.chroma_height(1024), form.chroma_width(1024))]
    model = known.model if (known := layout_of(name)) else Model.RGB if form.is_rgb else Model.YUV
    color = [frame.colorspace, frame.color_range, frame.color_primaries, frame.color_trc]
    layout = [len(form.components), *shifts, max(bits, 8), int(model)]
    tiles = Tiles(shape=[frame.height, frame.width], layout=layout, pixel_format=name, color=color)
    try:
        return _with_chroma_location(frame, tiles)
    except (av.FFmpegError, ValueError):  # its samples are not one after the other in bytes or words
        return None


def _with_chroma_location(frame: av.VideoFrame, tiles: Tiles) -> Tiles | None:
    """PyAV does not say where a frame's chroma samples lie. Noise shows that, as a picture might not."""

    def converted(frame: av.VideoFrame) -> list[bytes]:
        shape = (frame.height, frame.width)
        both = reformat(frame, shape, "rgb24"), reformat(frame, shape, "rgb48le", interpolation="BICUBIC")
        return [one.to_ndarray().tobytes() for one in both]

    frame.make_writable()
    planes, rng = planes_of_frame(frame), np.random.default_rng(0)
    own_samples = [plane.copy() for plane in planes]
    try:
        for plane in planes:
            plane[...] = rng.integers(0, 1 << Layout(*tiles["layout"]).bits, plane.shape, np.uint16)
        expected = converted(frame)
        for tiles["chroma_location"] in _CHROMA_LOCATIONS:
            if converted(frame_of(planes, tiles, is_interlaced=frame.interlaced_frame)) == expected:
                return tiles
        return None
    finally:
        for plane, samples in zip(planes, own_samples, strict=True):
            plane[...] = samples


def _frame_type(pixel_format: av.VideoFormat) -> np.dtype[Any]:
    if pixel_format.components[0].bits <= 8:
        return np.dtype("u1")
    return np.dtype(">u2" if pixel_format.is_big_endian else "<u2")


def planes_of_frame(frame: av.VideoFrame) -> Planes:
    """Views. A plane of interleaved channels gives one for each."""
    per_pixel = len(frame.format.components) // len(frame.planes)
    dtype = _frame_type(frame.format)
    return [
        own for plane in frame.planes for own in plane_samples(plane, dtype, per_pixel).transpose(2, 0, 1)
    ]


def frame_of(planes: Planes, tiles: Tiles, *, is_interlaced: bool) -> av.VideoFrame:
    """Through a decoder, since PyAV has no other way to give a frame all of its tags."""
    context = av.CodecContext.create("rawvideo", "r")
    context.height, context.width = tiles["shape"]
    context.pix_fmt = tiles["pixel_format"]
    context.colorspace, context.color_range, context.color_primaries, context.color_trc = tiles["color"]
    context.options = {
        "chroma_sample_location": str(tiles["chroma_location"]),
        "field_order": _TOP_FIELD_FIRST if is_interlaced else "progressive",
    }
    form = av.VideoFormat(tiles["pixel_format"])
    in_order = planes if form.is_planar else [np.dstack(planes)]
    samples = b"".join(plane.astype(_frame_type(form), copy=False).tobytes() for plane in in_order)
    (frame,) = context.decode(make_packet(samples))
    return frame
