"""Copying a pack's files as they are, between folders and URLs."""

from __future__ import annotations

import functools
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from lmdbvid.edit.destination import Destination
from lmdbvid.edit.transaction import PackTransaction, check_output
from lmdbvid.errors import DamagedPackError, PackError
from lmdbvid.format import manifest
from lmdbvid.format.columns import check_column_file, column_file_name
from lmdbvid.format.manifest import Manifest, Part
from lmdbvid.io.folder import Folder
from lmdbvid.io.local import UnmappedFolder
from lmdbvid.io.locations import open_folder
from lmdbvid.io.transfer import Original, Progress
from lmdbvid.io.urls import Url, is_url
from lmdbvid.progress import Bar

from .verify import check_data_file


@dataclass(frozen=True)
class CopyReport:
    path: Path | str
    bytes: int
    bytes_sent: int  # the rest was there already
    source_changed: bool

    def __str__(self) -> str:
        lines = [f"Copied and checked {self.bytes / 1e6:,.1f} MB to {self.path}."]
        if self.bytes_sent < self.bytes:
            lines.append(f"note: {(self.bytes - self.bytes_sent) / 1e6:,.1f} MB of that was there already.")
        if self.source_changed:
            lines.append("note: The source changed meanwhile, and the copy has the change.")
        return "\n".join(lines)


def copy(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    progress: bool = True,
) -> CopyReport:
    """The copy appears whole or not at all. The same call carries on after a stop, and mends a damaged copy.

    Args:
        overwrite: Replace another pack at `target`. Files that the two have in common are not sent again.
    """
    folder, contents = _as_it_is_now(source)
    output = open_folder(target)
    check_output(output, overwrite=True)  # which refuses what is not a pack, before anything is created in it
    with (
        PackTransaction.begin(output) as transaction,
        Bar("copying", progress, lambda: _total_bytes(folder, contents), unit="B") as bar,
    ):
        bar.unit_scale = True
        present = None if transaction.destination.is_vacant() else manifest.load(transaction.pack)
        files, source_changed = _Files(transaction.destination, bar.update), False
        while True:
            wanted = _with_names_of_copy(contents, present)
            is_there = present is not None and _describe_the_same(wanted, present)
            if not is_there:
                transaction.check_replaceable(overwrite=overwrite)
            files.add(_originals(folder, contents, wanted))
            folder, now = _as_it_is_now(source)
            if _describe_the_same(now, contents):
                break
            if now["parts"][0]["id"] != contents["parts"][0]["id"]:
                raise PackError(
                    f"{folder.path} was replaced while it was being copied, so nothing was published. Run "
                    "this again to copy the new pack."
                )
            contents, source_changed = now, True
        if is_there:
            transaction.discard_partial_copies()
        else:
            transaction.publish_copy(wanted)
    names = manifest.file_names(wanted)
    size, sent = sum(files.sizes[name] for name in names), sum(files.sent[name] for name in names)
    return CopyReport(transaction.pack.path, size, sent, source_changed)


class _Files:
    """Those that have arrived, by their names in the copy."""

    def __init__(self, destination: Destination, progress: Progress) -> None:
        self._destination, self._progress = destination, progress
        self.sizes: Counter[str] = Counter()
        self.sent: dict[str, int] = {}

    def add(self, originals: dict[str, Original]) -> None:
        for name, original in originals.items():
            if name in self.sent:
                continue
            arrived = functools.partial(self._count, name)
            try:
                self.sent[name] = self._destination.add_copy(original, name, arrived)
            except DamagedPackError as error:
                raise DamagedPackError(
                    f"{error} Nothing was published. `lmdbvid merge --skip-damaged` copies what is sound."
                ) from None

    def _count(self, name: str, num_bytes: int) -> None:
        self.sizes[name] += num_bytes
        self._progress(num_bytes)


def _as_it_is_now(source: str | os.PathLike[str]) -> tuple[Folder, Manifest]:
    """Without liblmdb, which damage can kill, and without the cache, which a whole pack would only flush."""
    folder: Folder
    if is_url(source):
        from lmdbvid.io.remote import RemoteFolder  # it needs the extra

        folder = RemoteFolder(Url(str(source)), None)
    else:
        folder = UnmappedFolder(Path(os.path.realpath(source)))
    return folder, manifest.load(folder)


def _total_bytes(folder: Folder, contents: Manifest) -> int:
    return sum(folder.open_flat(name).size() for name in manifest.file_names(contents))


def _with_names_of_copy(contents: Manifest, present: Manifest | None) -> Manifest:
    """A data.mdb would be a pack as soon as it arrived, so it is named by its id, unless it is there."""
    names = {part["id"]: part["file"] for part in manifest.all_parts(present)} if present else {}

    def renamed(part: Part) -> Part:
        return part | {"file": names.get(part["id"], manifest.added_name(part["id"]))}

    splits = {name: renamed(part) for name, part in contents["splits"].items()}
    return contents | {"parts": list(map(renamed, contents["parts"])), "splits": splits}


def _describe_the_same(one: Manifest, other: Manifest) -> bool:
    return one | {"id": "", "switches": []} == other | {"id": "", "switches": []}


def _originals(folder: Folder, contents: Manifest, wanted: Manifest) -> dict[str, Original]:
    """By their names in the copy."""
    originals = {
        copied["file"]: Original(folder, part["file"], functools.partial(check_data_file, part["id"]))
        for part, copied in zip(manifest.all_parts(contents), manifest.all_parts(wanted), strict=True)
    }
    for entry in manifest.column_files(contents):
        name = column_file_name(entry.id)
        originals[name] = Original(folder, name, functools.partial(check_column_file, entry))
    return originals
