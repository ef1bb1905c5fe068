"""The items of one or more packs."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import xxhash

from lmdbvid.errors import DamagedPackError, InputError, PackError
from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.format.columns import ArrayRef, ColumnArray
from lmdbvid.format.file import StoredBlob
from lmdbvid.format.manifest import ITEMS as ITEMS_KEY
from lmdbvid.format.schema import DATA_FILE, ITEM_ROW, ITEMS_TABLE, MANIFEST_FILE, SPLIT_ROW, dumps
from lmdbvid.io import paths
from lmdbvid.io.locations import open_folder
from lmdbvid.notes import Notes
from lmdbvid.packs.item import StoredItem
from lmdbvid.packs.pack import Pack, Tombstone
from lmdbvid.packs.table import LABELS, StoredRow
from lmdbvid.scratch import DiskDict, DiskList, DiskSet
from lmdbvid.sources.item import Skipped, StoredCopy
from lmdbvid.sources.source import ImportRequest, Source, Unit
from lmdbvid.sources.tables import NewTable

from .inputs import ITEMS, InputPack, Relabelling
from .labels import relabelled
from .tables import TableJoiner

_BATCH_BYTES = 32 << 20  # of the items that are fetched ahead
_BATCH_ITEMS = 4096


class _Original(NamedTuple):
    pack_number: int
    item_number: int


class PackSource(Source):
    """Its items are only pointed at. With `checks_items`, they are read here, and can be copied as they are.

    One pack's rows keep their ids. Those of several get new ones, which follow all the old.
    """

    description = "an lmdbvid pack"
    is_copy = True

    def __init__(
        self, inputs: list[InputPack], *, split: str | None = None, checks_items: bool, skip_damaged: bool
    ) -> None:
        self._inputs, self._checks_items, self._skip_damaged = inputs, checks_items, skip_damaged
        for one in inputs:
            _refuse_unknown_columns(one.pack)
        names = dict.fromkeys(name for one in inputs for name in one.pack.split_names)
        self._split_names = list(names) if split is None else [split] if split in names else []
        self._joiner = TableJoiner(inputs, self._split_names, skip_damaged=skip_damaged)
        self.next_row_id = max(one.pack.latest().version["next_row_id"] for one in inputs)
        self._notes = Notes()
        self._repeats: DiskList[tuple[str, _Original]] = DiskList()

    def classes(self) -> list[str]:
        return list(self._joiner.classes[ITEMS].names)

    def count(self) -> int:
        return sum(len(one.pack) for one in self._inputs)

    def units(self) -> Iterator[Unit | Skipped]:
        first_with_key: DiskDict[_Original] = DiskDict()
        self._repeats = DiskList()
        for pack_number, one in enumerate(self._inputs):
            wanted = ((n, one.key_prefix + key) for n, key in one.pack.numbered_keys() if one.wants(key))
            for number, key in _fetched_ahead(one.pack, wanted) if self._checks_items else wanted:
                original = _Original(pack_number, number)
                try:
                    item = self._copy_of(original, key)
                except DamagedPackError as error:
                    if not self._skip_damaged:
                        raise DamagedPackError(f"{error} --skip-damaged merges the rest.") from None
                    yield Skipped(key, str(error))
                    continue
                if len(self._inputs) == 1 or first_with_key.add(key, original):
                    yield Unit(key, item.label, item)
                else:
                    self._repeat(key, first_with_key.get(key) or original, original)
        for one in self._inputs if self._checks_items else []:
            for key, reason in one.pack.skipped():  # it stays listed, unless another pack has supplied it
                is_supplied = one.key_prefix + key in first_with_key and one.pack.find(key) is None
                if one.wants(key) and not is_supplied:
                    yield Skipped(one.key_prefix + key, reason)

    def _row(self, original: _Original) -> StoredRow:
        return StoredRow(self._inputs[original.pack_number].pack.items, original.item_number)

    def _relabelling(self, pack_number: int) -> Relabelling:
        one = self._inputs[pack_number]
        return Relabelling(one.pack.path, one.classes[ITEMS], self._joiner.classes[ITEMS])

    def _copy_of(self, original: _Original, key: str) -> StoredCopy:
        row, relabel = self._row(original), self._relabelling(original.pack_number)
        if self._checks_items:
            row.item.check_bytes()  # or the new chunks' checksums would vouch for damage
        updates = self._joiner.updates_of(row)
        if updates.get(LABELS):
            updates[LABELS] = relabelled(updates[LABELS], relabel)
        return StoredCopy(
            key,
            media={},
            label=relabel(row.label),
            meta={name: value for name, value in updates.items() if not isinstance(value, ArrayRef)},
            arrays={},
            row_id=row.row_id if len(self._inputs) == 1 else None,
            pack=row.table.pack,
            number=row.position,
            record_checksum=int(row.columns["checksum"]),
            stamp=row.table.rows.stamps(np.array([row.position]))[0],
            array_fields=[name for name, value in updates.items() if isinstance(value, ArrayRef)],
        )

    def _repeat(self, key: str, first: _Original, later: _Original) -> None:
        """An item that two packs have is kept once, with the fields of both."""
        one, other = self._row(first), self._row(later)
        labels = {self._relabelling(at.pack_number)(row.label) for at, row in ((first, one), (later, other))}
        fields, other_fields = _comparable(one), _comparable(other)
        differing = [
            name for name in fields.keys() & other_fields.keys() if fields[name] != other_fields[name]
        ]
        if len(labels) > 1 or differing or _fingerprint(one.item) != _fingerprint(other.item):
            what = f"values of {min(differing)!r} for" if differing else "items under"
            raise InputError(
                f"{other.table.pack.path} and an earlier pack have different {what} the key {key!r}. "
                "--prefix puts each pack's folder name before its keys; those names must differ."
            )
        self._notes.add("{count} items were the same in an earlier pack, and are kept once.")
        if other_fields.keys() - fields.keys():
            self._repeats.append((key, later))

    def split_names(self) -> list[str]:
        return self._split_names

    def tables(self, pack: Pack, columns: ColumnWriter) -> Iterator[NewTable]:
        repeats = ((key, self._inputs[at.pack_number], self._row(at)) for key, at in self._repeats)
        return self._joiner.tables(pack, columns, repeats, refits=not self._checks_items)

    def tombstones(self) -> Iterator[Tombstone]:
        for one in self._inputs:
            yield from (Tombstone(one.key_prefix + key, media) for key, media in one.pack.tombstones())

    def digest(self) -> int:
        states = [
            (one.pack.latest().version["items"], one.pack.version["tables"][ITEMS_KEY])
            for one in self._inputs
        ]
        return xxhash.xxh3_64_intdigest(dumps(states))

    def notes(self) -> list[str]:
        notes = Notes([*self._notes, *self._joiner.notes])
        if len(self._inputs) > 1 and any(one.pack.split_names for one in self._inputs):
            notes.add("Several packs were merged, so every row has a new row_id. Export the splits again.")
        if any(one.key_prefix for one in self._inputs):  # so one key may mean different items, which stay
            removed = DiskSet(key for one in self._inputs for key, _ in one.pack.tombstones())
            for one in self._inputs:
                for key in filter(one.wants, filter(removed.__contains__, one.pack.keys())):
                    notes.add(
                        "{count} items, such as {examples}, have keys another pack removed. With --prefix "
                        "they count as different items, and were copied; `lmdbvid remove` takes them out.",
                        repr(one.key_prefix + key),
                    )
        return list(notes)


def _fetched_ahead(pack: Pack, items: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """The same (number, key) pairs. At a URL, their items come in large requests, not in a few for each.

    An item's bytes stay in memory until the next is asked for.
    """
    if not pack.folder.is_remote:
        yield from items
        return
    remaining = iter(items)
    while True:
        batch, blobs = _next_batch(pack, remaining)
        if not batch:
            return
        held = _hold(blobs)
        yield from batch
        del held


def _next_batch(
    pack: Pack, items: Iterator[tuple[int, str]]
) -> tuple[list[tuple[int, str]], list[StoredBlob]]:
    batch, blobs, num_bytes = [], [], 0
    for number, key in itertools.islice(items, _BATCH_ITEMS):
        batch.append((number, key))
        with contextlib.suppress(DamagedPackError):  # reading the item will say so
            if (blob := pack.item_rows.blob(number)).size <= _BATCH_BYTES:
                blobs.append(blob)
                num_bytes += blob.size
        if num_bytes >= _BATCH_BYTES:
            break
    return batch, blobs


def _hold(blobs: list[StoredBlob]) -> list[object]:
    held = []
    for file, in_file in itertools.groupby(blobs, lambda blob: blob.table.file):
        with contextlib.suppress(DamagedPackError):
            held.append(file.payload.hold(sorted((int(blob.row["position"]), blob.size) for blob in in_file)))
    return held


def _refuse_unknown_columns(pack: Pack) -> None:
    """A copy would lose them."""
    tables = [(file.table(ITEMS_TABLE), ITEM_ROW) for file in pack.part_files()]
    for key in pack.version["tables"].keys() - {ITEMS_KEY}:
        tables += [(segment.stored, SPLIT_ROW) for segment in pack.rows(key).segments]
    for table, known in tables:
        if unknown := {name for name, _ in table.info["columns"]}.difference(known.names or ()):
            raise InputError(
                f"{table.file.path} has the column {min(unknown)!r}, which this release does not know, and "
                "would lose. Upgrade lmdbvid."
            )


def _comparable(row: StoredRow) -> dict[Any, bytes]:
    """Its fields, apart from its labels, which each pack numbers in its own way."""

    def as_bytes(value: Any) -> bytes:
        return value.read_bytes().tobytes() if isinstance(value, ColumnArray) else dumps(value)

    return {name: as_bytes(value) for name, value in row.fields().items() if name != LABELS}


def _fingerprint(item: StoredItem) -> bytes:
    """The same for the same media, times and arrays. How a release described them does not count."""
    by_release = ("notes", "shrunk", "source_size", "table", "decodes", "jpeg_index", "hash_prefix")

    def essence(track: Mapping[str, Any] | None) -> dict[str, Any]:
        return {name: value for name, value in (track or {}).items() if name not in by_release}

    tracks = item.tracks().items()
    streams = {name: [essence(one.track), one.table.whole()["time"].tobytes()] for name, one in tracks}
    return dumps([item.media_hash(), streams, essence(item.record["audio"]), item.record["arrays"]])


def open_pack_source(request: ImportRequest) -> PackSource | None:
    has_manifest = paths.is_file(paths.join(request.path, MANIFEST_FILE))
    if not has_manifest and not paths.is_file(paths.join(request.path, DATA_FILE)):
        return None
    try:
        pack = Pack.open(open_folder(request.path))
    except PackError:
        if has_manifest:
            raise
        return None  # an LMDB of another program's, or else one whose reader says what is wrong
    return imported(pack, request)


def imported(pack: Pack, request: ImportRequest) -> PackSource:
    if request.raw:
        raise InputError("A pack's streams stay raw, or pictures, as they are. Leave out --raw.")
    source = PackSource([InputPack(pack)], checks_items=False, skip_damaged=True)
    source.location = str(pack.path)
    return source
