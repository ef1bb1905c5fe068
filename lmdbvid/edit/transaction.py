"""The one way to change a pack: lock it, read it, write new files beside it, and publish them."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import random
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from lmdbvid.errors import PackError
from lmdbvid.format import manifest
from lmdbvid.format.column_writer import ColumnWriter, SealedColumns
from lmdbvid.format.columns import ColumnFiles
from lmdbvid.format.file import Catalogue
from lmdbvid.format.manifest import Manifest, Part
from lmdbvid.format.schema import COLUMNS, DATA_FILE, WORK_FOLDER
from lmdbvid.io.causes import explaining_write_errors
from lmdbvid.io.local import LocalFolder
from lmdbvid.io.locations import Location, open_folder
from lmdbvid.io.locks import BusyError, belongs_to_lock, busy, locked
from lmdbvid.io.transfer import PARTIAL_SUFFIX
from lmdbvid.packs.pack import Pack

from .destination import ConflictError, Destination, LocalDestination

RECEIPT_SUFFIX = ".done"  # of the file that a sealed shard leaves for `finish`
_LOCK_FILE = "lock"
_MAX_CONFLICTS = 100
_LONGEST_PAUSE_SECONDS = 30.0

_Result = TypeVar("_Result")


@dataclasses.dataclass(frozen=True)
class Change:
    """What to publish. Each `Part` gives the whole path of a new sealed file, or is one of the manifest's."""

    parts: Sequence[Part] = ()  # files of items, which follow those that the pack keeps
    splits: Mapping[str, Part] = dataclasses.field(default_factory=dict)  # each replaces any of its name
    classes: list[str] | None = None  # all of the pack's class names; None leaves them as they are
    replaces_pack: bool = False  # nothing that the pack has is kept
    columns: Sequence[SealedColumns] = ()  # column files, and the revisions and removals in them
    dropped_splits: Sequence[str] = ()


