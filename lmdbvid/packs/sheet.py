"""Contact sheets: a row of frames for each clip, under its key and label, over its times."""

from __future__ import annotations

import base64
import functools
import html
import io
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from lmdbvid.text import printable

FRAMES = 8  # in a strip, by default
CELL = (120, 160)  # the room for a frame: height and width in pixels

_GAP_PIXELS = 4
_TEXT_LINE_PIXELS = 18
_FRAME_STEP_PIXELS = CELL[1] + _GAP_PIXELS
_STRIP_HEIGHT_PIXELS = CELL[0] + 2 * _TEXT_LINE_PIXELS + 2 * _GAP_PIXELS
_STILLS_PER_ROW = 4
_MIN_STRIP_CELLS = 3  # leaves room for a title
# Measuring text takes time, so a longer title is first cut by its length alone.
_MAX_MEASURED_CHARACTERS = 400
_MAX_CHARACTERS_PER_END = 150
_MAX_FIELD_CHARACTERS = 60
_MIN_FIELDS_PIXELS = 80


class Strip(NamedTuple):
    """One clip on a sheet."""

    title: str
    frames: NDArray[np.uint8]  # (T, H, W, 3)
    notes: list[str]  # under each frame
    fields: str = ""  # after the title, as far as there is room

    @classmethod
    def of_text(cls, text: str) -> Strip:
        return cls(text, np.empty((0, 1, 1, 3), np.uint8), [])


def spread(count: int, most: int) -> list[int]:
    """At most `most` of `count` positions, from the first to the last: 4 of 10 are 0, 3, 6 and 9."""
    return [round(place) for place in np.linspace(0, count - 1, min(count, most)).tolist()]


def fit(shape: Sequence[int], box: tuple[int, int]) -> tuple[int, int]:
    """The largest (height, width) in these proportions that fits: (720, 1280) in CELL is (90, 160)."""
    scale = min(box[0] / shape[0], box[1] / shape[1])
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


def title(key: str, label: int, class_name: str) -> str:
    return key if label < 0 else f"{key}   [{class_name}]"


def fields_note(texts: dict[str, str]) -> str:
    return "   ".join(f"{name}: {text[:_MAX_FIELD_CHARACTERS]}" for name, text in texts.items())


def frame_note(index: int, seconds: float) -> str:
    return f"#{index}  {seconds:.2f} s"


def draw(strips: Sequence[Strip]) -> Image.Image:
    """Strips of one frame, as images give, are set side by side."""
    most_frames = max(len(strip.frames) for strip in strips)
    if most_frames <= 1:
        columns = min(_STILLS_PER_ROW, len(strips))
        strip_width = 2 * CELL[1]
    else:
        columns = 1
        strip_width = max(_MIN_STRIP_CELLS, most_frames) * _FRAME_STEP_PIXELS
    rows = math.ceil(len(strips) / columns)
    size = (columns * strip_width + _GAP_PIXELS, rows * _STRIP_HEIGHT_PIXELS + _GAP_PIXELS)
    sheet = Image.new("RGB", size, "white")
    for number, strip in enumerate(strips):
        row, column = divmod(number, columns)
        left, top = _GAP_PIXELS + column * strip_width, _GAP_PIXELS + row * _STRIP_HEIGHT_PIXELS
        _draw_strip(sheet, strip, left, top, strip_width)
    return sheet


def _draw_strip(sheet: Image.Image, strip: Strip, left: int, top: int, strip_width: int) -> None:
    pen = ImageDraw.Draw(sheet)
    room_pixels = strip_width - 2 * _GAP_PIXELS
    heading = _shorten(strip.title, room_pixels)
    pen.text((left, top), heading, "black", _font())
    used_pixels = math.ceil(_font().getlength(heading + "   "))
    if strip.fields and room_pixels - used_pixels >= _MIN_FIELDS_PIXELS:
        pen.text(
            (left + used_pixels, top), _shorten(strip.fields, room_pixels - used_pixels), "#555", _font()
        )
    top += _TEXT_LINE_PIXELS
    for frame, note in zip(strip.frames, strip.notes, strict=True):
        height, width = fit(frame.shape, CELL)
        sheet.paste(Image.fromarray(frame).resize((width, height)), (left, top))
        pen.text((left, top + height + _GAP_PIXELS // 2), note, "#555", _font())
        left += _FRAME_STEP_PIXELS


@functools.cache
def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    for name in ("DejaVuSans.ttf", "Arial Unicode.ttf"):  # Pillow's own has little beyond ASCII
        try:
            return ImageFont.truetype(name, 12)
        except OSError:
            continue
    return ImageFont.load_default(13)


def _shorten(text: str, width_pixels: int) -> str:
    """From the middle, since both a key's start and its label matter."""
    text = shortened = printable(text)
    for kept_per_end in range(min(len(text) // 2, _MAX_CHARACTERS_PER_END), 1, -1):
        if len(shortened) <= _MAX_MEASURED_CHARACTERS and _font().getlength(shortened) <= width_pixels:
            break
        shortened = f"{text[:kept_per_end]}...{text[-kept_per_end:]}"
    return shortened


def data_url(image: Image.Image) -> str:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=88)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def as_html(caption: str, strips: Sequence[Strip]) -> str:
    """For notebooks."""
    return f'<pre>{html.escape(printable(caption))}</pre><img src="{data_url(draw(strips))}" alt="frames">'
