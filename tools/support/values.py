"""Files of known values, for raw streams."""

import io
import struct
import zlib
from fractions import Fraction

import av
import numpy as np
from PIL import Image

PALETTE = bytes([0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0])
LOSSLESS_HEVC = {"x265-params": "lossless=1:keyint=3:log-level=none:pools=none"}


def noise(shape, dtype=np.uint8, high=None, seed=0):
    return np.random.default_rng(seed).integers(high or np.iinfo(dtype).max + 1, size=shape).astype(dtype)


def image_file(values, image_format="PNG", palette=None, **options):
    image = Image.fromarray(values[..., 0] if values.shape[-1] == 1 else values)
    if palette:
        image.putpalette(palette)
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


def handwritten_png(rows, width, bits, color_type):
    """For the kinds that Pillow does not write."""
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", width, len(rows), bits, color_type, 0, 0, 0),
        b"IDAT": zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        len(data).to_bytes(4) + name + data + zlib.crc32(name + data).to_bytes(4)
        for name, data in chunks.items()
    )


def handwritten_tiff(values, orientation=1):
    height, width, channels = values.shape
    tags = {256: width, 257: height, 258: 8 * values.itemsize, 259: 1, 262: 1 if channels == 1 else 2, 273: 8}
    tags |= {274: orientation, 277: channels, 278: height, 279: values.nbytes}
    tags[339] = " uif".index(values.dtype.kind)
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    head = b"II*\0" + struct.pack("<I", 8 + values.nbytes)
    return head + values.tobytes() + struct.pack("<H", len(tags)) + entries + bytes(4)


def video_file(frames, pixel_format, codec="ffv1", options=None, fps=30, stored_as=None):
    """Matroska, of (T, H, W, C) values."""
    file = io.BytesIO()
    with av.open(file, "w", format="matroska") as output:
        stream = output.add_stream(
            codec, fps, options or {}, pix_fmt=stored_as or pixel_format, thread_count=1
        )
        stream.height, stream.width = frames.shape[1:3]
        for number, values in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(
                values[..., 0] if values.shape[-1] == 1 else values, pixel_format
            )
            if stored_as:
                frame = av.video.reformatter.VideoReformatter().reformat(frame, format=stored_as, threads=1)
            frame.pts, frame.time_base = number, Fraction(1, fps)
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return file.getvalue()