class PackTransaction:
    """A lock on a pack, and the local folder where files are written until they are published.

    Readers see nothing before `publish`, which switches with a single rename, or at a URL with a single
    conditional write. A transaction that is stopped leaves its drafts in `work`, for the next one to carry
    on with. For a URL, the lock and `work` are in scratch space, and keep out only this machine's writers.

        with PackTransaction.begin(folder) as transaction:
            before = transaction.read()
            ...  # write sealed files in transaction.work
            transaction.publish(Change(...))
    """

    def __init__(self, location: Location) -> None:
        self.destination = open_destination(location)
        self.pack, self.shared = self.destination.pack, self.destination.shared
        self.folder = self.destination.local_folder  # the pack's own, unless that is at a URL
        self.work = self.folder / WORK_FOLDER
        self.draft_path = self.work / DATA_FILE  # where a run that writes one file of items writes it
        self._added_in_vain: set[str] = set()  # for switches that lost to another writer

    @classmethod
    @contextlib.contextmanager
    def begin(
        cls, location: Location, *, shared: bool = False, wait: bool = False
    ) -> Iterator[PackTransaction]:
        """Take the lock, or refuse unless `wait`. The packers of shards have it `shared`, and only write."""
        transaction = cls(location)
        folder = transaction.folder
        folder_existed, is_tidy = folder.exists(), False
        with explaining_write_errors(folder):
            try:
                with transaction._lock(shared=shared, wait=wait):
                    try:
                        transaction.destination.start()
                        yield transaction
                    finally:
                        transaction.destination.remove(transaction._added_in_vain)
                        is_tidy = not shared and transaction._tidy_unless_resumable()
            finally:
                if is_tidy:
                    with contextlib.suppress(OSError):  # not empty: it is a pack, or the next writer is in it
                        transaction.work.rmdir()
                        if not folder_existed:
                            folder.rmdir()

    def _lock(self, *, shared: bool, wait: bool) -> contextlib.ExitStack:
        held = contextlib.ExitStack()
        while True:
            try:
                self._make_work_folder()
                held.enter_context(
                    locked(self.work / _LOCK_FILE, str(self.pack.path), shared=shared, wait=wait)
                )
                return held
            except BusyError:  # to one who waits: the holder has finished, and removed the lock's file
                if not wait:
                    raise

    def _tidy_unless_resumable(self) -> bool:
        """Returns whether the work folder was emptied."""
        if self._holds("*.mdb", f"*{RECEIPT_SUFFIX}", f"*{PARTIAL_SUFFIX}"):
            return False
        self.discard_drafts()
        (self.work / _LOCK_FILE).unlink(missing_ok=True)
        return True

    def _make_work_folder(self) -> None:
        try:
            self.work.mkdir(parents=True, exist_ok=True)
            names = os.listdir(self.work)
        except (FileNotFoundError, FileExistsError):
            if self.work.is_file() or self.work.is_symlink() or not self.folder.is_dir():
                raise
            raise busy(str(self.pack.path)) from None  # another writer has just tidied it away
        if names and not any(belongs_to_lock(name, _LOCK_FILE) for name in names):
            raise PackError(
                f"{self.work} was not made by lmdbvid, and is in the way. Choose another output path."
            )

    def _holds(self, *patterns: str) -> bool:
        return any(any(self.work.glob(pattern)) for pattern in patterns)

    def read(self) -> Pack:
        """The pack as it is. If anyone else changes it, which they can only at a URL, `publish` refuses."""
        self.destination.check_writable()
        return Pack(self.pack)

    def column_writer(self) -> contextlib.closing[ColumnWriter]:
        """Its files lie in `work`, and are removed at the end unless they were published."""
        return contextlib.closing(ColumnWriter(self.work, ColumnFiles(self.pack)))

    def check_replaceable(self, *, overwrite: bool) -> None:
        """Refuse to put a new pack in the place of another, or of shards that publishing would discard."""
        check_output(self.pack, overwrite=overwrite)
        self.destination.check_writable()
        if overwrite:
            return
        if self._holds("*-of-*.mdb") or any(name.endswith(RECEIPT_SUFFIX) for name in self.shared.names()):
            raise PackError(
                f"{self.pack.path} holds parts that are not published yet. Run `lmdbvid finish` first, or "
                "pass --overwrite to discard them."
            )

    def manifest_id(self) -> str | None:
        """What a draft that is to be the whole pack must have as `replaces` in its header."""
        return manifest.current_id(self.pack)

    def publish(self, change: Change) -> None:
        """After a crash at any point in here, the pack is either as it was or wholly changed."""
        self.destination.check_writable()
        is_one_file = [part["file"] for part in change.parts] == [str(self.draft_path)] and not change.columns
        if change.replaces_pack and is_one_file and isinstance(self.destination, LocalDestination):
            self.destination.switch_data_file(self.draft_path)
        else:
            self._switch_manifest(change)
        if change.replaces_pack:
            self.discard_drafts()
        elif any(part["file"] == str(self.draft_path) for part in change.parts):
            self.draft_path.unlink(missing_ok=True)  # an upload leaves it here

    def publish_copy(self, contents: Manifest) -> None:
        """Replace the pack by one whose files `Destination.add_copy` has brought."""
        self.destination.check_writable()
        # With a new id, since a data.mdb that is here may name the original's as one that it replaces.
        self.destination.switch(contents | {"id": uuid.uuid4().hex}, removes_others=True)
        self.discard_drafts()

    def discard_partial_copies(self) -> None:
        for path in self.work.glob(f"*{PARTIAL_SUFFIX}"):
            path.unlink()

    def _switch_manifest(self, change: Change) -> None:
        changed = self._add_files(change)
        own = {columns.path.name for columns in change.columns}
        parts = [*change.parts, *change.splits.values()]
        own |= {manifest.added_name(part["id"]) for part in parts if os.path.isabs(part["file"])}
        self._added_in_vain -= own  # if no answer comes, they may be the pack's
        try:
            # Unless the pack is replaced, even the files of replaced splits stay, for their readers.
            self.destination.switch(changed, removes_others=change.replaces_pack)
        except ConflictError:
            self._added_in_vain |= own
            raise

    def _add_files(self, change: Change) -> Manifest:
        """Returns the manifest that lists them."""
        if change.replaces_pack:
            changed = manifest.new(uuid.uuid4().hex, classes=[], parts=[], splits={})
        else:
            changed = manifest.load(self.pack)
        for part in map(self.add_file, change.parts):
            changed["parts"].append(part)
            features = Catalogue(self.pack, part["file"], part["id"]).header["features"]
            changed["features"] = sorted({*changed["features"], *features})
        changed["splits"] |= {name: self.add_file(part) for name, part in change.splits.items()}
        if change.classes is not None:
            changed["classes"] = change.classes
        for name in change.dropped_splits:
            changed.setdefault("next_row_ids", {})[name] = self.read().next_row_id(name)
            del changed["splits"][name]
        for name in [*change.splits, *change.dropped_splits]:
            changed.get("revisions", {}).pop(name, None)
        for columns in change.columns:
            self._add_columns(columns, changed)
        return changed

    def _add_columns(self, columns: SealedColumns, changed: Manifest) -> None:
        self.destination.add(columns.path, columns.path.name)
        changed["features"] = sorted({*changed["features"], COLUMNS})
        changed.setdefault("column_files", []).append(list(columns.entry))
        changed.setdefault("revisions", {}).update(
            {name: list(ref) for name, ref in columns.revisions.items()}
        )
        if columns.kept_items:
            changed["kept_items"] = columns.kept_items

    def add_file(self, part: Part) -> Part:
        """Put a sealed file among the pack's, unlisted. Returns it as a later `Change` takes it."""
        if not os.path.isabs(part["file"]):  # the pack has it already
            return part
        name = manifest.added_name(part["id"])
        self.destination.add(Path(part["file"]), name)
        return part | {"file": name}

    def discard_drafts(self) -> None:
        for path in self.work.iterdir():
            # The lock goes last: a folder with anything in it is known to be ours.
            if not belongs_to_lock(path.name, _LOCK_FILE):
                path.unlink()


