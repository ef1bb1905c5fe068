"""Files that give class names their numbers."""

from __future__ import annotations

import json
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

from ...errors import InputError
from .row import MAX_CLASS_NUMBER, number
from .text import TextFile

_BESIDE = re.compile(r".*classind\.txt|(.*[-_])?labels\.json", re.IGNORECASE)  # UCF101, Something-Something


def numbered(numbers: Mapping[str, Any]) -> list[str]:
    """Names by number. A number that no class has gets an empty name."""
    names: dict[int, str] = {}
    for name, value in numbers.items():
        place = number(value)
        if place is None or place % 1 or not 0 <= place <= MAX_CLASS_NUMBER or place in names:
            raise InputError(
                f"the class {name!r:.60} needs a number of its own, "
                f"from 0 to {MAX_CLASS_NUMBER:,}, not {value!r:.40}."
            )
        names[int(place)] = str(name)
    return [names.get(place, "") for place in range(max(names, default=-1) + 1)]


def read_classes(path: str) -> list[str]:
    """A name per line, "number name" per line, or JSON: a list, or an object in either direction."""
    try:
        lines = [line.strip() for line in TextFile(path).lines() if line.strip()]
        if lines and lines[0].startswith(("{", "[")):
            document = json.loads("\n".join(lines))
            if isinstance(document, list):
                return [str(name) for name in document]
            by_number = all(number(key) is not None for key in document)
            return numbered({str(name): key for key, name in document.items()} if by_number else document)
        if lines and re.fullmatch(r"(id|index)\W+(name|label|class)", lines[0], re.IGNORECASE):
            del lines[0]
        pairs = [re.fullmatch(r'([0-9]+)[\s,;:]+"?(.+?)"?', line) for line in lines]
        return numbered({pair[2]: pair[1] for pair in pairs if pair}) if all(pairs) else lines
    except (ValueError, OSError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None


def agree(a: list[str], b: list[str]) -> bool:
    """Whether one numbering is the other, or goes on from it."""
    return a[: len(b)] == b[: len(a)]


def lookalikes(names: Iterable[str]) -> list[str]:
    """A note, if two classes are probably one that was typed in two ways."""
    seen: dict[str, str] = {}
    for name in sorted(names):
        other = seen.setdefault(re.sub(r"[\s._-]", "", unicodedata.normalize("NFKC", name).casefold()), name)
        if other != name:
            return [f"{other!a} and {name!a} are two classes. If they are one, spell them alike."]
    return []


def beside(path: str) -> list[str]:
    """The class files that lie beside a list."""
    folder, own = os.path.split(os.path.abspath(path))
    return [
        os.path.join(folder, name)
        for name in sorted(os.listdir(folder))
        if _BESIDE.fullmatch(name) and name != own
    ]
