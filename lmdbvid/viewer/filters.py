"""The page's filters as one condition in SQL, and the command that keeps the same rows."""

from __future__ import annotations

import itertools
import json
import re
import shlex
from typing import NamedTuple

from lmdbvid.packs.condition import sql_text
from lmdbvid.packs.names import ALL_CLASSES, ALL_WORDS
from lmdbvid.packs.pack import DEFAULT_SPLIT, ITEMS_SPLIT
from lmdbvid.packs.table import Table
from lmdbvid.packs.words import words_of

_QUOTES = re.compile('["\u201c\u201d\u201e\u00ab\u00bb]')


class Filter(NamedTuple):
    """A row must meet all of it."""

    find: str = ""
    label: str = ""  # a class's name
    where: tuple[str, ...] = ()

    @classmethod
    def parse(cls, find: str, label: str, where: str) -> Filter:
        """`where` is a list of conditions, in JSON."""
        return cls(find.strip(), label, tuple(map(str, json.loads(where or "[]"))))

    @property
    def terms(self) -> list[str]:
        """What ALL_WORDS must contain. A phrase in quotes has spaces around it, and so finds whole words."""
        parts = _QUOTES.split(self.find)
        bare = [words_of(word) for part in parts[::2] for word in part.split()]
        quoted = [f" {words_of(part)} " for part in parts[1::2]]
        return [term for term in bare + quoted if term.strip()]

    @property
    def sql(self) -> str:
        """Empty, if it keeps every row."""
        parts = [f"{ALL_WORDS} LIKE '%{term}%'" for term in self.terms]  # words have no punctuation to escape
        if self.label:
            parts.append(f"list_contains({ALL_CLASSES}, {sql_text(self.label)})")
        if len(self.where) == 1 and not parts:
            return self.where[0]
        return " AND ".join([*parts, *(f"({condition})" for condition in self.where)])


def command(table: Table, wanted: Filter) -> str:
    """It replaces no split. Only the latest version can be changed, so an earlier one's rows are exported."""
    pack = table.pack
    names_of_items = (name for name in (ITEMS_SPLIT, DEFAULT_SPLIT) if name not in pack.split_names)
    split = table.name or next(names_of_items, None)
    if not wanted.sql or split is None:
        return ""
    if pack.is_latest:
        names = itertools.chain(["chosen"], (f"chosen{number}" for number in itertools.count(2)))
        words = ["select", pack.path, next(name for name in names if name not in pack.split_names), "--from"]
    else:
        words = ["export", pack.path, "chosen.parquet", "--at", str(pack.version["number"]), "--split"]
    return " ".join(_for_a_shell(str(word)) for word in ["lmdbvid", *words, split, "--where", wanted.sql])


def _for_a_shell(word: str) -> str:
    """SQL is full of single quotes, so it gets double ones wherever a shell leaves those alone."""
    return f'"{word}"' if "'" in word and not re.search(r'["$`\\!]', word) else shlex.quote(word)
