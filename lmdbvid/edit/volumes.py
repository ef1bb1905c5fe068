"""Writing items to a URL with bounded scratch space.

A draft that is full is sealed, uploaded and deleted: it has become a *volume*. A note in the pack's
unfinished/ says which entries it holds, so a later run that comes to the same ones keeps it, on any machine.
"""

from __future__ import annotations

import functools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypedDict, TypeVar

import xxhash

from lmdbvid.errors import InputError
from lmdbvid.format import manifest
from lmdbvid.format.column_writer import SealedColumns
from lmdbvid.format.manifest import Part
from lmdbvid.format.schema import Header, dumps, seal, unseal
from lmdbvid.lists.class_map import ClassMap
from lmdbvid.packs.pack import Pack
from lmdbvid.scratch import DiskList, KeyNumbers
from lmdbvid.sources.item import Skipped

from .draft import Draft
from .drafts import Drafts, DraftSetup, Entry, Fill
from .journal import DUPLICATE_KEY
from .places import NOTE_SUFFIX, check_present, tidy
from .removed_keys import Gone
from .transaction import PackTransaction

DEFAULT_VOLUME_BYTES = 4_000_000_000

T = TypeVar("T")


def volume_bytes() -> int:
    text = os.environ.get("LMDBVID_VOLUME_BYTES") or str(DEFAULT_VOLUME_BYTES)
    if not text.isdecimal() or not int(text):
        raise InputError(f"LMDBVID_VOLUME_BYTES must be a number of bytes above 0, not {text!r}.")
    return int(text)


def open_drafts(transaction: PackTransaction, setup: DraftSetup, limit_bytes: int) -> Drafts:
    """`limit_bytes` is the size of a volume. A pack on a disk has none."""
    if isinstance(transaction.pack.path, str):
        return Volumes(transaction, setup, limit_bytes)
    return Drafts(transaction, setup)


class _Note(TypedDict):
    part: Part
    num_entries: int
    digest: int


class _Contents:
    """What the entries of one volume come to."""

    def __init__(self, note_name: str) -> None:
        self.note_name = note_name
        self.num_entries = self.held_bytes = 0
        self.class_names: set[str] = set()
        self.numbered_key: str | None = None  # any whose label is a number
        self._digest = xxhash.xxh3_64()

    def add(self, entry: Entry[Any] | Skipped) -> None:
        self.num_entries += 1
        if isinstance(entry, Skipped):
            self._digest.update(dumps([entry.key, entry.reason]))
            return
        self._digest.update(dumps([entry.key, entry.label, entry.fingerprint]))
        self.held_bytes += entry.held_bytes
        if isinstance(entry.label, str):
            self.class_names.add(entry.label)
        elif entry.label is not None and entry.label >= 0:
            self.numbered_key = entry.key

    def digest(self, classes: ClassMap) -> int:
        """With the numbers that `classes` gives its labels."""
        numbers = [[name, classes.label_of(name)] for name in sorted(self.class_names)]
        return xxhash.xxh3_64_intdigest(self._digest.digest() + dumps(numbers))


class _Queue(Generic[T]):
    """An iterator that shows its next value, and takes values back."""

    def __init__(self, values: Iterable[T]) -> None:
        self._iterators = deque([iter(values)])
        self._next: T | None = None

    def peek(self) -> T | None:
        while self._next is None and self._iterators:
            self._next = next(self._iterators[0], None)
            if self._next is None:
                self._iterators.popleft()
        return self._next

    def drop(self) -> None:
        self._next = None

    def put_back(self, values: Iterable[T]) -> None:
        if self._next is not None:
            self._iterators.appendleft(iter([self._next]))
        self._iterators.appendleft(iter(values))
        self._next = None


