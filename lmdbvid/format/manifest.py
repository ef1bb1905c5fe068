"""Which sealed files make up a pack. writing/transaction.py is what changes that."""

from __future__ import annotations

import fnmatch
from pathlib import Path
from typing import NotRequired, TypedDict

from lmdbvid.errors import DamagedPackError, PackError
from lmdbvid.io.folder import Folder
from lmdbvid.io.local import LocalFolder
from lmdbvid.io.locations import Location, open_folder

from .columns import COLUMN_FILES, ColumnFile, column_file_name
from .file import Catalogue
from .schema import DATA_FILE, MANIFEST_FILE, VERSION, WORK_FOLDER, Header, check_version, unseal
from .subset import SubsetInfo

SPLIT_PREFIX = "split:"
UNMATCHED_PREFIX = "unmatched:"
SIDE_PREFIX = "side:"
ADDED_FILES = "part-*.mdb"


class Part(TypedDict):
    """A sealed file, and what a reader needs to know of it without opening it."""

    file: str  # its name in the pack's folder; its whole path until it is published
    id: str
    items: int
    videos: int
    key_range: list[str]


class Manifest(TypedDict):
    format: int
    features: list[str]
    id: str
    classes: list[str]
    parts: list[Part]  # the files that hold items, in item order
    splits: dict[str, Part]  # the file that holds each
    column_files: NotRequired[list[list[int]]]  # each a ColumnFile
    revisions: NotRequired[dict[str, list[int]]]  # a Ref to the Revision of each split that has changed
    kept_items: NotRequired[SubsetInfo]  # after `remove`
    next_row_ids: NotRequired[dict[str, int]]  # of the splits that were dropped
    switches: NotRequired[list[int]]  # a random number from each of its latest writes at a URL


def part_of(file: str, header: Header) -> Part:
    items = header["tables"]["items"]["rows"]
    return Part(
        file=file, id=header["id"], items=items, videos=header["videos"], key_range=header["key_range"]
    )


def part_of_splits(identity: str) -> Part:
    """An added file that holds no items."""
    return Part(file=added_name(identity), id=identity, items=0, videos=0, key_range=[])


def splits_of(file: str, header: Header) -> dict[str, Part]:
    """The splits that a file holds, as a manifest lists them."""
    names = (name for name in header["tables"] if name.startswith(SPLIT_PREFIX))
    return {name.removeprefix(SPLIT_PREFIX): part_of(file, header) for name in names}


def new(identity: str, classes: list[str], parts: list[Part], splits: dict[str, Part]) -> Manifest:
    return Manifest(format=VERSION, features=[], id=identity, classes=classes, parts=parts, splits=splits)


def load(location: Location) -> Manifest:
    """The pack's manifest. A pack that is one data.mdb has none on disk, and its header stands in."""
    folder = open_folder(location)
    manifest = read_stored(folder)
    if not folder.has(DATA_FILE):
        if manifest:
            return manifest
        raise _not_a_pack(folder)
    header = Catalogue(folder, DATA_FILE).header
    if manifest and manifest["id"] != header["replaces"]:
        return manifest
    # A store is not listed, for which a reader may have no right.
    if not manifest and isinstance(folder, LocalFolder) and any(added_files(folder.path)):
        raise _not_a_pack(folder)  # data.mdb is only a part of it
    # There is no manifest, or only that of a pack which this data.mdb has replaced.
    return new(header["id"], header["classes"], [part_of(DATA_FILE, header)], splits_of(DATA_FILE, header))


def read_stored(location: Location) -> Manifest | None:
    folder = open_folder(location)
    data, path = folder.read(MANIFEST_FILE), folder.path_of(MANIFEST_FILE)
    if data is None:
        return None
    manifest: Manifest | None = unseal(b"manifest", data)
    if manifest is None:
        raise DamagedPackError(f"{path} is damaged: it is not as it was written. Copy the pack again.")
    check_version(path, manifest["format"], manifest["features"])
    return manifest


def _not_a_pack(opened: Folder) -> PackError:
    folder = opened.path
    if isinstance(folder, str):
        return PackError(
            f"There is no pack at {folder}: it has neither {DATA_FILE} nor {MANIFEST_FILE}. Check the URL, "
            "or upload one with `lmdbvid copy`."
        )
    if not folder.exists():
        return PackError(f"{folder} does not exist. Check the path, or make a pack with `lmdbvid pack`.")
    if folder.is_file():
        return PackError(
            f"{folder} is a file, and a pack is a folder. Pass the folder that holds {DATA_FILE}; "
            "convert an LMDB from another tool with `lmdbvid import`."
        )
    if (folder / WORK_FOLDER).is_dir() and not (folder / DATA_FILE).exists():
        return PackError(
            f"{folder} is an unfinished pack: its packer is still running, or was stopped. "
            "The same command carries on with it; after --part, run `lmdbvid finish`."
        )
    if any(added_files(folder)):
        return DamagedPackError(f"{folder} has lost its {MANIFEST_FILE}. Copy the whole folder again.")
    return PackError(f"{folder} is not a pack: it has no {DATA_FILE}. Make one with `lmdbvid pack`.")


def current_id(folder: Location) -> str | None:
    """The id of the manifest on disk, for a new data.mdb to name as the one that it replaces."""
    try:
        manifest = read_stored(folder)
    except PackError:
        return None
    return manifest["id"] if manifest else None


def lists_part(folder: Location, part: Part) -> bool:
    """Whether the manifest on disk has this file."""
    manifest = read_stored(folder)
    return bool(manifest and any(other["id"] == part["id"] for other in manifest["parts"]))


def all_parts(contents: Manifest) -> list[Part]:
    """Of items, and then of splits. A file that holds several of those comes once for each."""
    return [*contents["parts"], *contents["splits"].values()]


def column_files(contents: Manifest) -> list[ColumnFile]:
    return [ColumnFile(*entry) for entry in contents.get("column_files", [])]


def file_names(contents: Manifest) -> list[str]:
    """All files that a manifest lists, each once."""
    names = [part["file"] for part in all_parts(contents)]
    names += [column_file_name(entry.id) for entry in column_files(contents)]
    return list(dict.fromkeys(names))


def added_name(identity: str) -> str:
    """The name in a pack's folder of the file with this id, unless that is data.mdb."""
    return ADDED_FILES.replace("*", identity)


def is_added(name: str) -> bool:
    return fnmatch.fnmatch(name, ADDED_FILES) or fnmatch.fnmatch(name, COLUMN_FILES)


def added_files(folder: Path) -> list[Path]:
    """All sealed files in a folder but data.mdb, whether the manifest lists them or not."""
    return [*folder.glob(ADDED_FILES), *folder.glob(COLUMN_FILES)]
