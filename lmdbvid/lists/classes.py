"""Files that give class names their numbers."""

from __future__ import annotations

import json
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lmdbvid.errors import InputError
from lmdbvid.io import paths

from .cells import is_number, to_number
from .class_map import ClassMap
from .datasets import is_class_file
from .text import TextFile

Classes = Sequence[str] | str | os.PathLike[str] | None  # names in order, or the path of a class file

MAX_CLASS_NUMBER = 1 << 24

_HEADER = re.compile(r"(id|index)\W+(name|label|class)", re.IGNORECASE)
_NUMBER_AND_NAME = re.compile(r'(?P<number>[0-9]+)[\s,;:]+"?(?P<name>.+?)"?')


def class_list(classes: Classes) -> list[str] | None:
    """The names that a `classes=` argument stands for."""
    if classes is None:
        return None
    if isinstance(classes, str | os.PathLike):
        return read_classes(paths.named(classes))
    return [str(name) for name in classes]


def read_classes(path: str) -> list[str]:
    """A name per line, "number name" per line, or JSON: a list, or an object in either direction."""
    try:
        lines = [line.strip() for line in TextFile(path).lines() if line.strip()]
        if lines and lines[0].startswith(("{", "[")):
            return _from_json(json.loads("\n".join(lines)))
        return _from_lines(lines)
    except (ValueError, OSError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None


def _from_json(document: list[Any] | dict[str, Any]) -> list[str]:
    if isinstance(document, list):
        return [str(name) for name in document]
    if all(map(is_number, document)):  # {"0": "run"}
        return names_by_number({str(name): number for number, name in document.items()})
    return names_by_number(document)  # {"run": 0}


def _from_lines(lines: list[str]) -> list[str]:
    if lines and _HEADER.fullmatch(lines[0]):
        lines = lines[1:]
    numbers = {}
    for line in lines:
        pair = _NUMBER_AND_NAME.fullmatch(line)
        if pair is None:
            return lines  # so a number is part of its name, as in "3 legged race"
        numbers[pair["name"]] = pair["number"]
    return names_by_number(numbers)


def names_by_number(numbers: Mapping[str, Any]) -> list[str]:
    """{"run": 2, "swim": 0} gives ["swim", "", "run"]: a number that no class has gets an empty name."""
    names: dict[int, str] = {}
    for name, value in numbers.items():
        number = to_number(value)
        if number is None or number % 1 or not 0 <= number <= MAX_CLASS_NUMBER or number in names:
            raise InputError(
                f"the class {name!r:.60} needs a number of its own, "
                f"from 0 to {MAX_CLASS_NUMBER:,}, not {value!r:.40}."
            )
        names[int(number)] = str(name)
    return [names.get(number, "") for number in range(max(names, default=-1) + 1)]


def class_files_beside(list_path: str) -> list[str]:
    """The files in a list's folder that are named as some dataset names its class file."""
    list_path = paths.absolute(list_path)
    folder, list_name = paths.parent(list_path), os.path.basename(list_path)
    entries = paths.entries(folder) if paths.can_be_listed(folder) else []
    return [
        paths.join(folder, name)
        for name in sorted(entry.name for entry in entries)
        if name != list_name and is_class_file(name)
    ]


def lookalike_notes(names: Iterable[str]) -> list[str]:
    """A note, if two classes are probably one that was typed in two ways."""
    first_spellings: dict[str, str] = {}
    for name in ClassMap().with_names(names).names:
        letters = re.sub(r"[\s._-]", "", unicodedata.normalize("NFKC", name).casefold())
        first = first_spellings.setdefault(letters, name)
        if first != name:
            return [f"{first!a} and {name!a} are two classes. If they are one, spell them alike."]
    return []
