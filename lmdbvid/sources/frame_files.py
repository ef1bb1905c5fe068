"""Image files that are the frames of one video."""

from __future__ import annotations

import itertools
import os
import re
from collections import Counter

from lmdbvid.media.decode.images import sniff
from lmdbvid.storage.files import paths

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm")
_DIGITS = re.compile(r"([0-9]+)")


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts 2 before 10: "F10.png" is compared as ["f", 10, ".png"]."""
    pieces = _DIGITS.split(name)  # every second piece is a number
    return [int(piece) if index % 2 else piece.lower() for index, piece in enumerate(pieces)], name


def is_image(folder: str, name: str) -> bool:
    # The name counts too, so that a frame that is empty or damaged fails its video and leaves no gap.
    if name.lower().endswith(IMAGE_SUFFIXES):
        return True
    path = paths.join(folder, name)
    try:
        if not paths.is_file(path):
            return False
        with paths.open_binary(path) as file:
            return sniff(file.read(32)) not in (None, "GIF")
    except OSError:
        return False


def why_not_one_video(names: list[str]) -> str | None:
    """What keeps the images of a folder from being one series of frames, if anything does."""
    counts = Counter(map(_pattern, names))
    series = [pattern for pattern, count in counts.items() if count > 1]
    if len(series) > 1:
        return f"it mixes series of frames ({series[0]}, {series[1]}); give each its own folder"
    if series:
        for name in names:
            if _pattern(name) != series[0]:
                return f"{name} does not belong to its series of frames ({series[0]}); move it away"
    return None


def look_like_frames(names: list[str]) -> bool:
    """Whether they are named alike and numbered in a row from 0 or 1, as f1.png, f2.png and f3.png are."""
    if len(names) < 3 or len(set(map(_pattern, names))) > 1 or "#" not in _pattern(names[0]):
        return False
    numbers = sorted(int(_DIGITS.findall(os.path.splitext(name)[0])[-1]) for name in names)
    return numbers[0] <= 1 and all(after == before + 1 for before, after in itertools.pairwise(numbers[:100]))


def _pattern(name: str) -> str:
    """Such as img_# for IMG_007.jpg."""
    return _DIGITS.sub("#", os.path.splitext(name)[0].lower())
