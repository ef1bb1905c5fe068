"""Putting a track's packets back into a container."""

from __future__ import annotations

import contextlib
import heapq
import io
import struct
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, BinaryIO, NamedTuple, cast

import av
import numpy as np
from av.container import OutputContainer
from numpy.typing import NDArray

from lmdbvid.errors import MediaError
from lmdbvid.format.blob import Blob
from lmdbvid.media.audio import decoder as audio_decoder
from lmdbvid.media.audio.track import AudioCodec, AudioTrack, is_stored_as_samples, packet_table
from lmdbvid.media.decode.decoder import configure
from lmdbvid.media.ingest.timeline import strictly_rising
from lmdbvid.media.packet import make_packet
from lmdbvid.media.pixels import orientation

from .container import MATROSKA, MP4
from .track import KEYFRAME, Track, TrackReader, extents

# Where FFmpeg's name for writing a format differs from its name for reading it.
_MUXERS_BY_DEMUXER = {MP4: ["mp4", "mov"], MATROSKA: ["matroska"], "mpegvideo": ["mpeg2video"]}
_MUXERS_FOR_ANY_TRACK = ("mp4", "matroska")
_FALLBACK_MUXERS = ["mp4", "matroska", "mov", "avi", "nut"]
_MUXERS_WITH_EDIT_LISTS = ("mp4", "mov")
_MUXERS_WITH_LEAD_IN = ("mp3", "matroska", "webm")  # their headers say how much sound a player skips
_MP3_DECODER_DELAY_SAMPLES = 529
_MAX_LEAD_IN_PACKETS = 8
_MAX_AVI_DELAY_FRAMES = 2.5
# Matroska elements: an ID, and 0x88 for a value of 8 bytes.
_TRACK_UID = b"\x73\xc5\x88"
_CODEC_DELAY = b"\x56\xaa\x88"
_NO_CODEC_TAG = "\0\0\0\0"

_MOVIE_TICKS_PER_SECOND = 1000  # an edit list's clock; FFmpeg's default differs between versions
_PATH_TO_EDIT_LIST = (b"moov", b"trak", b"edts", b"elst")
_BOX_HEADER_BYTES = 8
_HAS_LARGE_SIZE = 1  # in place of the size, which then follows the name in 8 bytes
_RATE_BYTES = 4


def remux(track: Track | None, sound: AudioTrack | None, blob: Blob, file: BinaryIO, name: str) -> None:
    """Write the kind of container that they came from or, if that cannot hold them, one that can."""
    failure: Exception | None = None
    for muxer in _muxers_to_try(track, sound, name):
        file.seek(0)
        file.truncate()
        try:
            _write(track, sound, blob, file, muxer)
            return
        except (av.FFmpegError, ValueError) as error:
            failure = error
    raise MediaError(f"no container takes its packets ({failure})")


def _muxers_to_try(track: Track | None, sound: AudioTrack | None, name: str) -> list[str]:
    if sound and is_stored_as_samples(sound):
        return ["matroska", "nut"]  # an MP4 would close its gaps, and an MPEG stream take it for other data
    main = track or sound
    demuxer = main["container"] if main else ""
    muxers = _MUXERS_BY_DEMUXER.get(demuxer, [demuxer])
    if track and track["origin"] != "copied" and muxers[0] not in _MUXERS_FOR_ANY_TRACK:
        muxers = []  # it may not hold the new codec, or the frames' own times
    if name.lower().endswith(".webm") and "matroska" in muxers:
        muxers = ["webm", *muxers]
    return list(dict.fromkeys(muxers + _FALLBACK_MUXERS))