class Volumes(Drafts):
    def __init__(self, transaction: PackTransaction, setup: DraftSetup, limit_bytes: int) -> None:
        super().__init__(transaction, setup)
        self._limit_bytes = limit_bytes
        self._kind = dumps([setup.content_options, setup.appended])
        self._label_names = functools.cache(setup.label_names)
        self._all_class_names: set[str] = set()
        self._numbered_key: str | None = None
        self._found_notes = {name for name in transaction.shared.names() if name.endswith(NOTE_SUFFIX)}
        self._own_notes: list[str] = []

    def fill(
        self, entries: Iterable[Entry[T] | Skipped], fill: Fill[T], count_kept: Callable[[int], object]
    ) -> None:
        queue = _Queue(_without_duplicates(entries))
        while True:
            while num_kept := self._keep_uploaded(queue):
                count_kept(num_kept)
            self._contents = _Contents(self._note_name(queue.peek()))
            self._open_draft()
            fill(self.last, self._until_full(queue))
            if queue.peek() is None:
                return
            self._settle_classes(self._contents, self._classes_with(self._contents))
            self._upload(self.last.seal(self.classes, shard=True, appended=self._setup.appended))

    def _note_name(self, first: Entry[Any] | Skipped | None) -> str:
        """A volume is known by its first entry, so a change to the source costs only the volume around it."""
        identity = dumps([first and first.key, isinstance(first, Skipped)])
        return xxhash.xxh3_128_hexdigest(self._kind + identity) + NOTE_SUFFIX

    def _starts_a_volume(self, entry: Entry[Any] | Skipped) -> bool:
        return bool(self._found_notes) and self._note_name(entry) in self._found_notes

    def _keep_uploaded(self, queue: _Queue[Entry[T] | Skipped]) -> int:
        """If the next entries are those of an uploaded volume, take them, and return how many they are."""
        contents = _Contents(self._note_name(queue.peek()))
        note = self._usable_note(contents.note_name)
        if note is None:
            return 0
        taken: DiskList[Entry[T] | Skipped] = DiskList()
        while contents.num_entries < note["num_entries"] and (entry := queue.peek()):
            queue.drop()
            contents.add(entry)
            taken.append(entry)
        classes = self._classes_with(contents)
        if contents.digest(classes) != note["digest"]:
            queue.put_back(taken)
            return 0
        self._settle_classes(contents, classes)
        self.earlier.append(note["part"])
        self._own_notes.append(contents.note_name)
        return contents.num_entries

    def _usable_note(self, name: str) -> _Note | None:
        if name not in self._found_notes:
            return None
        try:
            note: _Note | None = unseal(name.encode(), self._transaction.shared.read(name))
        except FileNotFoundError:  # its writer has finished
            return None
        return note if note and note["part"]["file"] in self._unlisted_files else None

    @functools.cached_property
    def _unlisted_files(self) -> set[str]:
        """A note may outlast the publishing of its volume, or its removal."""
        stored = manifest.read_stored(self._transaction.pack)
        listed = manifest.file_names(stored) if stored else []
        return set(self._transaction.pack.sizes() or ()).difference(listed)

    def _classes_with(self, contents: _Contents) -> ClassMap:
        return self.classes.with_names(self._label_names() | contents.class_names)

    def _settle_classes(self, contents: _Contents, classes: ClassMap) -> None:
        self._all_class_names |= contents.class_names
        self._numbered_key = self._numbered_key or contents.numbered_key
        self._setup.classes.with_item_labels(self._all_class_names, self._numbered_key)  # refuses a mixture
        self.classes = classes

    def _open_draft(self) -> None:
        """A stopped run's draft is carried on with if it was for this volume."""
        path, name = self._setup.path, self._contents.note_name
        marker = path.with_suffix(".for")
        if not marker.exists() or marker.read_text() != name:
            path.unlink(missing_ok=True)
            marker.write_text(name)
        self.last = Draft(path, self._setup.content_options, overwrite=True)

    def _until_full(self, queue: _Queue[Entry[T] | Skipped]) -> Iterator[Entry[T] | Skipped]:
        while (entry := queue.peek()) and not (self._contents.num_entries and self._ends_before(entry)):
            queue.drop()
            self._contents.add(entry)
            yield entry

    def _ends_before(self, entry: Entry[Any] | Skipped) -> bool:
        if self._starts_a_volume(entry):
            return True
        is_full = max(self.last.num_bytes, self._contents.held_bytes) >= self._limit_bytes
        # A draft that is carried on with may be full from the start, with the items that are yet to come.
        return is_full and isinstance(entry, Entry) and not self.last.journal.knows(entry.key)

    def _upload(self, header: Header) -> None:
        contents = self._contents
        part = self._transaction.add_file(manifest.part_of(str(self.last.path), header))
        note = _Note(part=part, num_entries=contents.num_entries, digest=contents.digest(self.classes))
        self._transaction.shared.write(contents.note_name, seal(contents.note_name.encode(), note))
        self.earlier.append(part)
        self._own_notes.append(contents.note_name)
        self.last.discard()

    def skipped(self) -> Iterator[Skipped]:
        if self.earlier:
            uploaded = Pack.of_parts(self.earlier, folder=self._transaction.pack)
            yield from (Skipped(*note) for note in uploaded.skipped())
        yield from super().skipped()

    def seal(self, gone: Gone, *, replaces: str | None = None) -> Header:
        self._settle_classes(self._contents, self.classes.with_names(self._contents.class_names))
        if self.earlier and any(gone.values()):
            self.earlier.insert(0, self._upload_alone(gone))
            gone = Gone()
        return super().seal(gone, replaces=replaces)

    def _upload_alone(self, gone: Gone) -> Part:
        """Readers look for it in the first file, which was sealed before it was known."""
        setup = self._setup
        draft = Draft(setup.path.with_stem(f"{setup.path.stem}-first"), setup.content_options, overwrite=True)
        try:
            header = draft.seal(ClassMap(), **gone)
            return self._transaction.add_file(manifest.part_of(str(draft.path), header))
        finally:
            draft.discard()

    def hand_over(self, header: Header) -> list[Part]:
        if self._contents.num_entries or not self.earlier:
            self._upload(header)
        self.last.discard()
        return self.earlier

    def publish(self, header: Header, columns: Sequence[SealedColumns]) -> None:
        check_present(self._transaction, self.earlier, "The same command packs its items again.")
        super().publish(header, columns)
        tidy(self._transaction, self._own_notes if self._setup.appended else None)

    def notes(self) -> list[str]:
        if self.classes.names == self._setup.classes.with_names(self.classes.names).names:
            return []
        return [
            "Classes were numbered as their items came, and not in sorted order, since files were uploaded "
            "before all were known. classes= fixes the numbers."
        ]


def _without_duplicates(entries: Iterable[Entry[T] | Skipped]) -> Iterator[Entry[T] | Skipped]:
    """A journal finds only those within its own file."""
    seen = KeyNumbers()
    for entry in entries:
        yield (
            entry if isinstance(entry, Skipped) or seen.add(entry.key) else Skipped(entry.key, DUPLICATE_KEY)
        )
