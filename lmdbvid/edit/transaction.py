"""A writer's hold on a pack: its lock, its folder for drafts, and the switch that publishes them."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import tempfile
import uuid
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import xxhash

from lmdbvid.errors import InputError, PackError, StorageError
from lmdbvid.format import manifest
from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.format.loading import load
from lmdbvid.format.manifest import Manifest
from lmdbvid.format.schema import DATA_FILE, MANIFEST_FILE, STAGING_FOLDER
from lmdbvid.io.causes import explaining_write_errors
from lmdbvid.io.folder import PARTIAL_SUFFIX, WORK_FOLDER, Folder, Original, Progress
from lmdbvid.io.local import rename_durably
from lmdbvid.io.locks import BusyError, belongs_to_lock, busy, locked
from lmdbvid.packs.pack import Pack

# Of the files that the machines which write one pack leave for each other, in its unfinished/.
RECEIPT_SUFFIX = ".done"  # a part is sealed
NOTE_SUFFIX = ".volume"  # what an uploaded volume holds
ITEMS_SUFFIX = ".items"  # a part's items, from a Dask driver
_LOCK_FILE = "lock"


class ConflictError(PackError):
    """Another machine changed the pack during this transaction, which has published nothing."""


class Publication(NamedTuple):
    """A manifest, and the files that the folder lacks for it, by name."""

    manifest: Manifest
    drafts: Mapping[str, Path] = {}
    originals: Mapping[str, Original] = {}
    kept: set[str] | None = None  # all of its files, if the others are to be deleted
    erases: bool = False  # whether it is an error if that fails


class Transaction:
    """Readers see nothing before `publish`, which switches with one rename, or one conditional write.

    A transaction that is stopped leaves its drafts in `work`, for the next one to carry on with. For a URL,
    the lock and `work` are in scratch space, and keep out only this machine's writers.
    """

    def __init__(self, folder: Folder) -> None:
        self._cached, self.folder = folder, folder.for_writing()
        self.shared = self.folder / WORK_FOLDER
        self.work = _local_folder(self.folder) / WORK_FOLDER
        self.draft_path = self.work / DATA_FILE  # where a run that writes one file of items writes it
        self.was_swept = False  # whether a rival may have deleted what an earlier attempt uploaded
        self._tag: str | None = None  # of the manifest that `publish` replaces
        self._read: Manifest | None = None
        self._orphans: set[str] = set()  # uploaded for a switch that lost to another writer
        self._is_writable = False

    @classmethod
    @contextlib.contextmanager
    def begin(cls, folder: Folder, *, shared: bool = False, wait: bool = False) -> Iterator[Transaction]:
        """Take the lock, or refuse unless `wait`. The packers of parts have it `shared`, and only write."""
        transaction = cls(folder)
        local = transaction.work.parent
        local_existed, is_tidy = local.exists(), False
        with explaining_write_errors(local):
            try:
                with transaction._lock(shared=shared, wait=wait):
                    try:
                        transaction._tag = transaction.folder.tag(MANIFEST_FILE)
                        yield transaction
                    finally:
                        transaction._remove(transaction._orphans)
                        is_tidy = not shared and transaction._tidy_unless_resumable()
            finally:
                if is_tidy:
                    with contextlib.suppress(OSError):  # not empty: it is a pack, or the next writer is in it
                        transaction.work.rmdir()
                        if not local_existed:
                            local.rmdir()

    def _lock(self, *, shared: bool, wait: bool) -> contextlib.ExitStack:
        held = contextlib.ExitStack()
        while True:
            try:
                self._make_work_folder()
                what = str(self.folder.path)
                held.enter_context(locked(self.work / _LOCK_FILE, what, shared=shared, wait=wait))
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
            if self.work.is_file() or self.work.is_symlink() or not self.work.parent.is_dir():
                raise
            raise busy(str(self.folder.path)) from None  # another writer has just tidied it away
        if names and not any(belongs_to_lock(name, _LOCK_FILE) for name in names):
            raise PackError(
                f"{self.work} was not made by lmdbvid, and is in the way. Choose another output path."
            )

    def _holds(self, *patterns: str) -> bool:
        return any(any(self.work.glob(pattern)) for pattern in patterns)

    def check_writable(self) -> None:
        """Refuse now what `publish` would refuse after all the work."""
        if not self._is_writable and not self.folder.has_conditional_writes() and not is_vacant(self.folder):
            raise StorageError(
                f"{self.folder.path} cannot be changed: its store has no conditional write, or ignores the "
                "condition, so two writers could undo each other. Change a local copy, and put it at a new "
                "URL with `lmdbvid copy`."
            )
        self._is_writable = True

    def check_replaceable(self, *, overwrite: bool) -> None:
        """Refuse to put a new pack in the place of another, or of parts that publishing would discard."""
        check_output(self.folder, overwrite=overwrite)
        self.check_writable()
        if overwrite:
            return
        if self._holds("*-of-*.mdb") or any(name.endswith(RECEIPT_SUFFIX) for name in self.shared.sizes()):
            raise PackError(
                f"{self.folder.path} holds parts that are not published yet. Run `lmdbvid finish` first, or "
                "pass --overwrite to discard them."
            )

    def read(self) -> Pack:
        """The pack as it is now. If anyone else changes it, as they can at a URL, `publish` refuses."""
        self.check_writable()
        self._tag = self.folder.tag(MANIFEST_FILE)
        pack, earlier = Pack.open(self.folder.reopened()), self._read
        self._read = now = pack.manifest
        self.was_swept |= bool(earlier and (earlier["id"], earlier["sweeps"]) != (now["id"], now["sweeps"]))
        return pack

    def read_if_any(self) -> Pack | None:
        """The pack that is about to be replaced. Unlike `read`, it does not start over."""
        return None if is_vacant(self.folder) else Pack.open(self.folder.reopened())

    # Publishing. After a crash at any point, the pack is either as it was or wholly changed

    def put(self, name: str, draft: Path) -> None:
        """Put a sealed file among the pack's. Readers see it only once a manifest lists it."""
        self._keep_readable()
        self.folder.put(name, draft)

    def copy_in(self, name: str, original: Original, progress: Progress = lambda _: None) -> int:
        """As `put`. Returns how many bytes were sent."""
        self._keep_readable()
        return self.folder.copy_in(name, original, progress)

    def _keep_readable(self) -> None:
        """On a disk, further files beside a data.mdb without a manifest look like a half-copied pack."""
        if not self.folder.is_remote and self._tag is None and self.folder.has(DATA_FILE):
            self.folder.write(MANIFEST_FILE, manifest.encode(load(self.folder)))
            self._tag = self.folder.tag(MANIFEST_FILE)

    def publish(self, publication: Publication) -> None:
        self.check_writable()
        contents, kept = publication.manifest, publication.kept
        for name, draft in publication.drafts.items():
            self.put(name, draft)
        for name, original in publication.originals.items():
            self.copy_in(name, original)
        # A writer that wants one of these is about to lose to us. A later listing would show the next one's.
        present = set() if kept is None else self._sealed_files()
        # One is missing if the last writer was still deleting.
        is_whole = all(map(self.folder.reopened().has, (kept or set()) - present))
        self._orphans -= publication.drafts.keys()  # if no answer comes, they may be the pack's
        switched = is_whole and self.folder.replace_if(MANIFEST_FILE, manifest.encode(contents), self._tag)
        if not switched and not self._has_landed(contents):
            self._orphans |= publication.drafts.keys()
            raise ConflictError(
                f"Another writer changed {self.folder.path} meanwhile. Nothing was published: run this again."
            )
        self._remove(present - (kept or set()), is_needed=publication.erases)

    def publish_data_file(self) -> None:
        """Make the draft the whole pack. Its header overrides any manifest, so the rest is tidying."""
        others = self._sealed_files() - {DATA_FILE}
        self._cached.forget(DATA_FILE)
        rename_durably(self.draft_path, self.work.parent / DATA_FILE)
        self._remove([*others, MANIFEST_FILE])

    def manifest_id(self) -> str | None:
        """What a draft that is to be the whole pack must have as `replaces` in its header."""
        with contextlib.suppress(PackError):
            if stored := manifest.read_stored(self.folder):
                return str(stored["id"])
        return None

    def _has_landed(self, contents: Manifest) -> bool:
        """A write whose reply is lost is sent again, and refused. Others may have built on it by then."""
        own, read = contents["version"], self._read
        if read and (read["id"], read["version"]["id"]) == (contents["id"], own["id"]):
            return False  # it makes no version, and doing it again does no harm
        try:
            now = Pack.open(self.folder.reopened(), own["number"])
        except (PackError, InputError):
            return False
        return (now.manifest["id"], now.version["id"]) == (contents["id"], own["id"])

    def _sealed_files(self) -> set[str]:
        """Those of the pack, and what stopped writers have left."""
        try:
            return set(filter(manifest.is_sealed, self.folder.sizes()))
        except StorageError:  # without the right to list, those that the pack names
            pack = self.read_if_any()
            return set() if pack is None else pack.file_names()

    def _remove(self, names: Iterable[str], *, is_needed: bool = False) -> None:
        with _tolerating_refusal(is_needed=is_needed):
            for name in names:
                self._cached.forget(name)
                self.folder.remove(name)

    def discard_drafts(self, pattern: str = "*") -> None:
        for path in self.work.glob(pattern):
            # The lock goes last: a folder with anything in it is known to be ours.
            if not belongs_to_lock(path.name, _LOCK_FILE):
                path.unlink()

    def discard_copies(self) -> None:
        """What stopped runs have left may hold erased bytes. Parts are kept, and `finish` checks them."""
        for pattern in ("data.*", f"*{PARTIAL_SUFFIX}"):
            self.discard_drafts(pattern)

    def tidy_shared(self, names: list[str] | None = None) -> None:
        """After publishing, remove these from the pack's unfinished/, or all that packers leave there.

        Receipts go last, so that a `finish` that is stopped in here can tell that it has published.
        """
        with _tolerating_refusal():
            if names is None:
                found, suffixes = self.shared.sizes(), (NOTE_SUFFIX, ITEMS_SUFFIX, RECEIPT_SUFFIX)
                names = [name for suffix in suffixes for name in found if name.endswith(suffix)]
            for name in names:
                self.shared.remove(name)


