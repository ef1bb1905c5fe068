"""Loading the image files of a raw stream. Nothing is repaired: made-up pixels would pass for labels."""

from __future__ import annotations

from collections import Counter

from lmdbvid.errors import MediaError
from lmdbvid.media.decode import images
from lmdbvid.media.pixels.orientation import turn_shape, turned
from lmdbvid.media.pixels.values import Values
from lmdbvid.media.raw import images as raw_images
from lmdbvid.media.track import Raw, Track, add_notes

from .common import PAGES_LEFT_OUT, ImageFacts, StaysAFileError, StoredFile, count_pages

_LOSSY = "a raw stream comes from JPEG or lossy WebP, whose values were changed when it was saved; use PNG"
_PALETTE_CHANGES = "a raw stream's palette changes between frames, so one id may not mean one thing"


class RawLoader:
    """As `PictureLoader`."""

    def __init__(self) -> None:
        self._notes = Counter[str]()
        self._first: tuple[Raw, str] | None = None

    def file(self, data: bytes) -> StoredFile:
        return StoredFile(self._inspect(data)[0], data, b"")

    def values(self, data: bytes) -> Values:
        facts, values = self._inspect(data)
        if facts.codec_name == "jpeg":
            raise StaysAFileError
        return turned(values, facts.orientation)

    def describe(self, track: Track) -> None:
        assert self._first
        track["raw"] = self._first[0]
        add_notes(track, self._notes)

    def _inspect(self, data: bytes) -> tuple[ImageFacts, Values]:
        with images.opened(data) as image:
            values = raw_images.values(image, data)
            orientation = images.exif_orientation(image)
            codec_name = "jpeg" if image.format == "MPO" else str(image.format).lower()
            raw = Raw(dtype=values.dtype.name, channels=values.shape[2], palette=raw_images.palette(image))
            self._notes[PAGES_LEFT_OUT] += count_pages(image) - 1
        height, width = turn_shape(values.shape[:2], orientation)
        look = f"{width}x{height}x{raw['channels']} {raw['dtype']}"
        look += f", with orientation {orientation}" if orientation else ""
        first_raw, first_look = self._first = self._first or (raw, look)
        if look != first_look:
            raise MediaError(
                f"it is {look}, but the first frame is {first_look}; save all frames of a raw stream alike"
            )
        if codec_name == "jpeg" or (codec_name == "webp" and b"VP8L" not in data):
            self._notes[_LOSSY] += 1
        if _palettes_disagree(first_raw["palette"], raw["palette"]):
            self._notes[_PALETTE_CHANGES] += 1
        return ImageFacts(codec_name, (height, width), orientation), values


def _palettes_disagree(first: bytes | None, other: bytes | None) -> bool:
    """A file may leave off the ids that it does not use."""
    return bool(first and other and not (first.startswith(other) or other.startswith(first)))
