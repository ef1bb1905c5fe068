"""Lists as tables, and a source as its lists see it."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import xxhash

from lmdbvid.errors import InputError
from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.format.schema import NO_ITEM
from lmdbvid.io import paths
from lmdbvid.lists.class_map import ClassMap
from lmdbvid.lists.listing import SPLIT_COLUMN, Listing
from lmdbvid.lists.matched import Found, Matched, whole_keys
from lmdbvid.lists.row import ListedRow
from lmdbvid.lists.spans import NoFitError, misfit
from lmdbvid.lists.split_names import are_mixed, purpose_of
from lmdbvid.notes import Notes
from lmdbvid.packs.pack import DEFAULT_SPLIT, Pack, Tombstone
from lmdbvid.packs.table import Media
from lmdbvid.scratch import DiskDict, DiskList, DiskSet

from .item import Item, Skipped
from .source import Loaded, Source, Unit
from .tables import NewSplit, NewTable, Row, numbered_media

_UNASSIGNED = "unassigned"  # the split of the rows whose column `split` is empty
_ITEMS_PER_LOOKUP = 16  # going through this many keys takes about as long as finding one


class SplitList(NamedTuple):
    """A list, and what becomes of it."""

    listing: Listing
    name: str | None  # of its split, if the user gave one
    classes: ClassMap
    notes: list[str]

    def split_names(self, existing: Iterable[str] = ()) -> list[str]:
        """Its column `split` divides it if that has rows for two purposes, or names the pack's splits.

        The user may name one split for all of them, such as "all", but not "train".
        """
        values, existing = self.listing.split_values, list(existing)
        if self.name is not None:
            return values if purpose_of(self.name) and are_mixed(values) else [self.name]
        goes_on = values and set(values) <= set(existing) and DEFAULT_SPLIT not in existing
        if goes_on or len(set(map(purpose_of, values)) - {None}) > 1:
            return values
        return [DEFAULT_SPLIT]

    def known_columns(self, pack: Pack) -> list[str]:
        """The media columns of the first of its splits that the pack has already."""
        names = [name for name in self.split_names(pack.split_names) if name in pack.split_names]
        return list(pack.table(names[0]).media_columns) if names else []

    def match(self, pack: Pack, *, is_added: bool = False) -> Matched:
        """With the pack's keys. A few rows that `is_added` to a split need not go through all of them."""
        known = self.known_columns(pack) if is_added else []
        if is_added and len(self.listing.rows) * _ITEMS_PER_LOOKUP < len(pack):
            keys = whole_keys(self.listing, lambda key: pack.find(key) is not None)
            if keys is not None:
                return Matched(self.listing, sorted(keys), known)
        return Matched(self.listing, pack.keys_ever(), known)

    def tables(
        self, matched: Matched, pack: Pack, is_news: Callable[[str], bool], staged: ColumnWriter | None = None
    ) -> list[NewTable]:
        """A table for each of its splits. `is_news` says which keys to report if no row names them.

        `staged` has the arrays of rows from Python.
        """
        names, notes = self.split_names(pack.split_names), Notes()
        by_column = names != [self.name or DEFAULT_SPLIT]
        rows = defaultdict(DiskList[Row], {name: DiskList[Row]() for name in names})
        placer, without_file = _Placer(pack, len(self.listing.rows)), DiskList[Skipped]()
        may_misfit = self.listing.has_spans or "annotated_size" in self.listing.fields
        for listed, found in matched:
            listed = self.listing.finished(listed, self.classes)
            try:
                item, media = placer.numbers(found)
                if may_misfit and item != NO_ITEM and (what := misfit(listed, pack.item_rows.blob(item))):
                    notes.add(f"{{count}} rows {what}. Among their files: {{examples}}.", found.all()[0])
                row = Row.fitted(listed, item, pack, media)
            except NoFitError as reason:
                without_file.append(Skipped(_name_of(listed, found), f"{listed.where}: {reason}"))
                if staged:
                    staged.discard_arrays(listed.fields.values())
                continue
            if (
                listed.span
                and item != NO_ITEM
                and np.float32(row.seconds) < pack.item_rows.blob(item).row["seconds"]
            ):
                notes.add("{count} rows are cut to their spans. --ignore-spans takes their whole files.")
            if staged:
                staged.check_kept(row.fields.values())
            if by_column:
                rows[listed.fields.get(SPLIT_COLUMN) or _UNASSIGNED].append(row)
            else:
                rows[names[0]].append(row)
        if not any(rows.values()):
            example, why = next(iter(without_file))
            raise InputError(
                f"{self.listing.path}, read as {self.listing.kind}: no row fits a file. {example!r}: {why}."
            )
        tables = [self._table(name, own, matched) for name, own in rows.items() if own]
        first = tables[0].splits[0]
        first.notes += [*self.listing.notes, *self.notes, *matched.doubts, *notes]
        first.rows_without_file = without_file
        for key in matched.unlisted():
            if is_news(key) and not placer.was_removed(key):
                first.files_without_row.append(Skipped(key, "no row names this file"))
        return tables

    def _table(self, name: str, rows: DiskList[Row], matched: Matched) -> NewTable:
        split = NewSplit(name, self.listing.kind)
        return NewTable([split], rows, list(self.classes.names), self.listing.fields, matched.media_columns)