@contextlib.contextmanager
def _tolerating_refusal(*, is_needed: bool = False) -> Iterator[None]:
    """A writer needs no right to delete, unless it erases."""
    try:
        yield
    except StorageError as error:
        if is_needed:
            raise StorageError(f"The items are removed, but their bytes are not gone: {error}") from None
        warnings.warn(f"Files that the pack does not need were left in it: {error}", stacklevel=1)


def _local_folder(folder: Folder) -> Path:
    """The pack's own, or scratch space for a URL, where each run finds the last one's drafts."""
    if not folder.is_remote:
        return Path(folder.path)
    root = Path(tempfile.gettempdir()).resolve() / f"lmdbvid-{os.getuid()}"
    root.mkdir(mode=0o700, exist_ok=True)
    status = root.lstat()
    if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode):
        raise PackError(f"{root} is not a folder of yours. Remove it, or set TMPDIR to another folder.")
    local = root / xxhash.xxh3_128_hexdigest(ascii(folder.identity).encode())
    local.mkdir(exist_ok=True)
    return local


def is_vacant(folder: Folder) -> bool:
    """Whether nothing is here but, perhaps, an unfinished pack."""
    folder = folder.for_writing()
    if folder.has(MANIFEST_FILE) or folder.has(DATA_FILE):
        return False
    if not folder.is_remote and Path(folder.path).is_file():
        return False
    names = set()
    with contextlib.suppress(StorageError):  # a writer needs no right to list
        names = {name for name in folder.sizes() if not name.startswith(".")} - {"", "lost+found"}
    if WORK_FOLDER not in names and not folder.is_remote:
        return not names
    # Files are put in just before the manifest that publishes them.
    return all(map(manifest.is_added, names - {WORK_FOLDER}))


