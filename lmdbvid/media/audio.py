"""Sound: its packets are kept as they are, with the sample that each ends on, so any span can be decoded."""

from __future__ import annotations

import gc
import math
from array import array
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any, BinaryIO, TypedDict, cast

import av
import numpy as np
from av.audio.codeccontext import AudioCodecContext
from av.filter import Graph
from numpy.typing import NDArray

from ..blob import Blob, PagedArray, Spool, StoredArray, store_array
from ..errors import MediaError
from .container import open_container
from .decode import make_packet
from .track import MARK_EVERY, extents

ROW = np.dtype([("end", "<i8"), ("pts", "<i8"), ("offset", "<u8"), ("size", "<u4"), ("checksum", "<u4")])

_RUN_UP = 0.3  # seconds decoded before a span, for decoders and the resampler to settle
_PRIMING = 8  # packets that a decoder may take before it gives anything
_GAP = 0.1  # a jump in the timestamps of more seconds than this is silence, not rounding


class AudioCodec(TypedDict):
    name: str
    decoder: str
    extradata: bytes
    rate: int
    layout: str
    bit_rate: int
    options: dict[str, str]


class AudioTrack(TypedDict):
    codec: AudioCodec
    container: str
    start: float  # of sample 0, in seconds after frame 0
    samples: int
    table: StoredArray
    marks: bytes


def configure(context: AudioCodecContext, codec: AudioCodec) -> AudioCodecContext:
    context.sample_rate, context.layout, context.bit_rate = codec["rate"], codec["layout"], codec["bit_rate"]
    context.thread_count, context.options = 1, dict(codec["options"])
    if codec["extradata"]:
        context.extradata = codec["extradata"]
    return context


def _open(codec: AudioCodec) -> AudioCodecContext:
    return configure(cast(AudioCodecContext, av.CodecContext.create(codec["decoder"], "r")), codec)


def _decode(context: AudioCodecContext, packet: av.Packet[Any]) -> list[av.AudioFrame]:
    try:
        return context.decode(packet)
    except av.FFmpegError:
        return []  # a player goes on, too


def _join(pieces: Iterable[NDArray[np.float32]], channels: int) -> NDArray[np.float32]:
    return np.concatenate([np.empty((0, channels), np.float32), *pieces])


def _samples(frames: list[av.AudioFrame], codec: AudioCodec) -> NDArray[np.float32]:
    """As (samples, channels), in the stream's first format even if that has changed since."""
    rate, layout, channels = codec["rate"], codec["layout"], _channels(codec["layout"])
    pieces = (
        _to_float(frame)
        if (frame.sample_rate, frame.layout.nb_channels) == (rate, channels)
        else _resample(_to_float(frame), frame.sample_rate, f"{frame.layout.nb_channels}c", rate, layout)
        for frame in frames
    )
    return _join(pieces, channels)


def _channels(layout: str) -> int:
    return av.AudioLayout(layout).nb_channels


def _to_float(frame: av.AudioFrame) -> NDArray[np.float32]:
    kind = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}[
        frame.format.packed.name
    ]
    count = frame.samples * (1 if frame.format.is_planar else frame.layout.nb_channels)
    planes = [np.frombuffer(cast(bytes, plane), kind, count) for plane in frame.planes]
    values = np.stack(planes, axis=1).reshape(frame.samples, -1).astype(np.float32)
    full = 1 if kind[0] == "f" else 1 << frame.format.bits - 1
    result: NDArray[np.float32] = (values - 128 * (kind == "u1")) / np.float32(full)
    return result


def ingest(file: BinaryIO, spool: Spool, origin: float | None) -> AudioTrack | None:
    """The file's best audio stream, if it has one. `origin` is frame 0 on the container's clock."""
    start = spool.size
    for expand in (False, True):
        spool.size = start
        with open_container(file) as container:
            stream = cast(
                av.AudioStream | None,
                container.streams.best("audio") or next(iter(container.streams.audio), None),
            )
            if stream is None:
                return None
            if stream.codec_context is None:
                raise MediaError("this FFmpeg has no decoder for its audio; --no-audio packs it without")
            try:
                return _index(stream, spool, origin, expand)
            except _NeedsContainerError:
                continue
    raise AssertionError("expanding always works")


class _NeedsContainerError(Exception):
    """A bare decoder does not give the samples that playing the file does."""


def _packets(stream: av.AudioStream) -> Iterator[av.Packet[Any]]:
    try:
        yield from (p for p in cast(av.container.InputContainer, stream.container).demux(stream) if p.size)
    except (av.FFmpegError, IndexError):
        return  # the video has already been judged on the same damage


