"""Copying packs, or a part of them, into one."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from lmdbvid.edit.draft import Draft
from lmdbvid.edit.drafts import DraftSetup, Entry
from lmdbvid.edit.journal import Claim
from lmdbvid.edit.places import output_of
from lmdbvid.edit.removed_keys import Gone, RemovedKeys
from lmdbvid.edit.report import PackReport, pack_report
from lmdbvid.edit.tables import add_to_file
from lmdbvid.edit.transaction import PackTransaction, check_output
from lmdbvid.edit.volumes import open_drafts, volume_bytes
from lmdbvid.edit.workers.job import Packed, notes_and_features
from lmdbvid.errors import DamagedPackError, InputError
from lmdbvid.format.blob import checksum
from lmdbvid.format.manifest import SIDE_PREFIX, SPLIT_PREFIX, UNMATCHED_PREFIX
from lmdbvid.format.schema import ITEM_ROW, dumps
from lmdbvid.format.writer import MediaColumns, UnknownColumns
from lmdbvid.io.causes import callers_code
from lmdbvid.lists.class_map import ClassMap
from lmdbvid.packs.item import StoredItem
from lmdbvid.packs.pack import REMOVED_TABLE, Pack
from lmdbvid.progress import Bar
from lmdbvid.scratch import DiskList, KeyNumbers
from lmdbvid.sources.item import Skipped

from .bulk_fetch import fetched_ahead
from .inputs import ITEMS, InputPack, Relabelling, merge_classes
from .splits import SplitJoiner, next_ids_of_left_out_splits


def merge(
    packs: Sequence[str | os.PathLike[str]],
    output: str | os.PathLike[str],
    *,
    split: str | None = None,
    keep: Callable[[str], bool] | None = None,
    prefix: bool = False,
    skip_damaged: bool = False,
    restore_removed: bool = False,
    overwrite: bool = False,
    progress: bool = True,
) -> PackReport:
    """Copy packs into one, without re-encoding. If the run stops, the same call carries on.

    Classes are matched by name: the first pack's keep their numbers, and new ones follow. Splits of one name
    are joined. An item or a row that is the same in two packs is kept once. Removed items, dropped splits
    and replaced values are not copied. Rows keep their `row_id` only if there is one pack.

    Args:
        split: Copy only this split, and the items that it uses.
        keep: Copy only the keys for which this is true.
        prefix: Put each pack's name before its keys, so that different items may have had one key.
        skip_damaged: Leave out, and list, the items, rows and values that fail their checksums.
        restore_removed: Copy an item that one pack has, although another has removed its key.
        overwrite: Replace an existing pack, once the new one is complete. It may be one of `packs`.
    """
    if isinstance(packs, str | os.PathLike) or not packs:
        raise InputError(f"merge takes a list of packs, such as ['a.lmdb', 'b.lmdb'], not {packs!r}.")
    output = output_of(output)
    for path in packs:  # these refusals come before anything is created
        Pack(path)
    check_output(output, overwrite=overwrite)
    if keep is not None:
        keep = callers_code()(keep)
    with PackTransaction.begin(output) as transaction:
        transaction.check_replaceable(overwrite=overwrite)
        # Read under the lock: the output may be one of them, and what was added to it must not be lost.
        inputs = [InputPack(Pack(path), prefix=prefix, split=split, keep=keep) for path in packs]
        split_names = [split] if split else _all_split_names(inputs)
        classes = merge_classes(inputs, split_names)
        removed_keys = DiskList(
            pack.key_prefix + key for pack in inputs for key in pack.snapshot.removed_keys()
        )
        removed = RemovedKeys(removed_keys, restore=restore_removed)
        _restart_after_removals(transaction, inputs)
        setup = DraftSetup(transaction.draft_path, _common_options(inputs), classes[ITEMS], overwrite)
        with (
            contextlib.closing(open_drafts(transaction, setup, volume_bytes())) as drafts,
            Bar("merging", progress, lambda: sum(len(pack.snapshot) for pack in inputs)) as bar,
        ):
            copier = _ItemCopier(inputs, classes[ITEMS], removed, skip_damaged=skip_damaged)
            drafts.fill(copier.entries(bar), copier.copy, count_kept=lambda _: None)
            if drafts.is_empty():
                drafts.discard()
                raise InputError("Nothing was merged: no item is selected. `lmdbvid view` shows the keys.")
            gone = Gone(
                removed_keys=_still_removed(removed_keys, copier.item_numbers),
                next_row_ids=next_ids_of_left_out_splits(inputs, split_names),
            )
            header = drafts.seal(gone, replaces=transaction.manifest_id())
        with transaction.column_writer() as columns:
            joiner = SplitJoiner(inputs, copier.item_numbers, columns, skip_damaged=skip_damaged)
            # One at a time, since each holds temporary files open.
            joined = (joiner.join(name, classes[name]) for name in split_names)
            if split_names:
                header = add_to_file(drafts.last.path, header, joined, columns)
            notes = copier.notes() + removed.notes() + joiner.notes() + _unknown_table_notes(inputs)
            if prefix:
                notes += _removed_under_another_prefix_notes(inputs)
            drafts.publish(header, columns.seal())
    return pack_report(Pack(output), notes=notes, splits=split_names)


def _restart_after_removals(transaction: PackTransaction, inputs: list[InputPack]) -> None:
    """The draft of a stopped run may hold the bytes of items that have been removed since."""
    record = transaction.work / "removals"
    before = record.read_bytes() if record.exists() else dumps([])
    now = dumps([pack.snapshot.items.info for pack in inputs if pack.snapshot.items.info])
    if now != before:
        transaction.draft_path.unlink(missing_ok=True)
        record.write_bytes(now)


def _still_removed(removed_keys: DiskList[str], copied_keys: KeyNumbers) -> DiskList[str]:
    seen = KeyNumbers()
    return DiskList(key for key in removed_keys if key not in copied_keys and seen.add(key))


def _removed_under_another_prefix_notes(inputs: list[InputPack]) -> list[str]:
    """Prefixes say that one key may mean different items, so these are kept."""
    removed = KeyNumbers(key for pack in inputs for key in pack.snapshot.removed_keys())
    kept = DiskList(
        pack.key_prefix + key
        for pack in inputs
        for key in pack.snapshot.keys()
        if key in removed and pack.wants(key)
    )
    if not kept:
        return []
    return [
        f"{len(kept):,} items, such as {next(iter(kept))!r}, have a key that another pack removed. With "
        "--prefix they count as different items, and were copied; `lmdbvid remove` takes them out."
    ]


def _all_split_names(inputs: list[InputPack]) -> list[str]:
    return list(dict.fromkeys(name for pack in inputs for name in pack.snapshot.manifest["splits"]))


def _common_options(inputs: list[InputPack]) -> dict[str, Any]:
    """The packing options that all the packs share."""
    first, *others = (pack.snapshot.files[0].header["about"]["options"] for pack in inputs)
    shared = [name for name in first if all(name in other and other[name] == first[name] for other in others)]
    return {name: first[name] for name in shared}


def _unknown_table_notes(inputs: list[InputPack]) -> list[str]:
    """Nothing says how the rows of such a table relate to items, so they cannot be joined."""
    names = {name for pack in inputs for file in pack.snapshot.files for name in file.header["tables"]}
    return [
        f"The table {name!r} is unknown to this release, and was left out."
        for name in sorted(names - {"items", "skipped", REMOVED_TABLE})
        if not name.startswith((SPLIT_PREFIX, UNMATCHED_PREFIX, SIDE_PREFIX))
    ]


def _fingerprint(record: Mapping[str, Any], label: int) -> int:
    """The same for the same item. A record holds the checksums of all else.

    A track's notes do not count: they say what the packer noticed, which differs between releases.
    """

    def without_notes(track: Mapping[str, Any] | None) -> dict[str, Any]:
        return {name: value for name, value in (track or {}).items() if name != "notes"}

    streams = {name: without_notes(track) for name, track in record["streams"].items()}
    return checksum(dumps([{**record, "streams": streams, "audio": without_notes(record["audio"])}, label]))


class _Original(NamedTuple):
    pack_number: int
    item_number: int
    record: bytes  # with its new key


class _ItemCopier:
    def __init__(
        self, inputs: list[InputPack], classes: ClassMap, removed: RemovedKeys, *, skip_damaged: bool
    ) -> None:
        self._inputs, self._classes, self._skip_damaged = inputs, classes, skip_damaged
        self._removed = removed
        self._fingerprints = KeyNumbers()
        self._next_number = itertools.count()
        self.item_numbers = KeyNumbers()  # in the merged pack, by the keys there
        self._num_repeated = 0
        # An item is mostly copied straight after its check.
        self._open = functools.lru_cache(1)(lambda pack, item: StoredItem(inputs[pack].snapshot, item))
        self._unknown_columns = UnknownColumns(ITEM_ROW)
        for pack in inputs:
            for file in pack.snapshot.files:
                self._unknown_columns.include(file.table("items"))

    def notes(self) -> list[str]:
        notes = self._unknown_columns.notes()
        if self._num_repeated:
            notes.append(f"{self._num_repeated:,} items were the same in an earlier pack, and are kept once.")
        return notes

    def entries(self, bar: Bar) -> Iterator[Entry[_Original] | Skipped]:
        for pack_number, pack in enumerate(self._inputs):
            relabel = Relabelling(pack.snapshot.path, pack.classes[ITEMS], self._classes)
            for item_number, key in fetched_ahead(pack.snapshot, self._wanted_items(pack, bar)):
                if entry := self._entry(pack_number, item_number, key, relabel):
                    yield entry
        for pack in self._inputs:
            yield from self._still_skipped(pack)

    def _wanted_items(self, pack: InputPack, bar: Bar) -> Iterator[tuple[int, str]]:
        """Each one's number, and its new key."""
        for number, key in pack.snapshot.numbered_keys():
            if pack.wants(key) and not self._removed.keeps_out(pack.key_prefix + key):
                yield number, pack.key_prefix + key
            bar.update()

    def _entry(
        self, pack_number: int, item_number: int, key: str, relabel: Relabelling
    ) -> Entry[_Original] | Skipped | None:
        """None for an item that an earlier pack had."""
        try:
            item = self._open(pack_number, item_number)
            item.check_bytes()  # or the new chunks' checksums would vouch for damage
        except DamagedPackError as error:
            if not self._skip_damaged:
                raise DamagedPackError(f"{error} --skip-damaged merges the rest.") from None
            return Skipped(key, str(error))
        label, record = relabel(item.label), dumps({**item.record, "key": key})
        fingerprint = _fingerprint({**item.record, "key": key}, label)
        if not self._fingerprints.add(key, fingerprint):
            if self._fingerprints.get(key) == fingerprint:
                self._num_repeated += 1
                return None
            raise InputError(
                f"{relabel.pack_path} and an earlier pack have different items under the key {key!r}. "
                "--prefix puts each pack's folder name before its keys; those names must differ."
            )
        self.item_numbers.add(key, next(self._next_number))
        return Entry(key, label, checksum(record + dumps(label)), _Original(pack_number, item_number, record))

    def _still_skipped(self, pack: InputPack) -> Iterator[Skipped]:
        """What a pack lists as skipped stays listed, unless another pack has supplied it."""
        for key, reason in pack.snapshot.skipped():
            is_supplied = pack.key_prefix + key in self.item_numbers and pack.snapshot.find(key) is None
            if pack.wants(key) and not is_supplied:
                yield Skipped(pack.key_prefix + key, reason)

    def copy(self, draft: Draft, entries: Iterable[Entry[_Original] | Skipped]) -> None:
        draft.unknown_columns = self._unknown_columns
        if self._unknown_columns.types:
            draft.unknown_values = DiskList()
        for entry in entries:
            if isinstance(entry, Skipped):
                draft.journal.skip(entry.key, entry.reason)
                continue
            item = self._open(entry.content.pack_number, entry.content.item_number)
            if draft.unknown_values is not None:
                draft.unknown_values.append(self._unknown_columns.values_of(item.blob.row))
            if draft.journal.claim(entry.key, entry.label, entry.fingerprint) is Claim.NEEDS_PACKING:
                _add_copy(draft, entry.key, item, entry.content.record)


def _add_copy(draft: Draft, key: str, item: StoredItem, record: bytes) -> None:
    notes, features = notes_and_features(item.record)
    packed = Packed(
        blob_bytes=item.blob.size - int(item.blob.row["record"]) + len(record),
        record_bytes=len(record),
        record_checksum=checksum(record),
        media=MediaColumns.of(item.blob.row),
        notes=notes,
        features=features,
        meta_names=list(item.record["meta"]),
    )
    draft.add(key, packed, itertools.chain(item.blob.body(), [record]))
