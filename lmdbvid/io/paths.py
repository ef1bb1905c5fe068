"""What sources and lists ask of `os`, for a local path or a URL alike.

A store's failure is a StorageError, never an OSError, so nothing takes it for a missing or a bad file.
"""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from typing import NamedTuple

from .url_path import Status, UrlPath
from .urls import Url, is_url

__all__ = ["Status", "UrlPath"]


class Entry(NamedTuple):
    is_folder: bool
    name: str
    status: Status | None  # what a store's listing says, which saves asking again


def named(location: str | os.PathLike[str]) -> str:
    """What a user gave, as the other functions here take it."""
    if isinstance(location, str) and "://" not in location:  # each local file comes through here
        return location
    if isinstance(location, UrlPath) or not is_url(location):
        return os.fspath(location)
    return UrlPath.of(Url(str(location)))


def absolute(location: str | os.PathLike[str]) -> str:
    path = named(location)
    return path if isinstance(path, UrlPath) else os.path.abspath(path)


def real(location: str | os.PathLike[str]) -> str:
    path = named(location)
    return path if isinstance(path, UrlPath) else os.path.realpath(path)


def join(folder: str, relative: str, status: Status | None = None) -> str:
    """`status` is the `Entry`'s, if it was listed."""
    if isinstance(folder, UrlPath):
        return UrlPath.of(folder.url / relative, status) if relative else folder
    return os.path.join(folder, relative)


def parent(path: str) -> str:
    return UrlPath.of(path.url.parent) if isinstance(path, UrlPath) else os.path.dirname(path)


def exists(path: str) -> bool:
    return path.status() is not None if isinstance(path, UrlPath) else os.path.exists(path)


def is_file(path: str) -> bool:
    if isinstance(path, UrlPath):
        status = path.status()
        return status is not None and not status.is_folder
    return os.path.isfile(path)


def is_folder(path: str) -> bool:
    if isinstance(path, UrlPath):
        status = path.status() if path.can_be_listed else None
        return status is not None and status.is_folder
    return os.path.isdir(path)


def can_be_listed(folder: str) -> bool:
    return not isinstance(folder, UrlPath) or folder.can_be_listed


def size_and_version(path: str) -> tuple[int, int | str]:
    if not isinstance(path, UrlPath):
        found = os.stat(path)
        return found.st_size, found.st_mtime_ns
    if status := path.status():
        return status.size, status.tag
    raise FileNotFoundError(f"{path} does not exist")


def identity(path: str) -> tuple[int, int] | str:
    """Equal for two paths of one folder: its device and inode, or the path of what has none."""
    if isinstance(path, UrlPath):
        return path
    try:
        status = os.stat(path)
    except OSError:
        return path
    return status.st_dev, status.st_ino


def open_binary(path: str) -> io.BufferedReader:
    return path.open() if isinstance(path, UrlPath) else open(path, "rb")


def entries(folder: str) -> Iterator[Entry]:
    """In no order. Links are followed."""
    if isinstance(folder, UrlPath):
        yield from (Entry(status.is_folder, name, status) for name, status in folder.entries())
        return
    with os.scandir(folder) as found:
        yield from (Entry(_is_local_folder(entry), entry.name, None) for entry in found)


def _is_local_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself; opening it will say so
        return False


def files_below(root: str) -> Iterator[str]:
    """Without hidden ones, such as a download's .cache, and the _temporary of an unfinished job."""
    waiting, visited = [root], set()
    while waiting:
        folder = waiting.pop()
        visited.add(identity(folder))
        subfolders = []
        for entry in entries(folder):
            if entry.name.startswith("."):
                continue
            if not entry.is_folder:
                yield join(folder, entry.name, entry.status)
            elif not entry.name.startswith("_") and entry.name != "lost+found":
                subfolders.append(join(folder, entry.name))
        waiting += [path for path in sorted(subfolders, reverse=True) if identity(path) not in visited]
