"""A row's frames as pictures for the page, in all of its streams."""

from __future__ import annotations

import base64
import functools
import io
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from lmdbvid.errors import DamagedPackError, MediaError
from lmdbvid.media.raw.colors import are_ids, in_color
from lmdbvid.packs import sheet
from lmdbvid.packs.video import Excerpt, Video, raw_of
from lmdbvid.packs.words import words_of
from lmdbvid.text import printable

from .describe import number_text

_THUMBNAIL_BOX = (240, 320)
_MAX_THUMBNAILS = 4
_MASK_OPACITY = 140  # of 255
_PLAYER_BOX = (540, 960)
_TILE_BOX = (360, 640)  # for each of several streams
_SCALE_FRAMES = 5
_SCALE_VALUES = 256
_WAVEFORM_SECONDS = 60
_WAVEFORM_RATE = 8000


class StreamPictures(TypedDict):
    name: str
    note: str
    is_raw: bool
    pictures: list[str]  # data URLs; none if it cannot be read, and then `note` says why


class _Frames(NamedTuple):
    stream: Video
    pixels: NDArray[Any]
    note: str


def thumbnails(media: Iterable[Video]) -> list[str]:
    """The middle frame of the first few streams of these. Only the first must be readable."""
    streams = (
        stream
        for video in media
        for stream in Clip(video).each_stream([video.num_frames // 2], _THUMBNAIL_BOX)
    )
    first_few = list(itertools.islice(streams, _MAX_THUMBNAILS))
    if first_few and not first_few[0]["pictures"]:
        raise MediaError(first_few[0]["note"])
    return [picture for stream in first_few for picture in stream["pictures"]]


class Clip:
    """A medium that is on screen. It keeps each raw stream's scale, so that colours do not flicker."""

    def __init__(self, video: Video) -> None:
        self.video = video
        self._scales: dict[str, NDArray[Any]] = {}

    def streams(self, indices: Sequence[int]) -> list[StreamPictures]:
        return list(self.each_stream(indices, _PLAYER_BOX if len(self.video.streams) < 2 else _TILE_BOX))

    def each_stream(self, indices: Sequence[int], box: tuple[int, int]) -> Iterator[StreamPictures]:
        """What each shows during these frames of the first. One that fails spoils no other."""
        if self.video.has_audio and not self.video.num_frames:
            note = f"the first {_WAVEFORM_SECONDS} s" if self.video.duration > _WAVEFORM_SECONDS else ""
            yield StreamPictures(
                name="waveform", note=note, is_raw=False, pictures=[_waveform(self.video, box)]
            )
        read = functools.cache(functools.partial(self._read, indices=indices, box=box))
        for name in self.video.streams:
            try:
                shown = self._pictures(name, read)
            except (MediaError, DamagedPackError) as error:
                shown = StreamPictures(name=printable(name), note=str(error), is_raw=False, pictures=[])
            yield shown

    def _read(self, name: str, indices: Sequence[int], box: tuple[int, int]) -> _Frames:
        stream = self.video.stream(name)
        note = f"{stream.width}\N{MULTIPLICATION SIGN}{stream.height}"
        try:
            own = self.video.matching_frames(np.array(indices), stream)
        except MediaError:
            own = stream.frames_at(self.video.times_of(indices))
            note += f", lasts {stream.duration:.1f} s, so a dataset cannot read it with the first stream"
        size = min(stream.true_size, sheet.fit(stream.true_size, box))  # the browser enlarges
        return _Frames(stream, stream.read(own.tolist(), size=size), note)

    def _pictures(self, name: str, read: Callable[[str], _Frames]) -> StreamPictures:
        stream, frames, note = read(name)
        raw = raw_of(stream)
        if not raw:
            pictures = [sheet.data_url(Image.fromarray(frame)) for frame in frames]
            return StreamPictures(name=printable(name), note=note, is_raw=False, pictures=pictures)
        if name not in self._scales:
            self._scales[name] = _scale_of(stream, frames.shape[1:3])
        scale = self._scales[name]
        note += f", {frames.dtype.name}"
        if len(scale):
            note += f", about {number_text(float(scale[0]))} to {number_text(float(scale[-1]))}"
        colored = [_colored(frame, scale, raw["palette"]) for frame in frames]
        if not raw["palette"] and not are_ids(scale):
            pictures = list(map(sheet.data_url, colored))  # PNG is too slow to play smooth depth
        elif backdrop := self._backdrop(name):
            layers = zip(read(backdrop).pixels, colored, frames, strict=True)
            pictures = [sheet.data_url(_laid_over(*one)) for one in layers]
            note += f", over {printable(backdrop)}"
        else:
            pictures = list(map(_png_url, colored))  # JPEG would blur the edges
        return StreamPictures(name=printable(name), note=note, is_raw=True, pictures=pictures)

    def _backdrop(self, mask: str) -> str | None:
        """Of the pictures that have its shape, the first whose name shares most words with its own."""
        streams = {name: Video(self.video.row, Excerpt(name)) for name in self.video.streams}
        aspects = {name: stream.true_size[1] / stream.true_size[0] for name, stream in streams.items()}
        fitting = [
            name
            for name, stream in streams.items()
            if not raw_of(stream) and math.isclose(aspects[name], aspects[mask], rel_tol=0.02)
        ]
        words = set(words_of(mask).split())
        return max(fitting, key=lambda name: len(words.intersection(words_of(name).split())), default=None)


def _laid_over(picture: NDArray[np.uint8], colors: Image.Image, ids: NDArray[Any]) -> Image.Image:
    """Id 0 leaves the picture as it is."""
    under = Image.fromarray(picture)
    opacity = Image.fromarray(ids.any(axis=-1).astype(np.uint8) * _MASK_OPACITY)
    over, opacity = (image.resize(under.size, Image.Resampling.NEAREST) for image in (colors, opacity))
    return Image.composite(over, under, opacity)


def _scale_of(stream: Video, size: tuple[int, int]) -> NDArray[Any]:
    """Distinct values from all over a raw stream, rising, with the lowest and the highest that were seen."""
    values = np.unique(stream.read(sheet.spread(stream.num_frames, _SCALE_FRAMES), size=size)[..., :3])
    finite: NDArray[Any] = values[np.isfinite(values)]
    return finite[sheet.spread(len(finite), _SCALE_VALUES)]


def _colored(frame: NDArray[Any], scale: NDArray[Any], palette: bytes | None) -> Image.Image:
    """`in_color` fits its colours to all that it is given, so it gets the scale's values too."""
    height, width, channels = frame.shape
    values = np.concatenate([frame.reshape(-1, channels), scale[:, np.newaxis].repeat(channels, axis=1)])
    return Image.fromarray(in_color(values, palette)[: height * width].reshape(height, width, 3))


def _waveform(video: Video, box: tuple[int, int]) -> str:
    height, width = box
    samples = video.read_audio(seconds=min(video.duration, _WAVEFORM_SECONDS), rate=_WAVEFORM_RATE)[0]
    peaks = [float(np.abs(part).max(initial=0)) for part in np.array_split(samples, width)]
    pixels_per_unit = 0.4 * height / (max(peaks) or 1)
    image = Image.new("RGB", (width, height), "#111418")
    pen = ImageDraw.Draw(image)
    for x, peak in enumerate(peaks):
        reach = peak * pixels_per_unit
        pen.line([(x, height / 2 - reach), (x, height / 2 + reach)], "#58b7e8")
    return _png_url(image)


def _png_url(image: Image.Image) -> str:
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1)
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
