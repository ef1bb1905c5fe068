"""Reading video through the core, which plans, checks, decodes and paints a clip without the GIL."""

from __future__ import annotations

import os
from collections.abc import Sequence
from fractions import Fraction
from functools import cache

import av
import av.codec.context
import numpy as np
import xxhash
from av.codec.context import Flags

from lmdbvid.format.blob import checksum
from lmdbvid.media import core
from lmdbvid.media.decode.decoder import Resets, frame_hash, hash_prefix, resets_of
from lmdbvid.media.decode.plan import Sweep, group_by_entry
from lmdbvid.media.pixels.convert import Converter
from lmdbvid.media.pixels.painter import MATRICES, layout_of, noisy_frame, paint
from lmdbvid.media.track import KEYFRAME, MAX_PIXELS, ROW, Codec, TrackReader

from .canvas import FILLED, Output, Writer

LIBAVCODEC_VERSIONS = (62, 63)  # the major versions whose structs are as core/ffmpeg.h declares them
_COLOR_OPTIONS = ("colorspace", "color_range", "color_primaries", "color_trc")


class CompiledDecoder:
    """For the tracks of one codec. Opening one costs more than small frames do, so it is reused."""

    def __init__(self, codec: Codec) -> None:
        self.codec, self.native = codec, _open(codec)

    @property
    def num_held(self) -> int:
        return core.native.num_held(self.native)

    def end_sweep(self) -> None:
        core.native.forget(self.native)

    def read(
        self,
        reader: TrackReader,
        outputs: Sequence[Output],
        painters: Sequence[core.native.Painter],
        sweep: Sweep | None,
    ) -> bool:
        """False if anything was not as planned."""
        track = reader.track
        expected, to_hold = (list(sweep.expected), sweep.to_hold) if sweep else ([], [])
        pages = _pages(reader, outputs, expected)
        targets = [(painter, one.frames, one.pixels) for painter, one in zip(painters, outputs, strict=True)]
        begun = core.native.begin_read(
            self.native, pages, tuple(targets), expected, to_hold, resets_of(track), track.get("hash_prefix")
        )
        if begun is None:
            return False
        read, ranges = begun
        if len(ranges) <= 1:
            return bool(core.native.feed(read, reader.blob.fetch(*ranges[0]) if ranges else b""))
        outcomes = (core.native.feed(read, data) for data in reader.blob.fetch_ranges(ranges))
        return next((outcome for outcome in outcomes if outcome is not None), False)


def _pages(
    reader: TrackReader, outputs: Sequence[Output], expected: list[int]
) -> tuple[tuple[int, bytes], ...]:
    """Those of the frame table that the core will look at."""
    if inline := reader.track["table"].get("inline"):
        return ((0, inline),)
    wanted = {frame for output in outputs for frame in output.frames if frame != FILLED}
    frames = sorted(wanted.union(expected))
    runs = [range(group.entry, group.stop) for group in group_by_entry(reader.table, frames)]
    return reader.table.pages_over([*runs, *(range(frame, frame + 1) for frame in frames)])


def painters_for(codec: Codec, writers: Sequence[Writer]) -> list[core.native.Painter] | None:
    """None unless the core can be expected to decode and paint all of it."""
    if not loop_works() or codec["side_data"] or codec["color"][0] not in MATRICES:
        return None
    painters = []
    for writer in writers:
        painter = writer.whole_painter(codec["pixel_format"]) if isinstance(writer, Converter) else None
        if painter is None:
            return None
        painters.append(painter)
    return painters


def _open(codec: Codec) -> core.native.Decoder:
    """With all that `open_decoder` sets through PyAV."""
    options = {
        "threads": 1,
        "max_pixels": MAX_PIXELS,
        "video_size": f"{codec['width']}x{codec['height']}",
        "pixel_format": codec["pixel_format"],
        "bits_per_coded_sample": codec["bits_per_sample"],
        "has_b_frames": codec["reorder_depth"],
        **dict(zip(_COLOR_OPTIONS, codec["color"], strict=True)),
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
    has_checksums = core.native.link_xxhash(os.fsencode(vars(xxhash)["_xxhash"].__file__))
    return version in LIBAVCODEC_VERSIONS and has_checksums and _passes_self_test()


def _passes_self_test() -> bool:
    """FFV1 is lossless, and needs its extradata. The colour tags are unusual, so that a wrong field shows."""
    side, matrix, full_range = 16, 9, 2
    frame = noisy_frame((side, side))
    frame.colorspace, frame.color_range = matrix, full_range
    encoder = av.CodecContext.create("ffv1", "w")
    assert isinstance(encoder, av.VideoCodecContext)
    encoder.width = side
    encoder.height = side
    encoder.pix_fmt = "yuv420p"
    encoder.time_base = Fraction(1)
    encoder.thread_count, encoder.flags, encoder.options = 1, Flags.global_header, {"level": "3"}
    data = b"".join(map(bytes, [*encoder.encode(frame), *encoder.encode(None)]))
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
    row = np.zeros(1, ROW)
    row[["hash", "size", "checksum", "flags"]] = frame_hash(frame, codec), len(data), checksum(data), KEYFRAME
    pages, outputs = ((0, row.tobytes()),), ((painter, [0], found),)
    begun = core.native.begin_read(_open(codec), pages, outputs, [], [], Resets.NEVER, hash_prefix(frame))
    is_painted = begun is not None and core.native.feed(begun[0], data) and paint(painter, frame, expected)
    return bool(is_painted) and np.array_equal(found, expected)


def describe() -> str:
    """Which parts of the core are in use here."""
    if not core.BUILT:
        return "not built"
    loop = "its own loop"
    if not loop_works():
        loop = f"PyAV's loop, as it does not know FFmpeg {av.ffmpeg_version_info}"
    return f"{core.native.instruction_sets()[0]}, with {loop}"
