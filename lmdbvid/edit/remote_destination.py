"""Publishing at a URL: files go up under names that nothing lists yet, and a conditional write lists them."""

from __future__ import annotations

import contextlib
import os
import secrets
import stat
import tempfile
import warnings
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import xxhash

from lmdbvid.errors import InputError, PackError, StorageError
from lmdbvid.format import manifest
from lmdbvid.format.manifest import Manifest
from lmdbvid.format.schema import DATA_FILE, MANIFEST_FILE, WORK_FOLDER, seal
from lmdbvid.io.bucket import AzureBucket, Bucket, GoogleBucket
from lmdbvid.io.local import LocalFolder
from lmdbvid.io.remote import RemoteFolder
from lmdbvid.io.s3 import S3Bucket
from lmdbvid.io.transfer import Original, Progress
from lmdbvid.io.urls import WEB, Url

from .destination import ConflictError, Destination
from .shared_work import RemoteWork

_BUCKETS: dict[str, type[Bucket]] = {
    **dict.fromkeys(["s3", "s3a"], S3Bucket),
    **dict.fromkeys(["gs", "gcs"], GoogleBucket),
    **dict.fromkeys(["az", "abfs", "abfss"], AzureBucket),
}
_SWITCHES_KEPT = 100


class RemoteDestination(Destination):
    """The lock in the scratch folder orders the writers of one machine, and the store all others."""

    pack: RemoteFolder

    def __init__(self, url: Url) -> None:
        if url.scheme in WEB:
            raise InputError(
                f"{url} is on a web server, which can only be read. Use its store's own URL, such as "
                "s3://bucket/train.lmdb, or make a local copy with `lmdbvid copy`."
            )
        self.pack = RemoteFolder(url, None)
        self.bucket = _BUCKETS.get(url.scheme, Bucket)(url, self.pack.link)
        self.shared = RemoteWork(self.bucket)
        self._tag: str | None = None  # of the manifest that `switch` replaces
        self._is_checked = False

    @cached_property
    def local_folder(self) -> Path:  # type: ignore[override]
        """The same for each run, so that one carries on with the drafts of the last."""
        url = self.pack.url
        identity = [str(url), url.options.get("endpoint_url"), os.environ.get("AWS_ENDPOINT_URL")]
        folder = _scratch_root() / xxhash.xxh3_128_hexdigest(ascii(identity).encode())
        folder.mkdir(exist_ok=True)
        return folder

    def start(self) -> None:
        self._tag = self.bucket.tag(MANIFEST_FILE)

    def check_writable(self) -> None:
        if not self._is_checked and not self.bucket.honours_conditions and not self.is_vacant():
            raise StorageError(
                f"{self.pack.path} cannot be changed: its store has no conditional write, or ignores the "
                "condition, so two writers could undo each other. Change a local copy, and put it at a new "
                "URL with `lmdbvid copy`."
            )
        self._is_checked = True

    def is_vacant(self) -> bool:
        if self.bucket.size(MANIFEST_FILE) is not None or self.bucket.size(DATA_FILE) is not None:
            return False
        names = self.pack.sizes() or {}
        return all(name in ("", WORK_FOLDER) or name[0] == "." or manifest.is_added(name) for name in names)

    def add(self, path: Path, name: str) -> None:
        source = LocalFolder(path.parent).open_flat(path.name)
        if not self.bucket.holds(name, source):
            self.bucket.upload(name, source)

    def add_copy(self, original: Original, name: str, progress: Progress) -> int:
        source = original.folder.open_flat(original.name)
        if self.bucket.holds(name, source):
            progress(source.size())
            return 0
        original.check(original.folder, original.name)  # here, since reading it back costs money
        return self.bucket.upload(name, source, progress)

    def switch(self, contents: Manifest, *, removes_others: bool) -> None:
        # A writer that wants one of these is about to lose to us. A later listing would show the next one's.
        earlier_files = self._sealed_files() if removes_others else set()
        if self.bucket.tag(MANIFEST_FILE) != self._tag:
            raise self._conflict()
        unseen = set(manifest.file_names(contents)) - earlier_files if removes_others else set()
        if any(self.bucket.size(name) is None for name in unseen):  # the last writer was still tidying
            raise self._conflict()
        own, earlier = secrets.randbits(63), self._switches()
        data = seal(b"manifest", contents | {"switches": [*earlier, own][-_SWITCHES_KEPT:]})
        if not self.bucket.honours_conditions:  # so the pack is new
            self.bucket.write(MANIFEST_FILE, data)
        elif not self.bucket.write_if(MANIFEST_FILE, data, self._tag) and not self._has_landed(own, earlier):
            raise self._conflict()
        self.remove(earlier_files.difference(manifest.file_names(contents)))

    def _switches(self) -> list[int]:
        stored = manifest.read_stored(self.pack)
        return stored.get("switches", []) if stored else []

    def _has_landed(self, own: int, earlier: list[int]) -> bool:
        """A write whose reply is lost is sent again, and refused. Others may have built on it by then."""
        now = self._switches()
        if own not in now and len(now) == _SWITCHES_KEPT and set(now).isdisjoint(earlier):
            raise StorageError(
                f"{self.pack.path} has changed too often since this change was sent to tell whether it "
                "arrived. The pack is sound: look whether it has the change, and run this again if not."
            )
        return own in now

    def _conflict(self) -> ConflictError:
        return ConflictError(
            f"Another writer changed {self.pack.path} meanwhile, so nothing was published. Run this again."
        )

    def _sealed_files(self) -> set[str]:
        """Those of the pack, and what stopped writers have left."""
        names = {name for name in self.pack.sizes() or {} if name == DATA_FILE or manifest.is_added(name)}
        with contextlib.suppress(PackError):  # there is none yet
            names.update(manifest.file_names(manifest.load(self.pack)))
        return names

    def remove(self, names: Iterable[str]) -> None:
        try:
            for name in names:
                self.bucket.remove(name)
        except StorageError as error:
            warnings.warn(f"Files that the pack does not need were left in it: {error}", stacklevel=1)


def _scratch_root() -> Path:
    root = Path(tempfile.gettempdir()).resolve() / f"lmdbvid-{os.getuid()}"
    root.mkdir(mode=0o700, exist_ok=True)
    status = root.lstat()
    if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode):
        raise PackError(f"{root} is not a folder of yours. Remove it, or set TMPDIR to another folder.")
    return root
