"""A decoder and where it stands in a track, so that the next window of a sweep can carry on from there.

Take windows of 16 frames, 8 apart. The first decodes frames 0 to 15, keeps their pixels, and leaves the
decoder just after them. The second copies 8 to 15, and sends only the packets of 16 to 23.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

from lmdbvid.media.decode.plain import PlainDecoder, decode_frames
from lmdbvid.media.decode.plan import Plan, Sweep, expected_frames, group_by_entry
from lmdbvid.media.pixels.colors import Recolor
from lmdbvid.media.pixels.convert import Converter, Picture
from lmdbvid.media.track import Codec, TrackReader

from . import compiled
from .canvas import FILLED, Canvas, Output, Writer
from .pictures import iter_pictures

_USUAL_REFERENCE_FRAMES = 6


class PlainSweeper:
    """`CompiledDecoder` in Python. In a sweep, it goes through all frames that are expected, one by one."""

    def __init__(self, codec: Codec) -> None:
        self.codec, self._decoder = codec, PlainDecoder(codec)
        self.end_sweep()

    @property
    def num_held(self) -> int:
        return len(self._held)

    def end_sweep(self) -> None:
        self._held: dict[int, Picture] = {}
        self._coming = range(0)
        self._pictures: Iterator[tuple[int, Picture]] = iter(())

    def read(self, reader: TrackReader, canvas: Canvas, sweep: Sweep | None) -> None:
        for frame in canvas.places.keys() & self._held.keys():
            canvas.paint(self._held[frame], frame)
        frames = sorted(canvas.places.keys() - self._held.keys())
        if sweep is None:
            self.end_sweep()
            for frame, decoded in decode_frames(Plan(reader, frames), self._decoder):
                canvas.paint(decoded, frame)
            return
        to_hold = set(sweep.to_hold)
        self._held = {frame: self._held[frame] for frame in to_hold & self._held.keys()}
        for group in group_by_entry(reader.table, frames):
            self._read_on(reader, canvas, sorted(group.wanted.values()), sweep.expected.step, to_hold)

    def _read_on(
        self, reader: TrackReader, canvas: Canvas, frames: list[int], step: int, to_hold: set[int]
    ) -> None:
        """`frames` have one entry point."""
        if not self._can_carry_on(reader, frames):
            self._coming = range(frames[0], reader.num_frames, step)
            self._pictures = iter_pictures(reader, self._coming, decoder=self._decoder)
        count, wanted = self._coming.index(frames[-1]) + 1, set(frames)
        for frame, picture in itertools.islice(self._pictures, count):
            if frame in wanted:
                canvas.paint(picture, frame)
            if frame in to_hold:
                self._held[frame] = picture
        self._coming = self._coming[count:]

    def _can_carry_on(self, reader: TrackReader, frames: list[int]) -> bool:
        if not all(frame in self._coming for frame in frames):
            return False
        next_entry, entry = reader.table.take([self._coming[0], frames[0]])["entry"].tolist()
        return bool(next_entry == entry)


class Cursor:
    def __init__(self) -> None:
        self.track: Hashable = None  # the identity of the last one read
        self.decoder: compiled.CompiledDecoder | PlainSweeper | None = None
        self.in_sweep = False  # whether the last read left things for the next
        self.step = 0  # from the first frame of the read before last, to that of the last
        self.steps_evenly = False
        self.kept_bytes = 0  # at most: for a window's pixels, and again for its decoded frames
        self.writers: dict[Hashable, Writer] = {}  # by each look of a sweep's last read
        self._first_frame = 0
        self._decoded_frame_bytes = 0
        self._pixels: dict[Hashable, dict[int, NDArray[Any]]] = {}  # by each look of the last read, and frame

    @property
    def bytes(self) -> int:
        """Roughly what it keeps alive."""
        frames = _USUAL_REFERENCE_FRAMES if self.decoder else 0
        if not self.in_sweep:
            return frames * self._decoded_frame_bytes
        frames += self.decoder.num_held if self.decoder else 0
        kept_bytes = sum(pixels.nbytes for by_frame in self._pixels.values() for pixels in by_frame.values())
        return frames * self._decoded_frame_bytes + kept_bytes

    def move_to(self, reader: TrackReader, first_frame: int) -> None:
        """Begin a read. What was kept stays only if this goes forwards in the same track."""
        same_track = reader.identity is not None and reader.identity == self.track
        step = first_frame - self._first_frame if same_track and first_frame > self._first_frame else 0
        self.steps_evenly = step > 0 and step == self.step
        self.track, self._first_frame, self.step = reader.identity, first_frame, step
        height, width = reader.shape
        self._decoded_frame_bytes = height * width * (6 if reader.track["deep"] else 3) // 2  # if 4:2:0
        if self.in_sweep and not step:
            self.end_sweep()

    def end_sweep(self) -> None:
        if self.decoder:
            self.decoder.end_sweep()
        self.in_sweep, self._pixels, self.writers = False, {}, {}

    def fill_kept(self, output: Output) -> Output:
        """The output with only the frames that are left to decode."""
        kept = self._pixels.get(output.look)
        if not kept:
            return output
        frames = list(output.frames)
        for position, frame in enumerate(frames):
            if frame in kept:
                output.pixels[position] = kept[frame]
                frames[position] = FILLED
        return output._replace(frames=frames)

    def keep_pixels(self, outputs: Sequence[Output]) -> None:
        """For the next window. They are copies: the outputs are the caller's, who may change them."""
        start, keeps = self._next_window_start(), self._keeps_pixels(outputs)
        earlier = self._pixels
        self._pixels = {output.look: {} for output in outputs}
        self.in_sweep = True
        if not keeps:
            return
        for output in outputs:
            kept = self._pixels[output.look]
            kept |= {
                frame: pixels for frame, pixels in earlier.get(output.look, {}).items() if frame >= start
            }
            for frame, pixels in zip(output.frames, output.pixels, strict=True):
                if frame >= start and frame not in kept:
                    kept[frame] = pixels.copy()

    def _keeps_pixels(self, outputs: Sequence[Output]) -> bool:
        if self._pixels and self._pixels.keys() != {output.look for output in outputs}:
            return False  # each window has a crop of its own
        start, total = self._next_window_start(), 0
        for output in outputs:
            frames = (*output.frames, *self._pixels.get(output.look, ()))
            later = {frame for frame in frames if frame >= start}
            total += len(later) * output.pixels[0].nbytes
        return total <= self.kept_bytes

    def _next_window_start(self) -> int:
        return self._first_frame + (self.step if self.steps_evenly else 1)

    def sweep(self, reader: TrackReader, outputs: Sequence[Output], frames: list[int], grid: int) -> Sweep:
        """For a read of these frames, if later windows are expected to want every `grid`-th."""
        expected = expected_frames(frames, grid, reader.num_frames)
        start = self._next_window_start()
        as_pixels: set[int] = set()
        if self._pixels and self._keeps_pixels(outputs):
            as_pixels.update(frames, *self._pixels.values())
        to_hold = [frame for frame in expected if start <= frame <= frames[-1] and frame not in as_pixels]
        fits = len(to_hold) * self._decoded_frame_bytes <= self.kept_bytes
        return Sweep(expected, to_hold if fits else [])

    def decode(
        self, reader: TrackReader, outputs: Sequence[Output], writers: Sequence[Writer], sweep: Sweep | None
    ) -> bool:
        """Paint these outputs of a video. False if the core met anything that was not as planned."""
        codec, decoder = reader.track["codec"], self.decoder
        if painters := compiled.painters_for(codec, writers):
            if not (isinstance(decoder, compiled.CompiledDecoder) and decoder.codec == codec):
                self.decoder = decoder = compiled.CompiledDecoder(codec)
            is_painted = decoder.read(reader, outputs, painters, sweep)
            for output, writer in zip(outputs, writers, strict=True):
                if is_painted and isinstance(writer, Converter) and writer.tone_map:
                    _map_tones(output, writer.tone_map)
            return is_painted
        if not (isinstance(decoder, PlainSweeper) and decoder.codec == codec):
            self.decoder = decoder = PlainSweeper(codec)
        decoder.read(reader, Canvas(outputs, writers), sweep)
        return True


def _map_tones(output: Output, tone_map: Recolor) -> None:
    for frame, pixels in zip(output.frames, output.pixels, strict=True):
        if frame != FILLED:
            tone_map(pixels)
