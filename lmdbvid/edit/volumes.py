"""The files of items that one run writes: one on a disk, and at a URL as many as bounded scratch space needs.

There, a draft that is full is sealed, uploaded and deleted: it has become a *volume*. A note in the pack's
unfinished/ says which entries it holds, so a later run that comes to the same ones keeps it, on any machine.
"""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, NamedTuple, TypedDict, TypeVar

import xxhash

from lmdbvid.format import manifest
from lmdbvid.format.manifest import Part
from lmdbvid.format.schema import DATA_FILE, dumps, seal, unseal
from lmdbvid.lists.class_map import ClassMap
from lmdbvid.scratch import DiskList, DiskSet
from lmdbvid.sources.item import CheckedItem, Skipped

from .draft import Draft
from .edit import NewFile
from .journal import DUPLICATE_KEY
from .options import PackOptions
from .transaction import NOTE_SUFFIX, Transaction

T = TypeVar("T")


class Entry(NamedTuple):
    """An item that is to be in the pack."""

    item: CheckedItem
    fingerprint: int  # it changes whenever the item's sources do
    held_bytes: int  # of media that the item has in itself

    @property
    def key(self) -> str:
        return self.item.key


# Claims, and then adds or fails, each of the entries in the draft.
Fill = Callable[[Draft, Iterable[Entry | Skipped]], None]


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

    def add(self, entry: Entry | Skipped) -> None:
        self.num_entries += 1
        if isinstance(entry, Skipped):
            self._digest.update(dumps([entry.key, entry.reason]))
            return
        self._digest.update(dumps([entry.key, entry.item.label, entry.fingerprint]))
        self.held_bytes += entry.held_bytes
        if isinstance(entry.item.label, str):
            self.class_names.add(entry.item.label)
        elif entry.item.label is not None and entry.item.label >= 0:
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


