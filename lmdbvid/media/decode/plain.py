"""The decoding loop in Python, through PyAV. It takes every codec and every pixel format."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator

import av
from av.video.codeccontext import VideoCodecContext

from lmdbvid.format.blob import Blob
from lmdbvid.media.pixels.convert import Converter
from lmdbvid.media.track import KEYFRAME, Codec

from .canvas import Canvas
from .decoder import make_packet, open_decoder
from .feed import GAP_BYTES, Decoder, Feed, Progress, Start
from .plan import Run

Opener = Callable[[Codec], VideoCodecContext]


class PlainDecoder(Decoder):
    def __init__(self, codec: Codec, opener: Opener = open_decoder) -> None:
        super().__init__(codec)
        self._opener = opener
        self._context: VideoCodecContext | None = None
        self._ready: deque[av.VideoFrame] = deque()  # out of the decoder, and not yet looked at
        self._held: dict[int, av.VideoFrame] = {}
        self._sent, self._drained = 0, False  # of the feed in hand

    def new_like(self) -> PlainDecoder:
        return PlainDecoder(self.codec, self._opener)

    def decode(self, feeds: list[Feed], canvas: Canvas[Converter]) -> list[Progress]:
        results = []
        for feed in feeds:
            painted = 0
            for index, frame in self.frames(feed):
                canvas.paint(frame, index)
                painted += 1
            results.append(Progress(self._sent, self._drained, painted == len(feed.targets)))
        return results

    def hold_only(self, packets: list[int]) -> list[int]:
        self._held = {packet: self._held[packet] for packet in packets if packet in self._held}
        return list(self._held)

    def frames(self, feed: Feed) -> Iterator[tuple[int, av.VideoFrame]]:
        """Yield (index, frame) for those of the targets that arrive, once each."""
        context, waiting, keep = self._start(feed.start), dict(feed.targets), set(feed.keep)
        for packet in waiting.keys() & self._held.keys():
            yield waiting.pop(packet), self._held[packet]
        packets = self._packets(feed)
        self._sent, self._drained = 0, False
        while waiting and (self._ready or not self._drained):
            if not self._ready:
                self._send(context, next(packets, None))
                continue
            frame = self._ready.popleft()
            if frame.pts in keep:
                self._held[frame.pts] = frame
            if frame.pts in waiting:
                yield waiting.pop(frame.pts), frame

    def _start(self, start: Start) -> VideoCodecContext:
        if start != Start.CARRY_ON:
            self._ready.clear()
        if start == Start.REOPEN or self._context is None:
            self._context = None  # first, so that there are never two
            self._context = self._opener(self.codec)
        elif start == Start.FLUSH:
            self._context.flush_buffers()
        return self._context

    def _packets(self, feed: Feed) -> Iterator[av.Packet[av.VideoStream]]:
        for number, flags, data in zip(feed.packets, feed.flags, feed.data, strict=True):
            packet = make_packet(data, self.codec["side_data"].get(number))
            packet.pts = number
            if flags & KEYFRAME:
                packet.is_keyframe = True
            yield packet

    def _send(self, context: VideoCodecContext, packet: av.Packet[av.VideoStream] | None) -> None:
        if packet is None:
            self._drained = True
        else:
            self._sent += 1
        try:
            self._ready.extend(context.decode(packet))
        except av.FFmpegError:
            return  # as a player does; what counts is whether the wanted frames arrive


def decode_run(decoder: PlainDecoder, blob: Blob, run: Run) -> Iterator[tuple[int, av.VideoFrame]]:
    """Yield (index, frame) from a newly opened decoder. Packets are fetched as they are needed."""
    data = blob.read(run.extents, gap=GAP_BYTES)
    return decoder.frames(Feed(Start.REOPEN, data, run.packets, run.flags, list(run.wanted.items()), []))
