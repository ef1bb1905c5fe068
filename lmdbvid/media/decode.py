"""Running a plan through a bare decoder: no container is opened."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

import av
import numpy as np
import xxhash
from av.packet import PacketSideData, packet_sidedata_type_from_literal
from av.video.codeccontext import VideoCodecContext
from numpy.typing import NDArray

from ..blob import Blob, Bytes
from ..errors import MediaError
from .convert import to_rgb
from .plan import Run
from .track import KEYFRAME, MAX_PIXELS, Codec

Opener = Callable[[Codec], VideoCodecContext]

_thread = threading.local()
_GAP = 256 << 10  # dropped packets up to this size are read over, which beats a second read


def configure(context: VideoCodecContext, codec: Codec) -> None:
    context.width, context.height = codec["width"], codec["height"]
    if codec["pixel_format"]:
        context.pix_fmt = codec["pixel_format"]
    if codec["extradata"]:
        context.extradata = codec["extradata"]
    context.codec_tag = codec["tag"].decode("latin-1")
    context.bits_per_coded_sample = codec["bits_per_sample"]
    context.reorder_depth = codec["reorder_depth"]
    context.colorspace, context.color_range, context.color_primaries, context.color_trc = codec["color"]


def open_decoder(codec: Codec, hwaccel: Any = None) -> VideoCodecContext:
    try:
        context = cast(VideoCodecContext, av.CodecContext.create(codec["decoder"], "r", hwaccel))
    except ValueError:
        raise MediaError(f"this PyAV has no {codec['decoder']} decoder; install PyAV's own wheel") from None
    context.thread_count = 1  # samples run in parallel instead, and a threaded decoder hangs after a fork
    configure(context, codec)
    context.options = {"max_pixels": str(MAX_PIXELS), **codec["options"]}
    return context


@contextlib.contextmanager
def decoder(codec: Codec, opener: Opener, *, reuse: bool) -> Iterator[VideoCodecContext]:
    """A decoder that has seen nothing. With `reuse` it may be this thread's last one, flushed.

    That keeps its frame buffers, but also any parameter sets from earlier packets. So it is only for streams
    that we encoded, whose parameters are all in `codec`.
    """
    if not reuse:
        yield opener(codec)
        return
    before, context = _thread.__dict__.pop("idle", (None, None))
    if before != (codec, opener):
        del context  # first, so that a thread never has two
        context = opener(codec)
    yield context
    context.flush_buffers()
    _thread.idle = ((codec, opener), context)


def make_packet(data: Bytes, side_data: dict[str, bytes] | None = None) -> av.Packet[Any]:
    # A copy, because decoders read past the end, and only FFmpeg's own packets have the zeros for that.
    packet: av.Packet[Any] = av.Packet(len(data))
    packet.update(data)  # type: ignore[arg-type]
    for name, value in side_data.items() if side_data else ():
        side = PacketSideData(packet_sidedata_type_from_literal(name), len(value))  # type: ignore[arg-type,call-arg]
        side.update(value)
        packet.set_sidedata(side)
    return packet


def decode_run(
    context: VideoCodecContext, codec: Codec, blob: Blob, run: Run
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Yield (index, frame) for those of the wanted frames that arrive, once each."""
    waiting, side_data = dict(run.wanted), codec["side_data"]

    def packets() -> Iterator[av.Packet[Any] | None]:
        for number, flags, data in zip(run.packets, run.flags, blob.read(run.extents, gap=_GAP), strict=True):
            packet = make_packet(data, side_data.get(number))
            packet.pts = number
            if flags & KEYFRAME:
                packet.is_keyframe = True
            yield packet
        yield None

    for packet in packets():
        try:
            frames = context.decode(packet)
        except av.FFmpegError:
            continue  # as a player does; what counts is whether the wanted frames arrive
        for frame in frames:
            if frame.pts in waiting:
                yield waiting.pop(frame.pts), frame
        if not waiting:
            return


def frame_hash(frame: av.VideoFrame) -> int:
    """Of all that decides the frame's RGB pixels, and none of its padding."""
    layout, planes = frame.format, frame.planes
    if layout.is_planar and len(planes) == len(layout.components) and planes[0].line_size > 0:
        sample_bytes = (layout.components[0].bits + 7) // 8
        arrays = [
            np.frombuffer(cast(bytes, plane), np.uint8).reshape(plane.height, -1)[
                :, : plane.width * sample_bytes
            ]
            for plane in planes
        ]
    else:
        arrays = [to_rgb(frame, (frame.height, frame.width))]
    return planes_hash(layout.name, frame.colorspace, frame.color_range, arrays)


def planes_hash(layout: str, matrix: int, color_range: int, planes: Iterable[NDArray[np.uint8]]) -> int:
    digest = xxhash.xxh3_64(f"{layout} {matrix} {color_range}".encode())
    for plane in planes:
        digest.update(np.ascontiguousarray(plane).data)
    return digest.intdigest() & 0xFFFFFFFF
