"""What the names of a folder's images say about them as the frames of a video."""

from __future__ import annotations

import itertools
import os
import re
from collections import Counter
from collections.abc import Sequence

from lmdbvid.io import paths
from lmdbvid.media.decode.images import sniff
from lmdbvid.media.suffixes import FRAME_SUFFIXES

_DIGITS = re.compile(r"([0-9]+)")


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts 2 before 10: "F10.png" is compared as ["f", 10, ".png"]."""
    pieces = _DIGITS.split(name)  # every second piece is a number
    return [int(piece) if index % 2 else piece.lower() for index, piece in enumerate(pieces)], name


def is_image(folder: str, name: str) -> bool:
    # The name counts too, so that a frame that is empty or damaged fails its video and leaves no gap.
    if name.lower().endswith(FRAME_SUFFIXES):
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


def numbers_of(names: Sequence[str]) -> list[int] | None:
    """The number that counts them: the only one that changes from name to name."""
    by_name = [_DIGITS.findall(os.path.splitext(os.path.basename(name))[0]) for name in names]
    if len(set(map(len, by_name))) != 1 or not by_name[0]:
        return None
    counting = [place for place in zip(*by_name, strict=True) if len(set(place)) > 1]
    if not counting:  # as with a single name
        counting = [tuple(one[-1] for one in by_name)]
    return [int(digits[-18:]) for digits in counting[0]] if len(counting) == 1 else None


def places_between_gaps(names: Sequence[str]) -> tuple[int, ...] | None:
    """If the numbers mostly go in even steps, but leave some out: 10, 15, 25 and 30 are at 0, 1, 3 and 4."""
    numbers = numbers_of(names) or []
    steps = [after - before for before, after in itertools.pairwise(numbers)]
    step = min(steps, default=0)
    if step <= 0 or any(other % step for other in steps):
        return None
    if not len(steps) / 2 <= steps.count(step) < len(steps):
        return None
    return tuple((number - numbers[0]) // step for number in numbers)


def _pattern(name: str) -> str:
    """Such as img_# for IMG_007.jpg."""
    return _DIGITS.sub("#", os.path.splitext(name)[0].lower())