def _write(track: Track | None, sound: AudioTrack | None, blob: Blob, file: BinaryIO, muxer: str) -> None:
    has_edit_list = muxer in _MUXERS_WITH_EDIT_LISTS
    options = {"movie_timescale": str(_MOVIE_TICKS_PER_SECOND)} if has_edit_list else {}
    if sound and muxer == "mp3" and _lead_in_samples(sound, blob) < _MP3_DECODER_DELAY_SAMPLES:
        options["write_xing"] = "0"  # a player skips at least that much of a file with this header
    with av.open(file, "w", format=muxer, container_options=options) as output:
        streams = []
        if track:
            streams.append(_video_packets(track, blob, _add_video(output, track)))
        if sound:
            streams.append(_audio_packets(sound, blob, _add_audio(output, sound, blob)))
        if track and sound and muxer == "avi":
            _check_avi_keeps_step(track, sound, blob)
            streams = [_from_zero(packets) for packets in streams]
        for packet in heapq.merge(*streams, key=lambda packet: (packet.dts or 0) * packet.time_base):
            output.mux_one(packet)
    if track and has_edit_list:
        end_edit_list(file, track["duration"] * Fraction(*track["time_base"]))


def _check_avi_keeps_step(track: Track, sound: AudioTrack, blob: Blob) -> None:
    """An AVI stores no times. Both streams start at once, and a player delays B-frame codecs by a frame."""
    starts_at_first_packet = TrackReader(track, blob).packet_rows()["entry"][0] == 0
    if not (starts_at_first_packet and -_MAX_AVI_DELAY_FRAMES <= sound["start"] * track["fps"] <= 0):
        raise ValueError("an AVI cannot say when its sound starts")


def _from_zero(packets: Iterator[av.Packet[Any]]) -> Iterator[av.Packet[Any]]:
    first_ticks: int | None = None
    for packet in packets:
        assert packet.pts is not None
        assert packet.dts is not None
        if first_ticks is None:
            first_ticks = packet.dts
        packet.pts, packet.dts = packet.pts - first_ticks, packet.dts - first_ticks
        yield packet


def _add_copy_stream(output: OutputContainer, codec_name: str, **placeholders: Any) -> Any:
    """A stream that takes any codec parameters, and opens no encoder.

    PyAV makes those only from a template, so this writes a file of the right codec and reads it back.
    """
    for muxer in ("nut", "matroska", "mov", "avi"):
        try:
            with av.open(_one_packet_file(muxer, codec_name, placeholders), "r") as reader:
                template = reader.streams[0]
                if template.codec_context and template.codec_context.codec.canonical_name == codec_name:
                    return output.add_stream_from_template(template, opaque=True)
        except (av.FFmpegError, ValueError):
            continue
    raise ValueError(f"no stream can be made for {codec_name}")


def _add_stream_with_lead_in(output: OutputContainer, codec: AudioCodec, lead_in_samples: int) -> Any:
    """PyAV cannot set a lead-in, but takes it from a Matroska template, where it replaces an unneeded ID."""
    is_aac = codec["name"] == "aac"  # the muxer takes no AAC without its header, so another codec is renamed
    name = "ac3" if is_aac else codec["name"]
    data = _one_packet_file("matroska", name, {"rate": codec["rate"]}).getvalue()
    if is_aac:
        data = data.replace(b"A_AC3", b"A_AAC")
    element = _CODEC_DELAY + round(lead_in_samples * 1e9 / codec["rate"]).to_bytes(8)  # in nanoseconds
    offset = data.index(_TRACK_UID)
    with av.open(io.BytesIO(data[:offset] + element + data[offset + len(element) :]), "r") as reader:
        return output.add_stream_from_template(reader.streams[0], opaque=True)


def _one_packet_file(muxer: str, codec_name: str, placeholders: dict[str, Any]) -> io.BytesIO:
    file, time_base = io.BytesIO(), Fraction(1, 1000)
    with av.open(file, "w", format=muxer) as writer:
        stream = writer.add_mux_stream(codec_name, time_base=time_base, **placeholders)
        writer.start_encoding()
        packet = make_packet(b"\0")
        packet.stream = stream
        packet.pts = packet.dts = 0
        packet.time_base = time_base
        writer.mux_one(packet)
    file.seek(0)
    return file


