"""The decoding loop of the core, which paints a whole plan without the GIL."""

from __future__ import annotations

import os
from fractions import Fraction
from functools import cache

import av
import av.codec.context
import numpy as np
from av.codec.context import Flags

from lmdbvid.media import core
from lmdbvid.media.pixels.convert import Converter
from lmdbvid.media.pixels.painter import MATRICES, layout_of, noisy_frame, paint
from lmdbvid.media.track import KEYFRAME, MAX_PIXELS, Codec

from .canvas import Canvas
from .feed import Decoder, Feed, Progress, Start

LIBAVCODEC_VERSIONS = (62, 63)  # the major versions whose structs are as core/ffmpeg.h declares them


class CompiledDecoder(Decoder):
    def __init__(self, codec: Codec) -> None:
        super().__init__(codec)
        self._native = _open(codec)

    def decode(self, feeds: list[Feed], canvas: Canvas[Converter]) -> list[Progress] | None:
        painters, places = _painters(self.codec, canvas), canvas.places
        outputs = [(painter, output.pixels) for painter, output in zip(painters, canvas.outputs, strict=True)]
        placed = [
            (
                start,
                data,
                packets,
                flags,
                [(p, n, at) for p, frame in targets for n, at in places[frame]],
                keep,
            )
            for start, data, packets, flags, targets, keep in feeds
        ]
        results = core.native.decode(self._native, placed, outputs)
        return None if results is None else [Progress(*result) for result in results]

    def hold_only(self, packets: list[int]) -> list[int]:
        return core.native.hold_only(self._native, packets)


def suits(codec: Codec, canvas: Canvas[Converter]) -> bool:
    """Whether the core can be expected to decode and paint all of it."""
    if not loop_works() or codec["side_data"] or codec["color"][0] not in MATRICES:
        return False
    return len(_painters(codec, canvas)) == len(canvas.writers)


def _painters(codec: Codec, canvas: Canvas[Converter]) -> list[core.native.Painter]:
    painters = (converter.whole_painter(codec["pixel_format"]) for converter in canvas.writers)
    return [painter for painter in painters if painter]


def _open(codec: Codec) -> core.native.Decoder:
    """With all that `open_decoder` sets through PyAV."""
    options = {
        "threads": 1,
        "max_pixels": MAX_PIXELS,
        "video_size": f"{codec['width']}x{codec['height']}",
        "pixel_format": codec["pixel_format"],
        "bits_per_coded_sample": codec["bits_per_sample"],
        "has_b_frames": codec["reorder_depth"],
        **dict(
            zip(("colorspace", "color_range", "color_primaries", "color_trc"), codec["color"], strict=True)
        ),
        **codec["options"],
    }
    text = ",".join(f"{name}={value}" for name, value in options.items())
    tag = int.from_bytes(codec["tag"], "little")
    return core.native.decoder(codec["decoder"], codec["pixel_format"], text, tag, codec["extradata"])


@cache
def loop_works() -> bool:
    """Whether PyAV's FFmpeg is of a version that the core knows, and a tiny clip comes out right from it."""
    if not core.BUILT:
        return False
    version = core.native.link_ffmpeg(os.fsencode(av.codec.context.__file__))
    return version in LIBAVCODEC_VERSIONS and _passes_self_test()


def _passes_self_test() -> bool:
    """FFV1 is lossless, and needs its extradata. The colour tags are unusual, so that a wrong field shows."""
    side, matrix, full_range, number = 16, 9, 2, 1234
    frame = noisy_frame((side, side))
    frame.colorspace, frame.color_range = matrix, full_range
    encoder = av.CodecContext.create("ffv1", "w")
    assert isinstance(encoder, av.VideoCodecContext)
    encoder.width, encoder.height, encoder.pix_fmt, encoder.time_base = side, side, "yuv420p", Fraction(1)
    encoder.thread_count, encoder.flags, encoder.options = 1, Flags.global_header, {"level": "3"}
    data = [bytes(packet) for packet in [*encoder.encode(frame), *encoder.encode(None)] if packet.size]
    codec = Codec(
        decoder="ffv1",
        tag=b"",
        extradata=encoder.extradata or b"",
        width=side,
        height=side,
        pixel_format="yuv420p",
        bits_per_sample=0,
        reorder_depth=0,
        color=[matrix, full_range, 2, 2],
        options={},
    )
    layout = layout_of("yuv420p")
    assert layout
    painter = core.native.painter((side, side), layout, (0, 0, side, side), (side, side), 0, 0)
    assert painter
    expected, found = np.zeros((2, side, side, 3), np.uint8)
    feeds = [(Start.REOPEN, data, [number], [KEYFRAME], [(number, 0, 0)], list[int]())]
    results = core.native.decode(_open(codec), feeds, [(painter, found)])
    return bool(results) and paint(painter, frame, expected) and np.array_equal(found, expected)


def describe() -> str:
    """Which parts of the core are in use here."""
    if not core.BUILT:
        return "not built"
    loop = (
        "its own loop"
        if loop_works()
        else f"PyAV's loop, as it does not know FFmpeg {av.ffmpeg_version_info}"
    )
    return f"{core.native.instruction_sets()[0]}, with {loop}"
