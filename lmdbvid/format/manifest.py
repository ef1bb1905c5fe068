"""What a pack is made of, and was: its manifest, and the versions that this leads to."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, NotRequired, TypedDict

from lmdbvid.errors import DamagedPackError
from lmdbvid.io.folder import Folder

from .columns import COLUMN_FILES, ColumnFile, ColumnFiles, ColumnInfo, Ref, column_file_name
from .schema import (
    DATA_FILE,
    ITEMS_TABLE,
    MANIFEST_FILE,
    VERSION,
    VERSIONS,
    Header,
    check_version,
    loads,
    seal,
    unseal,
)
from .subset import SubsetInfo

ADDED_FILES = "part-*.mdb"
ITEMS = "items"  # the key of the items among a version's tables
_SEAL_NAME = b"manifest"


class Part(TypedDict):
    """A sealed file of items, and what a reader needs to know of it without opening it."""

    file: str
    id: str
    items: int
    videos: int
    key_range: list[str]
    first_row_id: NotRequired[int]  # without it, the items' ids are their numbers


class SegmentInfo(NamedTuple):
    """A run of a table's rows, as it lies in a sealed file."""

    file: str  # its id
    table: str
    rows: int


class TableState(TypedDict):
    """Rows and their fields. Columns override what the segments have, and count in positions."""

    segments: list[list[Any]]  # each a SegmentInfo. Those of the items are the manifest's parts
    fields: list[str]
    columns: dict[str, ColumnInfo]
    labels: NotRequired[ColumnInfo]
    classes: NotRequired[list[str]]  # without it, those of the last segment
    media_columns: NotRequired[dict[str, bool]]  # whether each holds lists
    replaced: NotRequired[ColumnInfo]  # of the items: the number under which a later file has each now
    family: NotRequired[str]  # tables of one family have the same row under the same id


class About(TypedDict):
    recognised: str
    notes: list[str]
    rows_without_file: int
    files_without_row: int


class SplitState(TypedDict):
    table: str  # its key
    subset: SubsetInfo
    about: About
    is_selection: bool
    unmatched: NotRequired[list[str]]  # a file's id and a table's name


class Version(TypedDict):
    number: int  # from 1
    id: str
    time: float | None  # None for what format 1 wrote
    summary: str
    num_parts: int  # parts and classes are only ever appended, so their counts are enough
    num_classes: int
    next_row_id: int
    removals: int  # how many edits have removed items
    items: SubsetInfo
    tables: dict[str, TableState]
    splits: dict[str, SplitState]
    column_files: list[list[int]]  # those that it added, each a ColumnFile
    earlier: dict[int, list[int]]  # Refs to a few earlier versions, by number


class Rewritten(TypedDict):
    """The file that stands for another of the same size, of which `erase` has made parts zeros."""

    file: str
    checksums: dict[int, int]  # of each chunk that changed; a column file is the one chunk 0


class Manifest(TypedDict):
    """The latest version, and what holds in all."""

    format: int
    features: list[str]
    id: str
    classes: list[str]
    parts: list[Part]  # in item order
    version: Version
    tags: dict[str, int]
    tombstones: list[list[str]]  # the tables of keys that stay out, each as a file's id and a table's name
    rewritten: dict[str, Rewritten]  # by the name that the file would have with its id in it
    sweeps: int  # how often `erase` has deleted the files that the pack does not list


def part_of(header: Header) -> Part:
    part = Part(
        file=added_name(header["id"]),
        id=header["id"],
        items=header["tables"][ITEMS_TABLE]["rows"],
        videos=header["videos"],
        key_range=header["key_range"],
    )
    if "first_row_id" in header["about"]:
        part["first_row_id"] = header["about"]["first_row_id"]
    return part


def empty(identity: str) -> Manifest:
    """A pack before its first edit."""
    version = Version(
        number=0,
        id=identity,
        time=None,
        summary="",
        num_parts=0,
        num_classes=0,
        next_row_id=0,
        removals=0,
        items=SubsetInfo(size=0),
        tables={ITEMS: TableState(segments=[], fields=[], columns={})},
        splits={},
        column_files=[],
        earlier={},
    )
    return Manifest(
        format=VERSION,
        features=[VERSIONS],
        id=identity,
        classes=[],
        parts=[],
        version=version,
        tags={},
        tombstones=[],
        rewritten={},
        sweeps=0,
    )


def encode(contents: Manifest) -> bytes:
    """The bytes of the manifest's file."""
    return seal(_SEAL_NAME, contents)