def _add_video(output: OutputContainer, track: Track) -> av.VideoStream:
    codec = track["codec"]
    stream = cast(av.VideoStream, _add_copy_stream(output, codec["name"], width=16, height=16))
    context = stream.codec_context
    configure(context, codec)
    if track["origin"] != "copied" or output.format.name not in ("avi", "mov"):
        context.codec_tag = _NO_CODEC_TAG  # each container has tags of its own
    stream.time_base = Fraction(*track["time_base"])
    context.framerate = Fraction(track["fps"]).limit_denominator(1001)
    pixel_width, pixel_height = track["pixel_aspect"]  # as displayed; a container has it as stored
    if track["orientation"] & orientation.TRANSPOSE:
        pixel_width, pixel_height = pixel_height, pixel_width
    context.sample_aspect_ratio = Fraction(pixel_width, pixel_height)
    if track["orientation"]:
        stream.set_display_matrix(orientation.to_matrix(track["orientation"]))
    return stream


class _PacketTicks(NamedTuple):
    """By packet, in decoding order."""

    pts: NDArray[np.int64]  # when it is shown
    dts: NDArray[np.int64]  # when it is decoded
    duration: NDArray[np.int64]


def _packet_ticks(stored_pts: NDArray[np.int64], end_ticks: int) -> _PacketTicks:
    """Times that a muxer accepts: no two pts are equal, and dts rises and is never after pts.

    The dts are the sorted pts, moved back just far enough. For I P B B with pts 0 3 1 2, the sorted
    0 1 2 3 would decode each B one tick after it is shown, so the dts are -1 0 1 2.
    """
    display_order = np.argsort(stored_pts, kind="stable")
    sorted_pts = strictly_rising(stored_pts[display_order])
    pts, duration = np.empty_like(sorted_pts), np.empty_like(sorted_pts)
    pts[display_order] = sorted_pts
    duration[display_order] = np.diff(sorted_pts, append=max(end_ticks, sorted_pts[-1] + 1))
    delay_ticks = max(0, (sorted_pts - pts).max())
    return _PacketTicks(pts, sorted_pts - delay_ticks, duration)


def _video_packets(track: Track, blob: Blob, stream: av.VideoStream) -> Iterator[av.Packet[Any]]:
    all_rows = TrackReader(track, blob).packet_rows()
    frame_rows = all_rows[: track["frames"]]
    first_packet, last_packet = int(frame_rows["entry"].min()), int(frame_rows["last"].max())
    rows = all_rows[first_packet : last_packet + 1]
    ticks = _packet_ticks(rows["pts"], track["duration"])
    time_base = Fraction(*track["time_base"])
    for number, data in enumerate(blob.read(extents(rows))):
        packet = make_packet(data, track["codec"]["side_data"].get(first_packet + number))
        packet.pts = int(ticks.pts[number])
        packet.dts = int(ticks.dts[number])
        packet.duration = int(ticks.duration[number])
        packet.is_keyframe = bool(rows["flags"][number] & KEYFRAME)
        packet.stream = stream
        packet.time_base = time_base
        yield packet


def _lead_in_samples(sound: AudioTrack, blob: Blob) -> int:
    """What the first packets decode to before sample 0: the encoder's delay.

    If two packets give 1,152 samples each, and the second ends at sample 1,199, it is 1,105.
    """
    codec = sound["codec"]
    if codec["name"] == "opus":  # its decoder skips them unasked, by this field of its header
        return int.from_bytes(codec["extradata"][10:12], "little")
    table = packet_table(sound, blob)
    rows = table.slice(0, min(len(table), _MAX_LEAD_IN_PACKETS))
    decoder, decoded_samples = audio_decoder.open_decoder(codec), 0
    for end_sample, data in zip(rows["end"].tolist(), blob.read(extents(rows)), strict=True):
        frames = audio_decoder.decode_packet(decoder, make_packet(data))
        decoded_samples += sum(frame.samples for frame in frames)
        if end_sample > 0:
            return max(0, decoded_samples - int(end_sample))
    return 0


