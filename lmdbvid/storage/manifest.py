"""Which sealed files make up a pack, and how that changes in one step."""

from __future__ import annotations

import fnmatch
import os
import uuid
from pathlib import Path
from typing import TypedDict

from ..errors import DamagedPackError, PackError
from .format import DATA_FILE, MANIFEST_FILE, VERSION, WORK_FOLDER, Header, check_version, seal, unseal
from .reader import SealedFile

SPLIT_PREFIX = "split:"
UNMATCHED_PREFIX = "unmatched:"
_ADDED_FILES = "part-*.mdb"


class Part(TypedDict):
    file: str
    id: str
    items: int
    videos: int
    key_range: list[str]


class Manifest(TypedDict):
    format: int
    features: list[str]
    id: str
    classes: list[str]
    parts: list[Part]
    splits: dict[str, Part]


def part_of(file: str, header: Header) -> Part:
    items = header["tables"]["items"]["rows"]
    return Part(
        file=file, id=header["id"], items=items, videos=header["videos"], key_range=header["key_range"]
    )


def part_of_splits(identity: str) -> Part:
    """An added file that holds no items."""
    return Part(file=added_name(identity), id=identity, items=0, videos=0, key_range=[])


def splits_of(file: str, header: Header) -> dict[str, Part]:
    names = (name for name in header["tables"] if name.startswith(SPLIT_PREFIX))
    return {name.removeprefix(SPLIT_PREFIX): part_of(file, header) for name in names}


def new(identity: str, classes: list[str], parts: list[Part], splits: dict[str, Part]) -> Manifest:
    return Manifest(format=VERSION, features=[], id=identity, classes=classes, parts=parts, splits=splits)


def load(folder: Path) -> Manifest:
    """The pack's manifest. A pack that is one data.mdb has none on disk, and its header stands in."""
    manifest = _read(folder / MANIFEST_FILE)
    if not (folder / DATA_FILE).is_file():
        if manifest:
            return manifest
        raise _not_a_pack(folder)
    header = SealedFile(str(folder / DATA_FILE)).header
    if manifest and manifest["id"] != header["replaces"]:
        return manifest
    if not manifest and any(folder.glob(_ADDED_FILES)):
        raise _not_a_pack(folder)
    return new(header["id"], header["classes"], [part_of(DATA_FILE, header)], splits_of(DATA_FILE, header))


def _read(path: Path) -> Manifest | None:
    try:
        data = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise PackError(f"{path} cannot be opened: {error.strerror}.") from None
    manifest: Manifest | None = unseal(b"manifest", data)
    if manifest is None:
        raise DamagedPackError(f"{path} is damaged: it is not as it was written. Copy the pack again.")
    check_version(str(path), manifest["format"], manifest["features"])
    return manifest


def _not_a_pack(folder: Path) -> PackError:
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
    if any(folder.glob(_ADDED_FILES)):
        return DamagedPackError(f"{folder} has lost its {MANIFEST_FILE}. Copy the whole folder again.")
    return PackError(f"{folder} is not a pack: it has no {DATA_FILE}. Make one with `lmdbvid pack`.")


def save(folder: Path, manifest: Manifest) -> None:
    write(folder / MANIFEST_FILE, seal(b"manifest", manifest), work=folder / WORK_FOLDER)


def write(path: Path, data: bytes, *, work: Path) -> None:
    """Durably, and all at once."""
    draft = work / f"{path.name}.new"
    with open(draft, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    move(draft, path)


def move(source: Path, target: Path) -> None:
    """Rename, durably."""
    os.replace(source, target)
    descriptor = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def current_id(folder: Path) -> str | None:
    """The id of the manifest on disk, for a new data.mdb to name as the one that it replaces."""
    try:
        manifest = _read(folder / MANIFEST_FILE)
    except PackError:
        return None
    return manifest["id"] if manifest else None


def lists_part(folder: Path, part: Part) -> bool:
    manifest = _read(folder / MANIFEST_FILE)
    return bool(manifest and any(other["id"] == part["id"] for other in manifest["parts"]))


def added_name(identity: str) -> str:
    return _ADDED_FILES.replace("*", identity)


def is_added(name: str) -> bool:
    return fnmatch.fnmatch(name, _ADDED_FILES)


def publish_whole(folder: Path, file: Path) -> None:
    """Make a sealed file the whole pack. The rename is the switch; the rest is tidying."""
    move(file, folder / DATA_FILE)
    _remove_all_but(folder, {DATA_FILE})
    (folder / MANIFEST_FILE).unlink(missing_ok=True)


def publish_parts(folder: Path, parts: list[Part], classes: list[str], splits: dict[str, Part]) -> None:
    """Make sealed files, given by their whole paths, the whole pack. The new manifest is the switch."""
    if (folder / DATA_FILE).exists():
        save(folder, load(folder))
    placed = [_place(folder, part) for part in parts]
    splits = {name: _place(folder, part) for name, part in splits.items()}
    save(folder, new(uuid.uuid4().hex, classes, placed, splits))
    _remove_all_but(folder, {part["file"] for part in [*placed, *splits.values()]})


def publish_added(folder: Path, file: Path) -> None:
    """Add a sealed file's items, classes and splits to a pack. Replaced splits stay, for their readers."""
    manifest, header = load(folder), SealedFile(str(file)).header
    save(folder, manifest)  # an added file without a manifest would look like a half-copied pack
    part = _place(folder, part_of(str(file), header))
    manifest["splits"].update(splits_of(part["file"], header))
    if "skipped" in header["tables"]:  # a file of splits alone has none
        manifest["parts"].append(part)
        manifest["classes"] = header["classes"]
    save(folder, manifest)


def _place(folder: Path, part: Part) -> Part:
    name = added_name(part["id"])
    if not (folder / name).exists():
        os.replace(part["file"], folder / name)
    return part | {"file": name}


def _remove_all_but(folder: Path, kept: set[str]) -> None:
    for path in [folder / DATA_FILE, *folder.glob(_ADDED_FILES)]:
        if path.name not in kept:
            path.unlink(missing_ok=True)
