"""The decoding loop in Python, through PyAV. It takes every codec and pixel format, and is the reference."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import cast

import av
from av.video.codeccontext import VideoCodecContext

from lmdbvid.errors import MediaError
from lmdbvid.format.blob import Blob
from lmdbvid.media import bitstream
from lmdbvid.media.packet import make_packet
from lmdbvid.media.track import KEYFRAME, Codec, TrackReader

from .decoder import Resets, frame_hash, open_decoder, resets_of
from .plan import GAP_BYTES, Plan, Run, without_shortcuts

Opener = Callable[[Codec], VideoCodecContext]
Frames = Iterator[tuple[int, av.VideoFrame]]  # each with its index


class PlainDecoder:
    """For the tracks of one codec. Opening one costs more than small frames do, so it is reused."""

    def __init__(self, codec: Codec, opener: Opener = open_decoder) -> None:
        self.codec, self._opener = codec, opener
        self._context: VideoCodecContext | None = None
        self._flush_resets = False  # whether a flush would make it as new

    def frames(self, blob: Blob, run: Run, resets: Resets = Resets.NEVER) -> Frames:
        """Those of the run that arrive, once each. Packets are fetched and sent as they are needed."""
        context, waiting = self._start(run, resets), dict(run.wanted)
        for packet in self._packets(blob, run, resets):
            ready = []
            with contextlib.suppress(av.FFmpegError):  # as a player does; what counts is which frames arrive
                ready = context.decode(packet)
            yield from ((waiting.pop(frame.pts), frame) for frame in ready if frame.pts in waiting)
            if not waiting:
                return

    def _start(self, run: Run, resets: Resets) -> VideoCodecContext:
        """So that the run decodes as it did for the packer."""
        if self._context and self._flush_resets and resets and run.flags[0] & KEYFRAME:
            self._context.flush_buffers()
        else:
            self._context = None  # first, so that there are never two
            self._context, self._flush_resets = self._opener(self.codec), bool(resets)
        return self._context

    def _packets(self, blob: Blob, run: Run, resets: Resets) -> Iterator[av.Packet[av.VideoStream] | None]:
        """The last is None, which drains a decoder."""
        fetched = blob.read(run.extents, gap=GAP_BYTES)
        for number, flags, data in zip(run.packets, run.flags, fetched, strict=True):
            if self._flush_resets and resets == Resets.WITHOUT_PARAMETER_SETS:
                self._flush_resets = not bitstream.changes_parameters(self.codec, number, data)
            packet = make_packet(data, self.codec["side_data"].get(number))
            packet.pts = number
            if flags & KEYFRAME:
                packet.is_keyframe = True
            yield packet
        yield None


def decode_frames(plan: Plan, decoder: PlainDecoder) -> Frames:
    """Each frame of the plan once, or an error. Only a further try gives frames out of order."""
    reader, track = plan.reader, plan.reader.track
    for run in plan.runs():
        missing = dict(run.wanted)
        for frames in _tries(reader, run, missing, decoder):
            for index, frame in frames:
                del missing[cast(int, frame.pts)]
                yield index, frame
            if not missing:
                break
        else:
            raise MediaError(
                f"frame {min(missing.values())} did not come out of the {track['codec']['name']} decoder. "
                "If FFmpeg has changed since packing, `lmdbvid verify --decode` shows what is affected"
            )


def _tries(reader: TrackReader, run: Run, missing: dict[int, int], decoder: PlainDecoder) -> Iterator[Frames]:
    """Ever slower ways to the frames that are still missing."""
    blob, table = reader.blob, reader.table
    yield _while_right(reader, decoder.frames(blob, run, resets_of(reader.track)))
    yield _while_right(reader, decoder.frames(blob, without_shortcuts(table, run, missing, run.packets[0])))
    if reader.track.get("hash_prefix"):  # a decode from the start is what defines its frames
        yield decoder.frames(blob, without_shortcuts(table, run, missing, 0))


def _while_right(reader: TrackReader, frames: Frames) -> Frames:
    """Where the packer did not prove a track's shortcuts, a frame's hash must."""
    prefix, codec = reader.track.get("hash_prefix"), reader.track["codec"]
    for index, frame in frames:
        if prefix and frame_hash(frame, codec, prefix) != reader.table.slice(index, index + 1)["hash"][0]:
            return
        yield index, frame