def until_published(
    location: Location, attempt: Callable[[PackTransaction], _Result], *, wait: bool = True
) -> _Result:
    """Lock a pack and run `attempt`, which reads and publishes, again whenever another writer was faster."""
    with PackTransaction.begin(location, wait=wait) as transaction:
        for _ in range(_MAX_CONFLICTS):
            start = time.monotonic()
            try:
                return attempt(transaction)
            except ConflictError:
                # Each waits for its own time, or two that met would meet again.
                longest = min(2 * (time.monotonic() - start), _LONGEST_PAUSE_SECONDS)
                time.sleep(random.SystemRandom().uniform(0, longest))
                transaction.destination.start()
        return attempt(transaction)


def open_destination(location: Location) -> Destination:
    folder = LocalFolder(location) if isinstance(location, Path) else open_folder(location)
    if isinstance(folder, LocalFolder):
        return LocalDestination(folder)
    # Here, so that local packs need no HTTP client.
    from lmdbvid.io.remote import RemoteFolder

    from .remote_destination import RemoteDestination

    assert isinstance(folder, RemoteFolder)
    if folder.url.scheme == "file":  # a mount that is read through the cache
        return LocalDestination(LocalFolder(Path(os.path.realpath(folder.path.removeprefix("file://")))))
    return RemoteDestination(folder.url)


def is_vacant(output: Location) -> bool:
    """Whether nothing is at `output` but, perhaps, an unfinished pack."""
    return open_destination(output).is_vacant()


def check_output(output: Location, *, overwrite: bool) -> None:
    """Refuse a path that holds anything but a pack, and one that holds a pack unless `overwrite`."""
    destination = open_destination(output)
    if destination.is_vacant():
        return
    path = destination.pack.path
    try:
        manifest.load(destination.pack)
    except PackError as error:
        raise PackError(
            f"{path} exists and is not a readable pack, so it is never overwritten. Choose another path, "
            f"or remove it yourself. ({error})"
        ) from None
    if not overwrite:
        raise PackError(f"{path} already exists. --overwrite replaces it, and `pack --append` adds to it.")