def _name_of(listed: ListedRow, found: Found) -> str:
    if found.missing is not None:
        return found.missing
    return listed.names[-1] if listed.names else found.all()[0]


class _Placer:
    """From a row's keys to the numbers of its items."""

    def __init__(self, pack: Pack, num_rows: int) -> None:
        self._pack = pack
        self._number_of: Callable[[str], int | None] = pack.find
        if num_rows * _ITEMS_PER_LOOKUP >= len(pack):
            self._number_of = DiskDict((key, number) for number, key in pack.numbered_keys()).get

    def numbers(self, found: Found) -> tuple[int, Media]:
        """That of its first medium, and all. Raises a NoFitError."""
        if found.missing is not None:
            raise NoFitError("no file in the pack has this name")
        numbers = {key: self._number(key) for key in found.all()}
        return next(iter(numbers.values()), NO_ITEM), numbered_media(found.keys, numbers.__getitem__)

    def _number(self, key: str) -> int:
        number = self._number_of(key)
        if number is None:
            raise NoFitError(
                f"its item {key!r} was removed from the pack"
                if self.was_removed(key)
                else f"no file in the pack has the name {key!r}"
            )
        return number

    def was_removed(self, key: str) -> bool:
        return key in self._removed

    @functools.cached_property
    def _removed(self) -> DiskSet:
        return DiskSet(tombstone.key for tombstone in self._pack.tombstones())


