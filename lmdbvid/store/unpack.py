"""Giving the files back."""

from __future__ import annotations

import contextlib
import json
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..blob import checksum
from ..errors import MediaError, PackError
from ..media.audio import AudioTrack
from ..media.images import sniff
from ..media.remux import remux
from ..media.track import extents
from ..progress import Bar
from ..sources.lists.columns import SPAN_COLUMNS
from ..spill import KeyNumbers
from ..text import from_bytes
from .split import Split
from .store import Store
from .video import Video

_LONGEST_NAME = 240  # bytes; leaves room for a suffix within the usual 255
ANNOTATIONS = ".annotations"  # hidden, so that packing the folder again does not take it for a class


def unpack(
    path: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    progress: bool = True,
) -> int:
    """Write each item to `folder` under its key, without re-encoding, and return how many there were.

    Images come back byte for byte, and videos as their packets in a new container. A video of frame files
    becomes a folder, and so does an item with several streams. `meta` and arrays go beside the item.
    Labels and splits go into `.annotations/`, as lists that `annotate` reads.
    An item that cannot be written does not stop the others; the error at the end names it.
    """
    store, root = Store(path), Path(os.path.realpath(folder))
    if root.exists() and not (root.is_dir() and (overwrite or not any(root.iterdir()))):
        raise PackError(f"{root} exists and is not an empty folder. Choose another, or pass --overwrite.")
    failures: list[str] = []
    failed, target = 0, _Folder(root, overwrite)
    with Bar("unpacking", progress, store.__len__) as bar:
        for index, key in enumerate(store.keys()):
            try:
                _unpack_item(store[index], target)
            except (MediaError, PackError, OSError) as error:
                failed += 1
                failures += [f"\n  {key}: {error}"] * (failed <= 10)
            bar.update()
    _unpack_annotations(store, target)
    if failed:
        raise PackError(f"{failed:,} of {len(store):,} items could not be unpacked:{''.join(failures)}")
    return len(store)


def _unpack_annotations(store: Store, folder: _Folder) -> None:
    lists = {
        f"split-{name}": (rows.classes, _split_rows(store, rows))
        for name in store.splits
        for rows in [store.split(name)]
    }
    if any(page["label"].max() >= 0 for page in store._pages()):
        labels = (label for page in store._pages() for label in page["label"].tolist())
        items = ({"path": safe_path(key), "label": n} for key, n in zip(store.keys(), labels, strict=True))
        lists["labels"] = (store.classes, items)
    for name, (classes, records) in lists.items():
        with folder.create(f"{ANNOTATIONS}/{_safe_name(name + '.jsonl')}") as file:
            file.writelines(_json(record) + b"\n" for record in records)
        if classes:
            with folder.create(f"{ANNOTATIONS}/{_safe_name(name + '.classes.json')}") as file:
                file.write(_json(classes))


def _split_rows(store: Store, split: Split) -> Iterator[dict[str, Any]]:
    for number, blob in enumerate(split._table.blobs()):
        try:
            video, fields = split[number], blob.record()
        except PackError:
            continue  # its item is reported
        row = {name: value for name, value in fields.items() if name not in (*SPAN_COLUMNS, "span")}
        if video.duration != store[video.index].duration:
            row |= {"start": video.start_time, "end": video.start_time + video.duration}
        yield row | {"path": safe_path(video.key)}


def _json(value: Any) -> bytes:
    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {from_bytes(k) if isinstance(k, bytes) else k: plain(v) for k, v in value.items()}
        return [*map(plain, value)] if isinstance(value, list) else value

    return json.dumps(plain(value), default=bytes.hex).encode()


def _unpack_item(video: Video, folder: _Folder) -> None:
    name = safe_path(video.key)
    sound = video._record["audio"]
    for stream in video.streams:
        place = name if len(video.streams) == 1 else f"{name}/{safe_path(stream)}"
        with_sound = video.stream(stream)._track["kind"] == "video"
        _unpack_stream(video.stream(stream), sound if with_sound else None, folder, place)
        sound = None if with_sound else sound
    if sound:
        with folder.create(f"{name}.audio" if video.streams else name) as file:
            remux(None, sound, video._blob, file, name)
    if video.meta:
        with folder.create(f"{name}.meta.json") as file:
            file.write(_json(video.meta))
    for array in video.arrays:
        with folder.create(f"{name}.{_safe_name(array)}.npy") as file:
            np.save(file, video.read_array(array))


def _unpack_stream(video: Video, sound: AudioTrack | None, folder: _Folder, name: str) -> None:
    track = video._track
    if track["kind"] == "video":
        with folder.create(name) as file:
            remux(track, sound, video._blob, file, name)
        return
    for number, data in enumerate(video._blob.read(extents(video._table.slice(0, track["packets"]))), 1):
        suffix = str(sniff(data)).lower().replace("jpeg", "jpg")
        with folder.create(
            f"{name}/{number:06d}.{suffix}" if track["container"] == "folder" else name
        ) as file:
            file.write(data)


def safe_path(key: str) -> str:
    """A relative path that stays below its folder. Keys that came from a folder are unchanged."""
    return "/".join(map(_safe_name, key.split("/")))


def _safe_name(name: str) -> str:
    name = {"": "%2F", ".": "%2E", "..": "%2E%2E"}.get(name, name).replace("\0", "%00").replace("/", "%2F")
    raw = os.fsencode(name)
    if len(raw) <= 255:
        return name
    return f"{raw[: _LONGEST_NAME - 40].decode(errors='ignore')}-{checksum(raw):08x}{Path(name).suffix[:8]}"


class _Folder:
    def __init__(self, root: Path, overwrite: bool) -> None:
        self._root, self._overwrite = root, overwrite
        self._written = KeyNumbers()

    @contextlib.contextmanager
    def create(self, name: str) -> Iterator[BinaryIO]:
        """What is there is replaced only once the new file is whole. A link is replaced, not followed."""
        path = self._root / name
        if not Path(os.path.realpath(path.parent)).is_relative_to(self._root):
            raise PackError(f"{path} lies behind a link that leads out of {self._root}")
        if not self._written.add(name) or (not self._overwrite and os.path.lexists(path)):
            raise PackError(f"{path} is also the name of another item")
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{uuid.uuid4().hex[:8]}")
        try:
            with open(draft, "x+b") as file:
                yield file
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