def _add_audio(output: OutputContainer, sound: AudioTrack, blob: Blob) -> av.AudioStream:
    codec, lead_in_samples = sound["codec"], _lead_in_samples(sound, blob)
    stream: av.AudioStream | None = None
    if lead_in_samples and output.format.name in _MUXERS_WITH_LEAD_IN:
        with contextlib.suppress(av.FFmpegError, ValueError):  # for codecs that need a header of their own
            stream = _add_stream_with_lead_in(output, codec, lead_in_samples)
    if stream is None:
        stream = cast(av.AudioStream, _add_copy_stream(output, codec["name"], rate=codec["rate"]))
    audio_decoder.configure(stream.codec_context, codec)
    stream.codec_context.open()  # which works out the frame size and block alignment that muxers ask for
    stream.time_base = Fraction(1, codec["rate"])
    return stream


def _audio_packets(sound: AudioTrack, blob: Blob, stream: av.AudioStream) -> Iterator[av.Packet[Any]]:
    """Their times count samples. Sound that starts 0.5 s after frame 0, at 48 kHz, is moved by 24,000."""
    rows, rate = packet_table(sound, blob).whole(), sound["codec"]["rate"]
    start_samples = strictly_rising(rows["pts"])
    # Ogg's muxer would cut more than the padding from Vorbis, whose first packet gives no samples.
    end_sample = rows["end"][-1] if sound["codec"]["name"] == "vorbis" else sound["samples"]
    duration_samples = np.diff(start_samples, append=max(end_sample, start_samples[-1] + 1))
    lead_in_samples = _lead_in_samples(sound, blob)
    padding_samples = int(rows["end"][-1]) - sound["samples"]
    start_samples += round(sound["start"] * rate)
    for number, data in enumerate(blob.read(extents(rows))):
        is_last = number == len(rows) - 1
        side_data = {}
        if (number == 0 and lead_in_samples) or (is_last and padding_samples > 0):
            # FFmpeg's AV_PKT_DATA_SKIP_SAMPLES: at the start, at the end, and a reason for each.
            end_samples = max(0, padding_samples) if is_last else 0
            side_data["skip_samples"] = struct.pack("<IIBB", lead_in_samples, end_samples, 0, 0)
        packet = make_packet(data, side_data)
        packet.stream = stream
        packet.pts = packet.dts = int(start_samples[number])
        packet.duration = int(duration_samples[number])
        packet.time_base = Fraction(1, rate)
        packet.is_keyframe = True
        yield packet


class _Content(NamedTuple):
    start: int  # offsets in the file
    stop: int


def end_edit_list(file: BinaryIO, duration_seconds: Fraction) -> None:
    """Hide the first track's packets after its end, which are only there for earlier frames to refer to.

    An MP4's edit list says what part of a track a player shows. FFmpeg's muxer lets it run to the last
    packet, and has no option for that.
    """
    content = _Content(0, file.seek(0, io.SEEK_END))
    for name in _PATH_TO_EDIT_LIST:
        child = _find_box(file, content, name)
        if child is None:
            return
        content = child
    file.seek(content.start)
    is_version_1 = file.read(1) == b"\1"
    time_bytes = 8 if is_version_1 else 4
    # The box ends with its last entry: a duration, a start and a rate.
    file.seek(content.stop - 2 * time_bytes - _RATE_BYTES)
    duration_ticks = max(1, int(duration_seconds * _MOVIE_TICKS_PER_SECOND))
    file.write(duration_ticks.to_bytes(time_bytes))


def _find_box(file: BinaryIO, parent: _Content, wanted_name: bytes) -> _Content | None:
    """An MP4 or MOV file is a tree of boxes. Each begins with its size and its name, in 4 bytes each."""
    offset = parent.start
    while offset < parent.stop:
        file.seek(offset)
        box_bytes, name, large_size = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
        if box_bytes == _HAS_LARGE_SIZE:
            box_bytes = large_size
        if name == wanted_name:
            return _Content(offset + _BOX_HEADER_BYTES, offset + box_bytes)
        offset += max(box_bytes, _BOX_HEADER_BYTES)
    return None
