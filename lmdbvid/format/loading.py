"""Finding a pack's manifest: in its own file, in the header of a lone data.mdb, or in what format 1 wrote."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any, cast

import xxhash

from lmdbvid.errors import DamagedPackError, PackError
from lmdbvid.io.folder import WORK_FOLDER, Folder

from . import manifest
from .columns import ColumnFiles, Ref, column_file_name
from .file import PackFile
from .manifest import ITEMS, About, Manifest, SplitState, TableState
from .schema import (
    DATA_FILE,
    MANIFEST_FILE,
    REMOVED_TABLE,
    SPLIT_PREFIX,
    UNMATCHED_PREFIX,
    Header,
    dumps,
    loads,
)
from .subset import Listed, SubsetInfo

# How format 1 described the tables that it made of the items, whose ids are the items' own.
_COPIES_OF_ITEMS = ("the pack's items", "the items where ")


def load(folder: Folder) -> Manifest:
    stored = manifest.read_stored(folder)
    header = PackFile.open(folder, DATA_FILE).header if folder.has(DATA_FILE) else None
    if stored and (header is None or stored["id"] != header["replaces"]):
        return cast(Manifest, stored) if "version" in stored else _from_format_1(folder, stored, header)
    # A store is not listed, for which a reader may have no right.
    if header is None or (not stored and not folder.is_remote and _has_added_files(folder)):
        raise _not_a_pack(folder)
    # There is no manifest, or only that of a pack which this data.mdb has replaced.
    part = manifest.part_of(header) | {"file": DATA_FILE}
    whole = {
        "id": header["id"],
        "features": header["features"],
        "classes": header["classes"],
        "parts": [part],
    }
    if "manifest" in header["about"]:
        return cast(Manifest, manifest.empty(header["id"]) | whole | header["about"]["manifest"])
    names = (name.removeprefix(SPLIT_PREFIX) for name in header["tables"] if name.startswith(SPLIT_PREFIX))
    return _from_format_1(folder, whole | {"splits": dict.fromkeys(names, part)}, header)


def _has_added_files(folder: Folder) -> bool:
    return any(map(manifest.is_added, folder.sizes()))


def _not_a_pack(folder: Folder) -> PackError:
    if folder.is_remote:
        return PackError(
            f"There is no pack at {folder.path}: it has neither {DATA_FILE} nor {MANIFEST_FILE}. Check the "
            "URL, or upload one with `lmdbvid copy`."
        )
    path = Path(folder.path)
    if not path.exists():
        return PackError(f"{path} does not exist. Check the path, or make a pack with `lmdbvid pack`.")
    if path.is_file():
        return PackError(
            f"{path} is a file, and a pack is a folder. Pass the folder that holds {DATA_FILE}; "
            "convert an LMDB from another tool with `lmdbvid import`."
        )
    if (path / WORK_FOLDER).is_dir() and not (path / DATA_FILE).exists():
        return PackError(
            f"{path} is an unfinished pack: its packer is still running, or was stopped. "
            "The same command carries on with it; after --part, run `lmdbvid finish`."
        )
    if _has_added_files(folder):
        return DamagedPackError(f"{path} has lost its {MANIFEST_FILE}. Copy the whole folder again.")
    return PackError(f"{path} is not a pack: it has no {DATA_FILE}. Make one with `lmdbvid pack`.")


def _from_format_1(folder: Folder, old: dict[str, Any], data_header: Header | None) -> Manifest:
    """A pack without versions, as its first one. Each split had its own revision, and counted its ids."""
    split_files = {name: part["id"] for name, part in old["splits"].items()}
    revisions, kept_items = old.get("revisions", {}), old.get("kept_items")
    contents = manifest.empty(old["id"])
    contents["features"] = sorted({*contents["features"], *old["features"]})
    contents["classes"], contents["parts"] = old["classes"], old["parts"]

    @functools.cache
    def header_of(file_id: str) -> Header:
        if data_header and data_header["id"] == file_id:
            return data_header
        return PackFile.open(folder, manifest.current_name(contents, file_id), file_id).header

    version, first = contents["version"], header_of(old["parts"][0]["id"])
    num_items = sum(part["items"] for part in old["parts"])
    version["id"] = _digest([[part["id"] for part in old["parts"]], split_files, revisions, kept_items])
    version["number"], version["summary"] = 1, "as lmdbvid 0.1 left it"
    version["num_parts"], version["num_classes"] = len(old["parts"]), len(old["classes"])
    version["items"], version["column_files"] = _subset(num_items, kept_items), old.get("column_files", [])
    if REMOVED_TABLE in first["tables"]:
        contents["tombstones"] = [[first["id"], REMOVED_TABLE]]
    next_ids = [num_items, *first["about"].get("next_row_ids", {}).values()]
    next_ids += old.get("next_row_ids", {}).values()
    files = ColumnFiles(lambda file_id: folder.open(column_file_name(file_id)))
    for name, file_id in split_files.items():
        revision = loads(files.read(Ref(*revisions[name]))) if name in revisions else {"stored_as": name}
        table, split, next_id = _split(header_of(file_id), revision)
        version["tables"][split["table"]], version["splits"][name] = table, split
        next_ids.append(next_id)
    version["next_row_id"] = max(next_ids)
    return contents


def _split(header: Header, revision: dict[str, Any]) -> tuple[TableState, SplitState, int]:
    """Its table, the split, and its next id. Selections share a table unless their values differ."""
    name = revision["stored_as"]
    stored = header["tables"][SPLIT_PREFIX + name]
    about = revision.get("about", stored["about"])
    table = TableState(
        segments=[[header["id"], SPLIT_PREFIX + name, stored["rows"]]],
        fields=list(dict.fromkeys([*about["fields"], *revision.get("columns", {})])),
        columns=revision.get("columns", {}),
        family=_digest([header["id"], name]),
    )
    if stored["about"]["recognised"].startswith(_COPIES_OF_ITEMS):
        table["family"] = ITEMS
    if revision.get("labels"):
        table["labels"] = revision["labels"]
    if about["classes"] != stored["about"]["classes"]:
        table["classes"] = about["classes"]
    split = SplitState(
        table=_digest(table),
        subset=_subset(stored["rows"], revision.get("subset")),
        about=cast(About, {field: about[field] for field in About.__annotations__}),
        is_selection=about["recognised"].startswith(("the rows of ", "the items where ")),
        unmatched=[header["id"], UNMATCHED_PREFIX + name],
    )
    next_id = stored["about"].get("side", {}).get("next_row_id", stored["rows"])
    return table, split, revision.get("next_row_id", next_id)


def _subset(size: int, listed: Listed | None) -> SubsetInfo:
    return SubsetInfo(size=size, listed=listed) if listed else SubsetInfo(size=size)


def _digest(value: Any) -> str:
    return xxhash.xxh3_64_hexdigest(dumps(value))
