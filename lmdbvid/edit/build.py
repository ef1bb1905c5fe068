"""From items to sealed files, and from those to a new pack."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import xxhash

from lmdbvid.errors import PackError
from lmdbvid.format import manifest
from lmdbvid.format.blob import checksum
from lmdbvid.format.schema import dumps
from lmdbvid.format.subset import SubsetInfo
from lmdbvid.format.writer import MediaColumns
from lmdbvid.io.causes import callers_items
from lmdbvid.lists.class_map import ClassMap
from lmdbvid.notes import NUM_EXAMPLES
from lmdbvid.packs.pack import Pack
from lmdbvid.packs.table import item_at
from lmdbvid.progress import Bar
from lmdbvid.sources.item import CheckedItem, Item, Skipped, StoredCopy
from lmdbvid.sources.listed import ListedSource
from lmdbvid.text import printable, with_notes

from .draft import Draft
from .edit import Edit, NewFile
from .journal import DUPLICATE_KEY, Claim
from .kept_out import KeptOut
from .options import PackOptions
from .stamps import stamped
from .transaction import Transaction
from .volumes import Entry, Volumes
from .workers.job import Packed, packed_of
from .workers.pool import pack_in_workers
from .workers.process import Setup

_FORECAST_ITEMS = 16


def build(
    volumes: Volumes,
    items: Iterable[Item | Skipped],
    options: PackOptions,
    count: Callable[[], int | None] = lambda: None,
) -> None:
    """Fill and seal. `count` may walk the folder again, so it is only called if someone watches the bar."""

    def fill(draft: Draft, entries: Iterable[Entry | Skipped]) -> None:
        recorder = _Recorder(draft, bar, forecast, print_skips=print_skips)
        if options.settings is None:
            for item in recorder.still_to_pack(entries):
                assert isinstance(item, StoredCopy)
                recorder.add(item.key, *_copy_of(item))
        else:
            setup = Setup(options.settings, str(draft.path.parent), options.erased_media)
            pack_in_workers(recorder.still_to_pack(entries), recorder, setup=setup, workers=options.workers)

    print_skips = options.progress and options.settings is not None
    is_lossless = options.settings is not None and options.settings.codec == "lossless"
    forecast = _Forecast(count) if options.progress and is_lossless else None
    with Bar("packing" if options.settings else "merging", options.progress, count) as bar:
        volumes.fill(map(_entry_of, callers_items(items)), fill, bar.update)


def _entry_of(item: Item | Skipped) -> Entry | Skipped:
    if isinstance(item, Skipped):
        return item
    checked = stamped(item)
    sources: list[Any] = [checked.stamp.stamp, checked.row_id]
    if isinstance(checked, StoredCopy):
        sources += [checked.record_checksum, checked.meta, checked.array_fields]
    files = (file for stream in checked.media.values() for file in stream.files)
    held_bytes = sum(len(file) for file in files if isinstance(file, bytes))
    return Entry(checked, xxhash.xxh3_64_intdigest(dumps(sources)) >> 1, held_bytes)


def _copy_of(item: StoredCopy) -> tuple[Packed, Iterable[bytes]]:
    stored = item_at(item.pack, item.number)
    record = {**stored.record, "key": item.key, "meta": item.meta_of(stored.record["meta"])}
    data, row = dumps(record), stored.blob.row
    size = stored.blob.size - int(row["record"]) + len(data)
    packed = packed_of(item, record, size, len(data), checksum(data), MediaColumns.of(row))
    return packed, itertools.chain(stored.blob.body(), [data])


def skip_message(key: str, reason: str) -> str:
    return printable(f"skipped {key}: {reason}")


class _Forecast:
    """Says early how large the pack will be: the lossless codec may take many times its sources' bytes."""

    def __init__(self, count: Callable[[], int | None]) -> None:
        self._total, self._items, self._bytes = count(), 0, 0
        self._enough = min(_FORECAST_ITEMS, self._total // 10 + 1) if self._total else _FORECAST_ITEMS

    def add(self, blob_bytes: int) -> str | None:
        self._items, self._bytes = self._items + 1, self._bytes + blob_bytes
        if self._items != self._enough:
            return None
        megabytes = self._bytes / self._items * (self._total or 1) / 1e6
        size = f"{megabytes / 1000:,.1f} GB" if megabytes >= 1000 else f"{megabytes:,.1f} MB"
        items = f"{self._total:,} items" if self._total else "each item"
        return f"Going by the first {self._items}, the pack will take about {size} for {items}."


class _Recorder:
    """Records what becomes of each item, in the draft and on the terminal."""

    def __init__(self, draft: Draft, bar: Bar, forecast: _Forecast | None, *, print_skips: bool) -> None:
        self._draft, self._bar, self._forecast, self._print_skips = draft, bar, forecast, print_skips

    def still_to_pack(self, entries: Iterable[Entry | Skipped]) -> Iterator[CheckedItem]:
        for entry in entries:
            if isinstance(entry, Skipped):
                self._skip(entry.key, entry.reason)
                continue
            claim = self._draft.journal.claim(entry.key, entry.item.label, entry.fingerprint)
            if claim is Claim.NEEDS_PACKING:
                yield entry.item
            elif claim is Claim.ALREADY_PACKED:
                self._bar.update()
            else:
                self._skip(entry.key, DUPLICATE_KEY)

    def add(self, key: str, packed: Packed, blob_pieces: Iterable[bytes]) -> None:
        self._draft.add(key, packed, blob_pieces)
        self._bar.update()
        if self._forecast and (message := self._forecast.add(packed.blob_bytes)):
            self._bar.write(message, file=sys.stderr)

    def fail(self, key: str, reason: str) -> None:
        self._draft.journal.fail(key, reason)
        self._show_skip(key, reason)

    def _skip(self, key: str, reason: str) -> None:
        self._draft.journal.skip(key, reason)
        self._show_skip(key, reason)

    def _show_skip(self, key: str, reason: str) -> None:
        if self._print_skips:
            self._bar.write(skip_message(key, reason), file=sys.stderr)
        self._bar.update()


def pack_of(files: Sequence[NewFile], transaction: Transaction) -> Pack:
    """Sealed files that are not published yet, to read."""
    contents = manifest.empty("")
    contents["parts"] = [file.part for file in files]
    contents["version"]["num_parts"] = len(files)
    contents["version"]["items"] = SubsetInfo(size=sum(file.part["items"] for file in files))
    drafts = {file.part["file"]: file.path for file in files if file.path}
    return Pack(transaction.folder, contents, drafts=drafts)


def nothing_packed(skipped: Iterable[tuple[str, str]], where: str, notes: Iterable[str] = ()) -> PackError:
    reasons = "".join(f"\n  {key}: {reason}" for key, reason in itertools.islice(skipped, NUM_EXAMPLES))
    message = f"Nothing was packed: there is no readable video or image {where}.{reasons}"
    return PackError(with_notes(message, notes))


def check_present(transaction: Transaction, files: Sequence[NewFile], remedy: str) -> None:
    """No lock guards the files that were uploaded ahead, and whoever overwrites or erases removes them."""
    uploaded = {file.part["file"] for file in files if file.path is None}
    if uploaded and (missing := uploaded - transaction.folder.sizes().keys()):
        raise PackError(f"{transaction.folder.path_of(min(missing))} was removed after its upload. {remedy}")


def kept_out_of(source: ListedSource, transaction: Transaction, *, restore: bool) -> KeptOut:
    """For a new pack. A copy of a pack brings back nothing that was removed from the one it replaces."""
    replaced = transaction.read_if_any() if source.is_copy else None
    return KeptOut(source.tombstones(), replaced, restore=restore)


def create(
    transaction: Transaction, source: ListedSource, options: PackOptions, *, restore: bool
) -> tuple[Pack, list[str]]:
    """Make a pack on this machine. Returns it, and notes."""
    kept_out = kept_out_of(source, transaction, restore=restore)
    volumes = Volumes(transaction, options, source.numbering, label_names=source.label_names)
    with contextlib.closing(volumes):
        build(volumes, kept_out.filter(source), options, source.count)
        if not volumes.num_items:
            skipped = pack_of(volumes.files, transaction).skipped()
            error = nothing_packed(skipped, source.where(), [*kept_out.notes, *source.notes()])
            volumes.discard()
            raise error
    check_present(transaction, volumes.files, "The same command packs its items again.")
    pack = publish_new(transaction, volumes.files, volumes.classes, source, kept_out)
    return pack, [*volumes.notes(), *kept_out.notes]


def publish_new(
    transaction: Transaction,
    files: Sequence[NewFile],
    classes: ClassMap,
    source: ListedSource,
    kept_out: KeptOut,
) -> Pack:
    """Put a pack of these files, with the source's tables, in the place of whatever is there."""
    with contextlib.closing(Edit(transaction, None, source.staged)) as edit:
        edit.reserve_row_ids(max(source.next_row_id, kept_out.next_row_id))
        edit.add_items(files, classes.names)
        pack = edit.pack
        for table in source.tables(pack, edit.columns):
            edit.put_table(table)
        edit.keep_out(kept_out.lacking_in(pack))
        published = edit.publish()
    transaction.tidy_shared()
    return published
