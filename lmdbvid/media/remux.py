"""Putting a track's packets back into a container."""

from __future__ import annotations

import heapq
import io
import struct
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, BinaryIO, cast

import av
import numpy as np
from av.container import OutputContainer

from ..blob import Blob, PagedArray
from ..errors import MediaError
from . import audio, orientation
from .audio import AudioTrack
from .decode import configure, make_packet
from .timeline import strictly_rising
from .track import KEYFRAME, Track, extents, frame_table

_MUXERS = {
    "mov,mp4,m4a,3gp,3g2,mj2": ["mp4", "mov"],
    "matroska,webm": ["matroska"],
    "mpegvideo": ["mpeg2video"],
}
_GENERAL = ["mp4", "matroska", "mov", "avi", "nut"]
_MOVIE_TICKS = 1000  # in a second of an edit list; FFmpeg's default differs between versions


def remux(track: Track | None, sound: AudioTrack | None, blob: Blob, file: BinaryIO, name: str) -> None:
    """Write the kind of container that they came from or, if that cannot hold them, one that can."""
    source = track["container"] if track else sound["container"] if sound else ""
    muxers = _MUXERS.get(source, [] if track and track["origin"] != "copied" else [source])
    if name.lower().endswith(".webm") and "matroska" in muxers:
        muxers = ["webm", *muxers]
    failure: Exception | None = None
    for muxer in dict.fromkeys([*muxers, *_GENERAL]):
        options = {"movie_timescale": str(_MOVIE_TICKS)} if muxer in ("mp4", "mov") else {}
        file.seek(0)
        file.truncate()
        try:
            with av.open(file, "w", format=muxer, container_options=options) as output:
                streams = []
                if track:
                    streams.append(_video_packets(track, blob, _add_video(output, track)))
                if sound:
                    streams.append(_audio_packets(sound, blob, _add_audio(output, sound)))
                for packet in heapq.merge(*streams, key=lambda packet: (packet.dts or 0) * packet.time_base):
                    output.mux_one(packet)
            if track and muxer in ("mp4", "mov"):
                _end_edit_list(file, track["duration"] * Fraction(*track["time_base"]))
            return
        except (av.FFmpegError, ValueError) as error:
            failure = error
    raise MediaError(f"no container takes its packets ({failure})")


def _end_edit_list(file: BinaryIO, seconds: Fraction) -> None:
    """Hide the packets after the end again, which are only there for earlier frames to refer to.

    FFmpeg's muxer lets the edit list run to the last packet, and has no option for that.
    """
    at, end = 0, file.seek(0, io.SEEK_END)
    for wanted in (b"moov", b"trak", b"edts", b"elst"):
        while at < end:
            file.seek(at)
            size, name, large = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
            size = large if size == 1 else size
            if name == wanted:
                at, end = at + 8, at + size
                break
            at += max(size, 8)
        else:
            return
    file.seek(at)
    width = 8 if file.read(1) == b"\1" else 4
    file.seek(end - 2 * width - 4)  # the last entry: duration, start, rate
    file.write(max(1, int(seconds * _MOVIE_TICKS)).to_bytes(width))


def add_copy_stream(output: OutputContainer, codec: str, **stub: Any) -> Any:
    """A stream that takes any codec parameters, and opens no encoder.

    PyAV makes those only from a template, so this writes a header of the right codec and reads it back.
    """
    for container in ("nut", "matroska", "mov", "avi"):
        header = io.BytesIO()
        try:
            with av.open(header, "w", format=container) as writer:
                stream = writer.add_mux_stream(codec, time_base=Fraction(1, 1000), **stub)
                writer.start_encoding()
                packet = make_packet(b"\0")
                packet.stream, packet.pts, packet.dts, packet.time_base = stream, 0, 0, Fraction(1, 1000)
                writer.mux_one(packet)
            with av.open(io.BytesIO(header.getvalue()), "r") as reader:
                template = reader.streams[0]
                if template.codec_context and template.codec_context.codec.canonical_name == codec:
                    return output.add_stream_from_template(template, opaque=True)
        except (av.FFmpegError, ValueError):
            continue
    raise ValueError(f"no stream can be made for {codec}")


def _add_video(output: OutputContainer, track: Track) -> av.VideoStream:
    codec, turn = track["codec"], track["orientation"]
    stream = cast(av.VideoStream, add_copy_stream(output, codec["name"], width=16, height=16))
    context = stream.codec_context
    configure(context, codec)
    if track["origin"] != "copied" or output.format.name not in ("avi", "mov"):
        context.codec_tag = "\0" * 4  # each container has tags of its own
    stream.time_base = Fraction(*track["time_base"])
    context.framerate = Fraction(track["fps"]).limit_denominator(1001)
    context.sample_aspect_ratio = Fraction(
        *track["pixel_aspect"][:: -1 if turn & orientation.TRANSPOSE else 1]
    )
    if turn:
        stream.set_display_matrix(orientation.to_matrix(turn))
    return stream


def _video_packets(track: Track, blob: Blob, stream: av.VideoStream) -> Iterator[av.Packet[Any]]:
    rows = frame_table(track, blob).slice(0, track["packets"])
    shown = rows[: track["frames"]]
    rows = rows[shown["entry"].min() : shown["last"].max() + 1]
    first, time_base = int(shown["entry"].min()), Fraction(*track["time_base"])
    order = np.argsort(rows["pts"], kind="stable")
    rising = strictly_rising(rows["pts"][order])
    pts, durations = np.empty_like(rising), np.empty_like(rising)
    pts[order] = rising
    durations[order] = np.diff(rising, append=max(track["duration"], rising[-1] + 1))
    dts = rising - max(0, (rising - pts).max())
    for number, data in enumerate(blob.read(extents(rows))):
        packet = make_packet(data, track["codec"]["side_data"].get(first + number))
        packet.pts, packet.dts, packet.duration = int(pts[number]), int(dts[number]), int(durations[number])
        packet.is_keyframe = bool(rows["flags"][number] & KEYFRAME)
        packet.stream = stream
        packet.time_base = time_base
        yield packet


def _add_audio(output: OutputContainer, sound: AudioTrack) -> av.AudioStream:
    codec = sound["codec"]
    stream = cast(av.AudioStream, add_copy_stream(output, codec["name"], rate=codec["rate"]))
    context = audio.configure(stream.codec_context, codec)
    context.open()  # which works out the frame size and block alignment that muxers ask for
    stream.time_base = Fraction(1, codec["rate"])
    return stream


def _audio_packets(sound: AudioTrack, blob: Blob, stream: av.AudioStream) -> Iterator[av.Packet[Any]]:
    table, rate = PagedArray(blob, sound["table"], audio.ROW), sound["codec"]["rate"]
    rows = table.slice(0, len(table))
    times = strictly_rising(rows["pts"])
    lengths = np.diff(times, append=max(rows["end"][-1], times[-1] + 1))
    times += round(sound["start"] * rate)
    for time, length, data in zip(times.tolist(), lengths.tolist(), blob.read(extents(rows)), strict=True):
        packet = make_packet(data)
        packet.stream, packet.pts, packet.dts, packet.duration = stream, time, time, length
        packet.time_base, packet.is_keyframe = Fraction(1, rate), True
        yield packet