def _index(stream: av.AudioStream, spool: Spool, origin: float | None, expand: bool) -> AudioTrack | None:
    """Copy the packets, proving a bare decoder beside the container's. `expand` stores samples instead."""
    context = stream.codec_context
    context.thread_count = 1
    rate, channels = context.sample_rate, context.layout.nb_channels
    if not rate or not channels:
        return None  # announced, but never sent
    layout = f"{channels}c" if "channels" in context.layout.name else context.layout.name
    name, decoder = ("pcm_f32le",) * 2 if expand else (context.codec.canonical_name, context.name)
    extradata, bit_rate = (b"", 0) if expand else (context.extradata or b"", context.bit_rate or 0)
    codec = AudioCodec(
        name=name,
        decoder=decoder,
        extradata=extradata,
        rate=rate,
        layout=layout,
        bit_rate=bit_rate,
        options={},
    )
    rows, stamps, bare, began, position, end = array("q"), array("d"), None, None, 0, 0
    for packet in _packets(stream):
        if bare is None:
            if name.startswith(("wma", "adpcm")):
                codec["options"] = {"block_align": str(packet.size)}  # PyAV does not show the container's
            bare = _open(codec)
        frames = _decode(context, packet)
        played = _samples(frames, codec)
        data = played.astype("<f4").tobytes() if expand else bytes(packet)
        spool.tick()
        if not data:
            continue
        whole = played if expand else _samples(_decode(bare, make_packet(data)), codec)
        # Playing trims the encoder's padding from the first and the last packets.
        is_head = np.array_equal(whole[: len(played)], played, equal_nan=True)
        is_tail = np.array_equal(whole[len(whole) - len(played) :], played, equal_nan=True)
        if not (is_head or is_tail):
            raise _NeedsContainerError
        if frames and began is None:
            began = frames[0].time or 0.0
        elif frames and _GAP < (time := (frames[0].time or 0.0) - (began or 0.0)) - position / rate < 3600:
            position = round(time * rate)
        end = len(played) if not position and is_tail else max(end, position) + len(whole)
        position += len(played)
        stamps.append(math.inf if expand or packet.pts is None else packet.pts * float(packet.time_base or 0))
        rows.extend((end, end - len(whole), *spool.append(data)))
    if began is None:
        if len(stamps) > _PRIMING:
            raise MediaError("none of its audio decodes; --no-audio packs it without")
        return None
    table = np.zeros(len(rows) // 5, ROW)
    for column, values in zip(ROW.names or (), np.frombuffer(rows, np.int64).reshape(-1, 5).T, strict=True):
        table[column] = values
    # The container's own times allow for the decoder's delay, so a remux needs them, unless they jump.
    own = np.rint((np.array(stamps) - began) * rate)
    table["pts"] = np.where(np.abs(own - table["pts"]) < _RUN_UP * rate, own, table["pts"])
    return AudioTrack(
        codec=codec,
        container=stream.container.format.name,
        start=0.0 if origin is None else began - origin,
        samples=position,
        table=store_array(spool, table),
        marks=table["end"][::MARK_EVERY].tobytes(),
    )


def _resample(
    samples: NDArray[np.float32], rate: int, layout: str, new_rate: int, new_layout: str
) -> NDArray[np.float32]:
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples).reshape(1, -1), "flt", layout)
    frame.sample_rate, frame.pts, frame.time_base = rate, 0, Fraction(1, rate)
    resampler = av.AudioResampler("flt", new_layout, new_rate, threads=1)  # threads would hang a forked child
    frames = [*resampler.resample(frame), *resampler.resample(None)]
    # PyAV's filter graph and its filters refer to each other, so its buffers would wait for the collector.
    for filters in gc.get_referents(*(g for g in gc.get_referents(resampler) if isinstance(g, Graph))):
        if isinstance(filters, dict | list):
            filters.clear()
    return _join(map(_to_float, frames), _channels(new_layout))


def read(
    track: AudioTrack, blob: Blob, start: float, count: int, rate: int, channels: int
) -> NDArray[np.float32]:
    """`count` samples from `start` seconds after frame 0, as (channels, count). Silence outside the sound."""
    codec, out = track["codec"], np.zeros((channels, count), np.float32)
    source_rate, wanted = codec["rate"], round((start - track["start"]) * rate)
    # Starting where both rates have a sample puts the result on the grid of a resampling of the whole.
    unit, margin = source_rate // math.gcd(source_rate, rate), round(_RUN_UP * source_rate)
    first = max(0, (wanted * source_rate // rate - margin) // unit * unit)
    stop = min(track["samples"], (wanted + count) * source_rate // rate + margin // 4)
    if first >= stop:
        return out
    samples = _decode_span(track, blob, first, stop)
    if (rate, channels) != (source_rate, samples.shape[1]):
        layout = codec["layout"] if channels == samples.shape[1] else f"{channels}c"
        samples = _resample(samples, source_rate, codec["layout"], rate, layout)
    _paste(out.T, samples, first * rate // source_rate - wanted)
    return out


def _decode_span(track: AudioTrack, blob: Blob, first: int, stop: int) -> NDArray[np.float32]:
    table, marks = PagedArray(blob, track["table"], ROW), np.frombuffer(track["marks"], "<i8")
    low, high = np.searchsorted(marks, [first, stop]).tolist()
    rows = table.slice(max(0, (low - 1) * MARK_EVERY - 2), min(len(table), high * MARK_EVERY + 1))
    low, high = np.searchsorted(rows["end"], [first, stop]).tolist()
    rows = rows[max(0, low - 2) : high + 1]
    context = _open(track["codec"])
    out = np.zeros((stop - first, _channels(track["codec"]["layout"])), np.float32)
    for end, data in zip(rows["end"].tolist(), blob.read(extents(rows)), strict=True):
        samples = _samples(_decode(context, make_packet(data)), track["codec"])
        _paste(out, samples, end - len(samples) - first)
    return out


def _paste(out: NDArray[np.float32], samples: NDArray[np.float32], at: int) -> None:
    low, high = max(at, 0), min(at + len(samples), len(out))
    if low < high:
        out[low:high] = samples[low - at : high - at]
