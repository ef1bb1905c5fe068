"""Contact sheets: a row of frames for each clip, under its key and label, over its times."""

from __future__ import annotations

import base64
import functools
import html
import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from ..errors import DamagedPackError, MediaError
from ..text import printable

if TYPE_CHECKING:
    from .split import Rows
    from .video import Video

FRAMES = 8
_CELL = (120, 160)  # height, width
_GAP, _LINE = 4, 18


class Strip(NamedTuple):
    title: str
    frames: NDArray[np.uint8]  # (T, H, W, 3)
    notes: list[str]  # under each frame


def spread(count: int, most: int) -> list[int]:
    """At most `most` of `count` positions, from the first to the last."""
    return [round(place) for place in np.linspace(0, count - 1, min(count, most)).tolist()]


def fit(shape: Sequence[int], box: tuple[int, int]) -> tuple[int, int]:
    scale = min(box[0] / shape[0], box[1] / shape[1])
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


def class_name(label: int, classes: Sequence[str]) -> str:
    return classes[label] if 0 <= label < len(classes) and classes[label] else str(label)


def title(key: str, label: int, classes: Sequence[str]) -> str:
    return key if label < 0 else f"{key}   [{class_name(label, classes)}]"


def frame_note(index: int, seconds: float) -> str:
    return f"#{index}  {seconds:.2f} s"


def strips_of(video: Video, frames: int = FRAMES) -> list[Strip]:
    """One for each of its streams. What cannot be read says so, so that one bad item spoils no sheet."""
    name, nothing = title(video.key, video.label, video._classes), np.empty((0, 1, 1, 3), np.uint8)
    strips = []
    for stream in video.streams:
        heading = name if len(video.streams) == 1 else f"{name}   {stream}"
        try:
            one = video.stream(stream)
            indices = spread(one.num_frames, frames)
            pixels = one.read(indices, size=fit((one.height, one.width), _CELL))
            times = one.times_of(indices) + one.start_time
        except (MediaError, DamagedPackError) as error:
            strips.append(Strip(f"{heading}: {error}", nothing, []))
            continue
        notes = [
            frame_note(one.first_frame + index, time) for index, time in zip(indices, times, strict=True)
        ]
        strips.append(Strip(heading, pixels, notes if one.fps else [f"{one.width}x{one.height}"]))
    return strips or [Strip(f"{name}: {video.duration:.1f} s of audio", nothing, [])]


def strips_of_rows(rows: Rows | list[Video], count: int, frames: int = FRAMES) -> list[Strip]:
    return [strip for row in spread(len(rows), count) for strip in strips_of(rows[row], frames)]


def draw(strips: Sequence[Strip]) -> Image.Image:
    """Strips of one frame, as images give, are set side by side."""
    longest = max(len(strip.frames) for strip in strips)
    columns, width = (
        (min(4, len(strips)), 2 * _CELL[1]) if longest <= 1 else (1, max(3, longest) * (_CELL[1] + _GAP))
    )
    height = _CELL[0] + 2 * _LINE + 2 * _GAP
    sheet = Image.new("RGB", (columns * width + _GAP, -(-len(strips) // columns) * height + _GAP), "white")
    pen = ImageDraw.Draw(sheet)
    for number, strip in enumerate(strips):
        x, y = _GAP + number % columns * width, _GAP + number // columns * height
        pen.text((x, y), _shorten(strip.title, width - 2 * _GAP), "black", _font())
        for place, (frame, note) in enumerate(zip(strip.frames, strip.notes, strict=True)):
            rows, across = fit(frame.shape, _CELL)
            left = x + place * (_CELL[1] + _GAP)
            sheet.paste(Image.fromarray(frame).resize((across, rows)), (left, y + _LINE))
            pen.text((left, y + _LINE + rows + 2), note, "#555", _font())
    return sheet


@functools.cache
def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    for name in ("DejaVuSans.ttf", "Arial Unicode.ttf"):  # Pillow's own has little beyond ASCII
        try:
            return ImageFont.truetype(name, 12)
        except OSError:
            continue
    return ImageFont.load_default(13)


def _shorten(text: str, width: int) -> str:
    """From the middle, since both a key's start and its label matter."""
    text = short = printable(text)
    keep = min(len(text) // 2, 150)
    while keep > 1 and (len(short) > 400 or _font().getlength(short) > width):
        short, keep = f"{text[:keep]}...{text[-keep:]}", keep - 1
    return short


def data_url(image: Image.Image) -> str:
    image.save(file := io.BytesIO(), "JPEG", quality=88)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def as_html(caption: str, strips: Sequence[Strip]) -> str:
    """For notebooks."""
    return f'<pre>{html.escape(printable(caption))}</pre><img src="{data_url(draw(strips))}" alt="frames">'
