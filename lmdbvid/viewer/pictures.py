"""A row's frames as pictures for the page, in all of its streams."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from lmdbvid.errors import DamagedPackError, MediaError
from lmdbvid.media.raw.colors import in_color
from lmdbvid.packs import sheet
from lmdbvid.packs.video import Video, raw_of, read_to_show
from lmdbvid.text import printable

from .describe import number_text

_THUMBNAIL_BOX = (240, 320)
_THUMBNAIL_STREAMS = 4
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


def thumbnails(video: Video) -> list[str]:
    """The middle frame of each of the first few streams. Only the first must be readable."""
    if not video.num_frames:
        return [_waveform(video, _THUMBNAIL_BOX)]
    pictures: list[str] = []
    for name in video.streams[:_THUMBNAIL_STREAMS]:
        try:
            stream = video.stream(name)
            (frame,) = read_to_show(stream, [stream.num_frames // 2], _THUMBNAIL_BOX)
        except (MediaError, DamagedPackError):
            if not pictures:
                raise
        else:
            pictures.append(sheet.data_url(Image.fromarray(frame)))
    return pictures


class Clip:
    """A row that is open in the player. It keeps each raw stream's scale, so that colours do not flicker."""

    def __init__(self, video: Video) -> None:
        self.video = video
        self._scales: dict[str, NDArray[Any]] = {}

    def streams(self, indices: Sequence[int]) -> list[StreamPictures]:
        """What each stream shows during these frames of the first. One that fails spoils no other."""
        if not self.video.num_frames:
            note = f"the first {_WAVEFORM_SECONDS} s" if self.video.duration > _WAVEFORM_SECONDS else ""
            picture = _waveform(self.video, _PLAYER_BOX)
            return [StreamPictures(name="waveform", note=note, is_raw=False, pictures=[picture])]
        streams = []
        for name in self.video.streams:
            try:
                streams.append(self._stream(name, indices))
            except (MediaError, DamagedPackError) as error:
                note = str(error)
                streams.append(StreamPictures(name=printable(name), note=note, is_raw=False, pictures=[]))
        return streams

    def _stream(self, name: str, indices: Sequence[int]) -> StreamPictures:
        stream = self.video.stream(name)
        notes = [f"{stream.width}\N{MULTIPLICATION SIGN}{stream.height}"]
        try:
            own = self.video.matching_frames(np.array(indices), stream)
        except MediaError:
            own = stream.frames_at(self.video.times_of(indices))
            notes.append(f"lasts {stream.duration:.1f} s, so a dataset cannot read it with the first stream")
        box = _PLAYER_BOX if len(self.video.streams) == 1 else _TILE_BOX
        shape = stream.true_size
        size = min(shape, sheet.fit(shape, box))  # the browser enlarges
        frames, raw = stream.read(own.tolist(), size=size), raw_of(stream)
        if raw:
            if name not in self._scales:
                self._scales[name] = _scale_of(stream, size)
            scale = self._scales[name]
            # JPEG would blur the edges of a mask, and PNG is too slow to play smooth depth.
            encode = _png_url if len(scale) < _SCALE_VALUES else sheet.data_url
            pictures = [encode(_colored(frame, scale, raw["palette"])) for frame in frames]
            notes.append(frames.dtype.name)
            if len(scale):
                notes.append(f"about {number_text(float(scale[0]))} to {number_text(float(scale[-1]))}")
        else:
            pictures = [sheet.data_url(Image.fromarray(frame)) for frame in frames]
        note = ", ".join(notes)
        return StreamPictures(name=printable(name), note=note, is_raw=bool(raw), pictures=pictures)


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
