"""From a file, or a list of frame files, to a track in a blob."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import BinaryIO, Literal

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..blob import Extent, Spool
from ..errors import MediaError
from . import audio, images
from .convert import resize
from .index import Indexer
from .orientation import TRANSPOSE, turn_shape, upright
from .source import Source
from .timeline import Timeline, is_steady, steady, thin, timeline
from .track import KEYFRAME, MAX_FRAMES, ROW, Codec, Track, new_track
from .transcode import Transcode, encode, shrink

File = str | bytes  # a path, or the content

MAX_IMAGE_BYTES = 1 << 30
JPEG_QUALITY = 90


@dataclass(frozen=True)
class Settings:
    transcode: Transcode | None = None
    short_side: int | None = None  # for stills
    source_fps: float = 30.0
    keep_damaged: bool = False
    audio: bool = True
    audio_files: bool = False


def open_file(file: File) -> BinaryIO:
    if isinstance(file, bytes):
        return io.BytesIO(file)
    if os.path.exists(file) and not os.path.isfile(file):
        raise MediaError("it is not a regular file")  # reading a pipe would never end
    try:
        return open(file, "rb")
    except OSError as error:
        raise MediaError(f"it cannot be opened: {error.strerror}") from None


class Ingester:
    """Writes tracks to one spool."""

    def __init__(self, spool: Spool, settings: Settings) -> None:
        self._spool, self._settings = spool, settings
        self.sound: audio.AudioTrack | None = None  # of the first file that has any

    def track(self, media: File | Sequence[File]) -> Track:
        if not isinstance(media, str | bytes):
            return self._frame_files(media)
        with open_file(media) as file:
            kind = images.sniff(file.read(32))
            # Only the name tells a bare stream of JPEGs from a photo with others appended.
            if kind is None or (isinstance(media, str) and media.lower().endswith((".mjpeg", ".mjpg"))):
                return self._video(file)
            data = _read_image(file)
            with images.opened(data) as image:
                if kind not in ("GIF", "PNG", "WEBP", "AVIF") or not getattr(image, "is_animated", False):
                    return self._still(data, image)
            return self._video(file) if kind == "GIF" else self._animation(data, kind)

    def audio_file(self, media: File) -> None:
        with open_file(media) as file:
            self.sound = audio.ingest(file, self._spool, None)
        if not self.sound:
            raise MediaError("none of its audio decodes")

    def _video(self, file: BinaryIO) -> Track:
        def play() -> Source:
            return Source(file, keep_damaged=self._settings.keep_damaged, tick=self._spool.tick)

        transcode, start = self._settings.transcode, self._spool.size
        track = None
        if transcode is None:
            with play() as source:
                indexer = Indexer(self._spool, source.codec)
                for frame in source.frames(indexer.add_packet):
                    indexer.add_frame(frame)
                track = indexer.finish(source.timeline(), source.shape, np.array(source.stamps, np.int64))
        elif transcode.fps:
            with play() as source:  # the times are final only after a whole decode
                for _ in source.frames():
                    pass
            with play() as again:
                track = self._encode(again.frames(), source.timeline())
        if track is None:
            self._spool.size = start
            with play() as source:
                track = encode(source.frames(), source.rate, source.timeline, self._spool, transcode)
        if self._settings.audio and not self.sound and source.has_audio:
            self.sound = audio.ingest(file, self._spool, float(source.timeline().origin * source.time_base))
        track["height"], track["width"] = turn_shape((track["height"], track["width"]), source.orientation)
        track["orientation"], track["container"] = source.orientation, source.container
        track["pixel_aspect"] = source.pixel_aspect[:: -1 if source.orientation & TRANSPOSE else 1]
        track["deep"], track["damage"] = source.deep, source.damage
        return track

    def _encode(self, frames: Iterable[av.VideoFrame], line: Timeline) -> Track:
        transcode = self._settings.transcode
        assert transcode
        kept, thinned = thin(line, transcode.fps or line.fps)
        keep = np.zeros(kept[-1] + 1, bool)
        keep[kept] = True
        chosen = (frame for frame, wanted in zip(frames, keep, strict=False) if wanted)
        track = encode(chosen, Fraction(thinned.fps), lambda: thinned, self._spool, transcode)
        if len(kept) < len(line.times):
            track["source_fps"] = line.fps if is_steady(line) else 0.0
        return track

    def _still(self, data: bytes, image: Image.Image) -> Track:
        deep, name = images.is_deep(image), _codec_name(image)
        size = shrink((image.height, image.width), self._settings.short_side)
        resized = size != (image.height, image.width)
        if resized:
            turn = images.exif_orientation(image)
            data, name = _jpeg(upright(resize(images.pixels(image), size, "bicubic"), turn)), "jpeg"
            source_size = turn_shape((image.height, image.width), turn)
            shape, turn = turn_shape(size, turn), 0
        else:
            shape, turn = _check(image)
        line = Timeline(np.zeros(1, np.int64), 0, Fraction(1), 0.0)
        track = self._pictures("images", name, [self._spool.append(data)], line, shape, turn)
        track["deep"], track["origin"] = deep, "transcoded" if resized else "copied"
        if resized:
            track["source_size"] = list(source_size)
        return track

    def _frame_files(self, files: Sequence[File]) -> Track:
        if not 0 < len(files) <= MAX_FRAMES:
            raise MediaError(f"it has {len(files):,} frames, and a video has 1 to {MAX_FRAMES:,}")
        line = steady(len(files), Fraction(self._settings.source_fps).limit_denominator(1001))
        if self._settings.transcode:
            return self._encode(map(_to_frame, self._upright_frames(files)), line)
        places, first, deep = [], None, False
        for number, file in enumerate(files):
            with _frame_file(file, number) as (data, image):
                deep |= images.is_deep(image)
                look = (_codec_name(image), *_check(image))
                first = first or look
                if look[2] != first[2]:
                    raise MediaError("its EXIF orientation differs from the first frame's; use --transcode")
            places.append(self._spool.append(data))
        assert first
        name, shape, turn = first
        track = self._pictures("images", name, places, line, shape, turn)
        track["deep"], track["container"] = deep, "folder"
        return track

    def _upright_frames(self, files: Sequence[File]) -> Iterator[NDArray[np.uint8]]:
        for number, file in enumerate(files):
            self._spool.tick()
            with _frame_file(file, number) as (_, image):
                frame = upright(images.pixels(image), images.exif_orientation(image))
            yield frame

    def _animation(self, data: bytes, kind: str) -> Track:
        """Animated WebP, PNG and AVIF: the file stays whole, and Pillow plays it."""
        durations = []
        for _, milliseconds in images.animation(data):
            self._spool.tick()
            durations.append(milliseconds)
        stamps = np.cumsum([0, *durations[:-1]])
        line = timeline(stamps, Fraction(1, 1000), Fraction(1000, durations[0]), durations[-1])
        with images.opened(data) as image:
            shape, turn = _check(image)
        if self._settings.transcode:
            return self._encode(
                (_to_frame(upright(frame, turn)) for frame, _ in images.animation(data)), line
            )
        track = self._pictures("animation", kind.lower(), [self._spool.append(data)], line, shape, turn)
        track["decodes"] = (len(durations) + 1) / 2
        return track

    def _pictures(
        self,
        kind: Literal["images", "animation"],
        name: str,
        places: list[Extent],
        line: Timeline,
        shape: tuple[int, int],
        turn: int,
    ) -> Track:
        rows = np.zeros(len(line.times), ROW)
        for number, (time, place) in enumerate(zip(line.times.tolist(), places, strict=False)):
            rows[number] = (time, number, number, number, 0, *place, time, KEYFRAME)
        rows["time"] = line.times
        track = new_track(
            self._spool,
            rows,
            kind=kind,
            codec=Codec(name=name),
            frames=len(rows),
            packets=len(places),
            shape=shape,
            time_base=line.time_base,
            duration=line.duration,
            fps=line.fps,
        )
        track["orientation"] = turn
        return track


def _read_image(file: BinaryIO) -> bytes:
    if file.seek(0, io.SEEK_END) > MAX_IMAGE_BYTES:
        raise MediaError(
            f"it is over the limit of {MAX_IMAGE_BYTES:,} bytes for an image; scale it down first"
        )
    file.seek(0)
    return file.read()


@contextlib.contextmanager
def _frame_file(file: File, number: int) -> Iterator[tuple[bytes, Image.Image]]:
    try:
        with open_file(file) as stream:
            data = _read_image(stream)
        with images.opened(data) as image:
            yield data, image
    except MediaError as error:
        name = os.path.basename(file) if isinstance(file, str) else number
        raise MediaError(f"frame {name}: {error}") from None


def _check(image: Image.Image) -> tuple[tuple[int, int], int]:
    """Decode an image to see that it is whole. Returns its displayed shape and its orientation."""
    if image.format in ("JPEG", "MPO"):
        shape = (image.height, image.width)
        image.draft("L", (1, 1))  # every byte is still parsed, in half the time
        image.load()
    else:
        shape = images.pixels(image).shape[:2]
    turn = images.exif_orientation(image)
    return turn_shape(shape, turn), turn


def _codec_name(image: Image.Image) -> str:
    return "jpeg" if image.format == "MPO" else str(image.format).lower()


def _to_frame(pixels: NDArray[np.uint8]) -> av.VideoFrame:
    return av.VideoFrame.from_ndarray(pixels, "rgb24")


def _jpeg(pixels: NDArray[np.uint8]) -> bytes:
    buffer = io.BytesIO()
    # Restart markers let a reader skip the rows above a crop.
    Image.fromarray(pixels).save(buffer, "JPEG", quality=JPEG_QUALITY, restart_marker_rows=1)
    return buffer.getvalue()