class ListedSource(Source):
    """A source with the lists that become its splits. They choose and label a folder's files.

    Attributes:
        numbering: The class names that have their numbers before any item is packed.
        declares_classes: Whether the user or a class file gave those numbers.
    """

    def __init__(
        self,
        source: Source,
        listings: list[tuple[str | None, Listing]],
        *,
        only_listed: bool,
        classes: list[str] | None,
        before: Pack | None,
        staged: ColumnWriter | None,
    ) -> None:
        """Each listing comes with its split's name, if it has one.

        `before` is a pack that is appended to. `staged` has the arrays of rows from Python.
        """
        self.inner, self.before = source, before
        self.location, self.description = source.location, source.description
        self.is_copy, self.next_row_id = source.is_copy, source.next_row_id
        self.lists: list[SplitList] = []
        self.staged = staged
        known = before.class_lists() if before is not None else []
        for name, listing in listings:
            self.lists.append(SplitList(listing, name, *listing.numbering(known, always_follow=True)))
            known.append(list(self.lists[-1].classes.names))
        self._only_listed = only_listed
        self._lists_give_labels = only_listed or any(listing.has_labels for _, listing in listings)
        self._matched = [self._match(one) for one in self.lists] if source.follows_lists else []
        self.doubts = [doubt for matched in self._matched for doubt in matched.doubts]
        listed = max((one.classes.names for one in self.lists), key=len, default=())
        self.numbering = ClassMap(
            classes or (listed if listed or self._lists_give_labels else source.classes())
        )
        if not source.follows_lists:  # its items keep their own class names, which parts must know
            self.numbering = self.numbering.joined_with(ClassMap(source.classes()))
        self.declares_classes = bool(classes) or any(listing.fixed for _, listing in listings)

    def _match(self, one: SplitList) -> Matched:
        keys = (unit.key for unit in self.inner.units())
        if self.before is None:
            return Matched(one.listing, keys)
        each_once = filter(DiskSet().add, itertools.chain(keys, self.before.keys_ever()))
        return Matched(one.listing, each_once, one.known_columns(self.before))

    @functools.cached_property
    def _labels(self) -> DiskDict[list[int]]:
        """For each listed key, those of the first row that has it as its first medium."""
        labels: DiskDict[list[int]] = DiskDict()
        others: DiskList[str] = DiskList()
        for one, matched in zip(self.lists, self._matched, strict=True):
            for row, found in matched:
                for place, key in enumerate(found.all()):
                    if place:
                        others.append(key)
                    else:
                        labels.add(key, one.listing.labels_of(row, one.classes))
        for key in others:
            labels.add(key, [])
        return labels

    def __iter__(self) -> Iterator[Item | Skipped]:
        return super().__iter__() if self._matched else iter(self.inner)

    def units(self) -> Iterator[Unit | Skipped]:
        """Without what the lists do not want, and the lists themselves. The rest have their labels."""
        if not self._matched:
            yield from self.inner.units()
            return
        assert self.location
        list_paths = {paths.absolute(one.listing.path) for one in self.lists}
        for unit in self.inner.units():
            labels = self._labels.get(unit.key)
            if labels is None and (self._only_listed or paths.join(self.location, unit.key) in list_paths):
                continue
            if self._lists_give_labels and isinstance(unit, Unit):
                unit = dataclasses.replace(unit, label=labels[0] if labels else None)
            yield unit

    def load(self, unit: Unit) -> Loaded:
        item = self.inner.load(unit)
        if self._matched and isinstance(item, Item):
            return dataclasses.replace(item, label=unit.label)
        return item

    def count(self) -> int | None:
        return sum(1 for _ in self.units()) if self._matched else self.inner.count()

    def label_names(self) -> set[str]:
        return self.inner.label_names()

    def _listed_names(self) -> list[str]:
        existing = self.before.split_names if self.before is not None else []
        return [name for one in self.lists for name in one.split_names(existing)]

    def split_names(self) -> list[str]:
        own = self.inner.split_names() if self._has_own_splits else []
        return list(dict.fromkeys([*self._listed_names(), *own]))

    @property
    def _has_own_splits(self) -> bool:
        """A list that chooses a folder's files also says what splits they are in."""
        return not (self._only_listed and self.inner.follows_lists)

    def tables(self, pack: Pack, columns: ColumnWriter) -> Iterator[NewTable]:
        def is_news(key: str) -> bool:
            return self.before is None or self.before.find(key) is None

        for number, one in enumerate(self.lists):
            if self._matched:
                matched = self._matched[number]
            else:
                matched = one.match(pack)
                self.doubts += matched.doubts
            yield from one.tables(matched, pack, is_news, self.staged)
        listed = self._listed_names()
        for table in self.inner.tables(pack, columns) if self._has_own_splits else ():
            if not any(split.name in listed for split in table.splits):
                yield table

    def tombstones(self) -> Iterator[Tombstone]:
        return self.inner.tombstones()

    def digest(self) -> int:
        digest: Any = xxhash.xxh3_64(str(self.inner.digest()).encode())
        for one in self.lists:
            if one.listing.is_file and paths.is_file(one.listing.path):
                with paths.open_binary(one.listing.path) as file:
                    hashlib.file_digest(file, lambda: digest)
        return int(digest.intdigest())

    def required_options(self) -> dict[str, Any]:
        return self.inner.required_options()

    def notes(self) -> list[str]:
        return [] if self.lists else self.inner.notes()

    def where(self) -> str:
        """Where items were looked for, such as "in /data/videos"."""
        if self.location:
            where = f"in {self.location}"
        else:
            where = "among the chosen items" if self.is_copy else "among the items"
        if not self.lists:
            return where
        listing = self.lists[0].listing
        names = next(iter(listing.rows)).names
        beginning = f", and begins with {names[-1]!r}" if names else ""
        return f"{where} that {listing.path} names. It was read as {listing.kind}{beginning}"

    def close(self) -> None:
        self.inner.close()
