"""Text as a search compares it: words, without case, accents or punctuation."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any

_ROW_END, _VALUE_END = "\0", "\1"
_BETWEEN_VALUES = f" {_VALUE_END} "
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u065f]")  # Hebrew's and Arabic's vowels too
_STROKED = str.maketrans("\u00f8\u0142\u0111\u0131", "oldi")  # Unicode does not take these apart


class _Spellings(dict[int, str]):
    """What each character becomes, for `str.translate`."""

    def __missing__(self, code: int) -> str:
        parts = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", chr(code)).casefold())
        self[code] = "".join(map(_in_a_word, _ACCENTS.sub("", parts).translate(_STROKED)))
        return self[code]


def _in_a_word(character: str) -> str:
    category = unicodedata.category(character)
    if category == "Cf":  # it only steers how the text is drawn
        return ""
    if category == "So" or (category[0] == "L" and unicodedata.east_asian_width(character) == "W"):
        return f" {character} "  # emoji and Chinese have no spaces, so each sign is a word
    return character if category[0] in "LMN" else " "


_SPELLINGS = _Spellings()
_SPELLINGS_OF_ROWS = _Spellings({ord(_ROW_END): _ROW_END, ord(_VALUE_END): "|"})


def spelled(text: str) -> str:
    """Character by character, and so with any number of spaces between the words."""
    return text.translate(_SPELLINGS)


def words_of(text: str) -> str:
    """From "Café-Crème!" it makes "cafe creme"."""
    return " ".join(spelled(text).split())


def words_of_rows(columns: Iterable[Iterable[Any]]) -> list[str]:
    """For each row, the words of all its values: " a red car | run ". A phrase cannot match across a "|"."""
    texts = [[value if type(value) is str else _joined(value) for value in column] for column in columns]
    rows = [_BETWEEN_VALUES.join(row).replace(_ROW_END, " ") for row in zip(*texts, strict=True)]
    text = f" {_ROW_END} ".join(rows)  # translating it whole is far quicker
    words = f" {text} ".translate(_SPELLINGS_OF_ROWS)
    while "  " in words:
        words = words.replace("  ", " ")
    return words.split(_ROW_END) if rows else []


def _joined(value: Any) -> str:
    return str(value) if type(value) is int else _BETWEEN_VALUES.join(texts_in([value]))


def texts_in(values: Iterable[Any]) -> Iterator[str]:
    """The texts and the whole numbers among these, and in their lists and dicts."""
    for value in values:
        if type(value) is str:
            yield value
        elif type(value) is int:
            yield str(value)
        elif type(value) is list:
            yield from texts_in(value)
        elif type(value) is dict:
            yield from texts_in(value.values())