def read_stored(folder: Folder) -> dict[str, Any] | None:
    """The manifest as it is on disk: without a `version` if format 1 wrote it."""
    data, path = folder.read(MANIFEST_FILE), folder.path_of(MANIFEST_FILE)
    if data is None:
        return None
    stored: dict[str, Any] | None = unseal(_SEAL_NAME, data)
    if stored is None:
        raise DamagedPackError(f"{path} is damaged: it is not as it was written. Copy the pack again.")
    check_version(path, stored["format"], stored["features"])
    return stored


# History


def links_after(previous: Version, ref: Ref) -> dict[int, list[int]]:
    """The `earlier` of the next version: it and the numbers that its highest bits make, so 12 gets 11, 10, 8.

    That is a few bytes in any version, and leads to any other in a few steps.
    """
    last = previous["number"]
    kept = {n: link for n, link in previous["earlier"].items() if last - n < n & -n}
    return kept | {last: list(ref)}


def version_numbered(files: ColumnFiles, later: Version, number: int) -> Version:
    """`number` lies between 1 and that of `later`."""
    version = later
    while version["number"] != number:
        links = version["earlier"]
        nearest = min(n for n in links if n >= number)
        version = loads(files.read(Ref(*links[nearest])))
    return version


def history(files: ColumnFiles, latest: Version) -> Iterator[Version]:
    """From this version back to the first."""
    version = latest
    yield version
    for number in range(latest["number"] - 1, 0, -1):
        version = version_numbered(files, version, number)
        yield version


# Files


def added_name(identity: str) -> str:
    """The name in a pack's folder of the .mdb file with this id, unless that is data.mdb."""
    return ADDED_FILES.replace("*", identity)


def original_name(identity: str | int) -> str:
    """The name by which `rewritten` knows the file with this id. A column file's id is a number."""
    return column_file_name(identity) if isinstance(identity, int) else added_name(identity)


def current_name(contents: Manifest, identity: str | int) -> str:
    """The name that the file with this id has in the pack's folder."""
    name = original_name(identity)
    if name in contents["rewritten"]:
        return contents["rewritten"][name]["file"]
    first = contents["parts"][:1]
    return first[0]["file"] if first and first[0]["id"] == identity else name


def other_name(name: str, mark: str) -> str:
    """For a file that stands for the one of this name."""
    stem, _, suffix = name.rpartition(".")
    return f"{stem}-{mark}.{suffix}"


def erased_checksums(contents: Manifest, identity: str | int) -> dict[int, int]:
    name = original_name(identity)
    return contents["rewritten"][name]["checksums"] if name in contents["rewritten"] else {}


def is_added(name: str) -> bool:
    return fnmatch.fnmatch(name, ADDED_FILES) or fnmatch.fnmatch(name, COLUMN_FILES)


def is_sealed(name: str) -> bool:
    return name == DATA_FILE or is_added(name)


class Files(NamedTuple):
    """Those of a pack, with all of its versions."""

    lmdb: list[str]  # their ids: the parts first, in their order
    columns: list[ColumnFile]  # as they are now, after any `erase`

    @classmethod
    def of(cls, contents: Manifest, files: ColumnFiles) -> Files:
        return cls.of_versions(contents, history(files, contents["version"]))

    @classmethod
    def of_versions(cls, contents: Manifest, versions: Iterable[Version]) -> Files:
        lmdb = dict.fromkeys(part["id"] for part in contents["parts"])
        lmdb |= dict.fromkeys(file_id for file_id, _ in contents["tombstones"])
        columns = []
        for version in versions:
            lmdb |= dict.fromkeys(table_files(version))
            for file_id, size, checksum in version["column_files"]:
                current = erased_checksums(contents, file_id).get(0, checksum)
                columns.append(ColumnFile(file_id, size, current))
        return cls(list(lmdb), columns)

    @property
    def ids(self) -> list[str | int]:
        return [*self.lmdb, *(entry.id for entry in self.columns)]


def table_files(version: Version) -> Iterator[str]:
    """The ids of the .mdb files that hold its rows, some of them several times."""
    for table in version["tables"].values():
        yield from (SegmentInfo(*segment).file for segment in table["segments"])
    yield from (split["unmatched"][0] for split in version["splits"].values() if "unmatched" in split)


def columns_of(version: Version) -> Iterator[ColumnInfo]:
    """All trees of pages that it uses."""
    for table in version["tables"].values():
        yield from table["columns"].values()
        yield from filter(None, [table.get("labels"), table.get("replaced")])
    yield from (subset["listed"]["positions"] for subset in subsets_of(version) if "listed" in subset)


def subsets_of(version: Version) -> list[SubsetInfo]:
    return [version["items"], *(split["subset"] for split in version["splits"].values())]