def check_output(folder: Folder, *, overwrite: bool) -> None:
    """Refuse a path that holds anything but a pack, and one that holds a pack unless `overwrite`."""
    if is_vacant(folder):
        return
    folder = folder.for_writing()
    try:
        load(folder)
    except PackError as error:
        raise PackError(
            f"{folder.path} exists and is not a readable pack, so it is never overwritten. Choose another "
            f"path, or remove it yourself. ({error})"
        ) from None
    if not overwrite:
        raise PackError(
            f"{folder.path} already exists. --overwrite replaces it, and `pack --append` adds to it."
        )


@contextlib.contextmanager
def staged_arrays(folder: Folder) -> Iterator[ColumnWriter]:
    """A column file that is written without the pack's lock, so that several ranks can compute at once.

    It lies in a locked folder of its own. The next writer clears away what a killed one leaves.
    """
    transaction = Transaction(folder)
    transaction.check_writable()
    staging = transaction.work.parent / STAGING_FOLDER
    with explaining_write_errors(staging.parent), contextlib.ExitStack() as cleanup:
        cleanup.callback(_remove_if_empty, staging)
        own = _lock_new_folder(staging, cleanup)
        cleanup.callback(shutil.rmtree, own, ignore_errors=True)
        for other in staging.iterdir():
            if other != own:
                with contextlib.suppress(PackError, OSError), locked(other / _LOCK_FILE, str(other)):
                    shutil.rmtree(other)
        yield cleanup.enter_context(contextlib.closing(ColumnWriter(own)))


def _lock_new_folder(staging: Path, held: contextlib.ExitStack) -> Path:
    while True:
        folder = staging / uuid.uuid4().hex
        with contextlib.suppress(FileExistsError):
            staging.mkdir()
        try:
            folder.mkdir()
            held.enter_context(locked(folder / _LOCK_FILE, str(folder)))
            return folder
        except (BusyError, FileNotFoundError):
            continue  # another writer took it for abandoned, or tidied `staging` away


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