class Volumes:
    """If a run stops, the next carries on.

    Attributes:
        files: Those that are sealed. The last is a local draft, and the others are uploaded, but unlisted.
        classes: All class names, once it is filled.
    """

    def __init__(
        self,
        transaction: Transaction,
        options: PackOptions,
        classes: ClassMap,
        *,
        name: str = DATA_FILE,
        appended: bool = False,
        label_names: Callable[[], set[str]] = set,
    ) -> None:
        """`classes` have their numbers already. `name` is the draft's, and `label_names` is as a Source's."""
        self._transaction, self._options, self._appended = transaction, options, appended
        self._path, self._limit_bytes = transaction.work / name, options.volume_bytes
        self._draft: Draft | None = None
        self.files: list[NewFile] = []
        self.classes = self._first_classes = classes
        self._kind = dumps([options.content, appended])
        self._label_names = functools.cache(label_names)
        self._all_class_names: set[str] = set()
        self._numbered_key: str | None = None
        found = transaction.shared.sizes() if self._limit_bytes else ()
        self._found_notes = {name for name in found if name.endswith(NOTE_SUFFIX)}
        self.own_notes: list[str] = []

    @property
    def num_items(self) -> int:
        return sum(file.part["items"] for file in self.files)

    def fill(
        self, entries: Iterable[Entry | Skipped], fill: Fill, count_kept: Callable[[int], object]
    ) -> None:
        """`count_kept` is told of entries that `fill` is spared, since a stopped run has dealt with them."""
        queue = _Queue(_without_duplicates(entries) if self._limit_bytes else entries)
        while True:
            while self._found_notes and (num_kept := self._keep_uploaded(queue)):
                count_kept(num_kept)
            self._contents = contents = _Contents(self._note_name(queue.peek()))
            self._draft = draft = self._open_draft()
            fill(draft, self._until_full(queue, draft))
            is_last = queue.peek() is None
            if is_last:
                self._settle_classes(contents, self.classes.with_names(contents.class_names))
            else:
                self._settle_classes(contents, self._classes_with(contents))
            header = draft.seal(self.classes, appended=self._appended)
            self.files.append(NewFile(manifest.part_of(header), self._path))
            if is_last:
                return
            self._upload_last()

    def _note_name(self, first: Entry | Skipped | None) -> str:
        """A volume is known by its first entry, so a change to the source costs only the volume around it."""
        identity = dumps([first and first.key, isinstance(first, Skipped)])
        return xxhash.xxh3_128_hexdigest(self._kind + identity) + NOTE_SUFFIX

    def _starts_a_volume(self, entry: Entry | Skipped) -> bool:
        return bool(self._found_notes) and self._note_name(entry) in self._found_notes

    def _keep_uploaded(self, queue: _Queue[Entry | Skipped]) -> int:
        """If the next entries are those of an uploaded volume, take them, and return how many they are."""
        contents = _Contents(self._note_name(queue.peek()))
        note = self._usable_note(contents.note_name)
        if note is None:
            return 0
        taken: DiskList[Entry | Skipped] = DiskList()
        while contents.num_entries < note["num_entries"] and (entry := queue.peek()):
            queue.drop()
            contents.add(entry)
            taken.append(entry)
        classes = self._classes_with(contents)
        if contents.digest(classes) != note["digest"]:
            queue.put_back(taken)
            return 0
        self._settle_classes(contents, classes)
        self.files.append(NewFile(note["part"]))
        self.own_notes.append(contents.note_name)
        return contents.num_entries

    def _usable_note(self, name: str) -> _Note | None:
        if name not in self._found_notes:
            return None
        data = self._transaction.shared.read(name)  # None if its writer has finished
        note: _Note | None = unseal(name.encode(), data) if data else None
        return note if note and note["part"]["file"] in self._unlisted_files else None

    @functools.cached_property
    def _unlisted_files(self) -> set[str]:
        """A note may outlast the publishing of its volume, or its removal."""
        stored = manifest.read_stored(self._transaction.folder) or {}
        return self._transaction.folder.sizes().keys() - {part["file"] for part in stored.get("parts", [])}

    def _classes_with(self, contents: _Contents) -> ClassMap:
        return self.classes.with_names(self._label_names() | contents.class_names)

    def _settle_classes(self, contents: _Contents, classes: ClassMap) -> None:
        self._all_class_names |= contents.class_names
        self._numbered_key = self._numbered_key or contents.numbered_key
        self._first_classes.with_item_labels(self._all_class_names, self._numbered_key)  # refuses a mixture
        self.classes = classes

    def _open_draft(self) -> Draft:
        """At a URL, a stopped run's draft is carried on with only if it was for this volume."""
        if not self._limit_bytes:
            return Draft(self._path, self._options, overwrite=self._options.overwrite)
        marker = self._path.with_suffix(".for")
        if not marker.exists() or marker.read_text() != self._contents.note_name:
            self._path.unlink(missing_ok=True)
            marker.write_text(self._contents.note_name)
        return Draft(self._path, self._options, overwrite=True)

    def _until_full(self, queue: _Queue[Entry | Skipped], draft: Draft) -> Iterator[Entry | Skipped]:
        while entry := queue.peek():
            if self._contents.num_entries and self._ends_before(entry, draft):
                return
            queue.drop()
            self._contents.add(entry)
            yield entry

    def _ends_before(self, entry: Entry | Skipped, draft: Draft) -> bool:
        if not self._limit_bytes:
            return False
        is_full = max(draft.num_bytes, self._contents.held_bytes) >= self._limit_bytes
        # A draft that is carried on with may be full from the start, with the items that are yet to come.
        is_new = is_full and isinstance(entry, Entry) and not draft.journal.knows(entry.key)
        return is_new or self._starts_a_volume(entry)

    def _upload_last(self) -> None:
        contents, part = self._contents, self.files.pop().part
        self._transaction.put(part["file"], self._path)
        note = _Note(part=part, num_entries=contents.num_entries, digest=contents.digest(self.classes))
        self._transaction.shared.write(contents.note_name, seal(contents.note_name.encode(), note))
        self.files.append(NewFile(part))
        self.own_notes.append(contents.note_name)
        self.discard()

    def hand_over(self) -> None:
        """Leave the last file where `finish` can take it, on any machine."""
        if self._limit_bytes and (self._contents.num_entries or len(self.files) == 1):
            self._upload_last()
        elif self._limit_bytes:
            self.files.pop()
            self.discard()

    def notes(self) -> list[str]:
        if self.classes.names == self._first_classes.with_names(self.classes.names).names:
            return []
        return [
            "Classes were numbered as their items came, and not in sorted order, since files were uploaded "
            "before all were known. classes= fixes the numbers."
        ]

    def discard(self) -> None:
        """Delete the local draft."""
        if self._draft:
            self._draft.discard()

    def close(self) -> None:
        if self._draft:
            self._draft.close()


def _without_duplicates(entries: Iterable[Entry | Skipped]) -> Iterator[Entry | Skipped]:
    """A journal finds only those within its own file."""
    seen = DiskSet()
    for entry in entries:
        if isinstance(entry, Skipped) or seen.add(entry.key):
            yield entry
        else:
            yield Skipped(entry.key, DUPLICATE_KEY)
