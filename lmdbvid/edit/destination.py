"""What publishing asks of the place where a pack lies, and how a local folder does it."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path

from lmdbvid.errors import PackError
from lmdbvid.format import manifest
from lmdbvid.format.manifest import Manifest
from lmdbvid.format.schema import DATA_FILE, MANIFEST_FILE, WORK_FOLDER, seal
from lmdbvid.io.folder import Folder
from lmdbvid.io.local import LocalFolder, rename_durably, write_durably
from lmdbvid.io.transfer import PARTIAL_SUFFIX, Original, Progress, download, is_sound

from .shared_work import LocalWork, SharedWork


class ConflictError(PackError):
    """Another machine changed the pack during this transaction, which has published nothing."""


class Destination(ABC):
    pack: Folder
    local_folder: Path  # it holds the lock and the drafts: the pack's own, or scratch space for a URL
    shared: SharedWork

    @abstractmethod
    def start(self) -> None:
        """Take the pack as it is now for the one that `switch` replaces."""

    @abstractmethod
    def check_writable(self) -> None:
        """Refuse now what `switch` would refuse after all the work."""

    @abstractmethod
    def is_vacant(self) -> bool:
        """Whether nothing is here but, perhaps, an unfinished pack."""

    @abstractmethod
    def add(self, path: Path, name: str) -> None:
        """Put a sealed file among the pack's. Readers see it only once a manifest lists it."""

    @abstractmethod
    def add_copy(self, original: Original, name: str, progress: Progress) -> int:
        """As `add`, of another pack's file. It keeps what is here and right, and returns the bytes sent."""

    @abstractmethod
    def switch(self, contents: Manifest, *, removes_others: bool) -> None:
        """Make this the manifest, at once. `removes_others` then deletes the files that it does not list."""

    @abstractmethod
    def remove(self, names: Iterable[str]) -> None:
        """Delete files that the manifest does not list."""


class LocalDestination(Destination):
    """The lock keeps all other writers out, so nothing here can conflict."""

    def __init__(self, pack: LocalFolder) -> None:
        self.pack, self.local_folder = pack, pack.path
        self.shared = LocalWork(pack.path / WORK_FOLDER)

    def start(self) -> None:
        pass

    def check_writable(self) -> None:
        pass

    def is_vacant(self) -> bool:
        folder = self.local_folder
        if not folder.is_dir():
            return not folder.exists()
        names = {name for name in os.listdir(folder) if not name.startswith(".")} - {"lost+found"}
        if WORK_FOLDER not in names:
            return not names
        # Shards are moved in just before the manifest that publishes them.
        return all(manifest.is_added(name) for name in names - {WORK_FOLDER})

    def add(self, path: Path, name: str) -> None:
        # A file may be named twice, or a stopped run has moved it.
        if not (self.local_folder / name).exists():
            self._move_in(path, name)

    def add_copy(self, original: Original, name: str, progress: Progress) -> int:
        if is_sound(original, self.local_folder / name):
            progress((self.local_folder / name).stat().st_size)
            return 0
        work = self.local_folder / WORK_FOLDER
        # So that the folder stays an unfinished pack between files.
        (work / f"started{PARTIAL_SUFFIX}").touch()
        partial = work / f"{name}{PARTIAL_SUFFIX}"
        fetched = download(original, partial, progress)
        self._move_in(partial, name)
        return fetched

    def _move_in(self, path: Path, name: str) -> None:
        folder = self.local_folder
        if name != DATA_FILE and (folder / DATA_FILE).exists() and not (folder / MANIFEST_FILE).exists():
            # Beside a data.mdb, added files without a manifest would look like a half-copied pack.
            self._save(manifest.load(self.pack))
        os.replace(path, folder / name)

    def switch(self, contents: Manifest, *, removes_others: bool) -> None:
        self._save(contents)
        if removes_others:
            self._remove_files_except(set(manifest.file_names(contents)))

    def switch_data_file(self, draft: Path) -> None:
        """A pack of one file needs no manifest. Its header overrides the old one, so the rest is tidying."""
        rename_durably(draft, self.local_folder / DATA_FILE)
        self._remove_files_except({DATA_FILE})
        (self.local_folder / MANIFEST_FILE).unlink(missing_ok=True)

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            (self.local_folder / name).unlink(missing_ok=True)

    def _save(self, contents: Manifest) -> None:
        folder = self.local_folder
        write_durably(folder / MANIFEST_FILE, seal(b"manifest", contents), scratch=folder / WORK_FOLDER)

    def _remove_files_except(self, kept: set[str]) -> None:
        names = [DATA_FILE, *(path.name for path in manifest.added_files(self.local_folder))]
        self.remove(name for name in names if name not in kept)
