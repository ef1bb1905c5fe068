"""Giving the files back."""

from __future__ import annotations

import contextlib
import json
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash

from lmdbvid.errors import MediaError, PackError
from lmdbvid.format.columns import ArrayRef, ColumnFiles
from lmdbvid.format.schema import dumps
from lmdbvid.io.urls import require_local
from lmdbvid.lists.columns import SPAN_COLUMNS
from lmdbvid.media.audio.track import AudioTrack
from lmdbvid.media.decode.images import sniff
from lmdbvid.media.remux import remux
from lmdbvid.media.track import TrackReader, extents
from lmdbvid.packs.store import Split, Store
from lmdbvid.packs.video import Video
from lmdbvid.progress import Bar
from lmdbvid.scratch import KeyNumbers

from . import names
from .index import VERSION, ExactRow, ItemEntry, Outline, SplitOutline, StreamEntry, to_json
from .names import safe_path

_MAX_FAILURES_LISTED = 10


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
    Labels and splits go into `.annotations/`, as lists that `annotate` reads. A row's arrays go into
    `.annotations/arrays/`, and its list has their paths. `import_dataset` makes a pack of it all again.
    An item that cannot be written does not stop the others; the error at the end names it.
    """
    require_local(folder, "The folder that `unpack` writes")
    store, root = Store(path), Path(os.path.realpath(folder))
    if not _may_write_into(root, overwrite):
        raise PackError(f"{root} exists and is not an empty folder. Choose another, or pass --overwrite.")
    target = _Folder(root, overwrite)
    failed_items, failed_rows = _Failures(), _Failures()
    with Bar("unpacking", progress, lambda: len(store)) as bar, target.create(names.ITEMS_FILE) as entries:
        for index, key in enumerate(store.keys()):
            entry = ItemEntry(key, streams=[])  # if its record is damaged, so that `import` lists it as lost
            try:
                entry = _describe(store[index])
                _unpack_item(store[index], target)
            except (MediaError, PackError, OSError) as error:
                failed_items.add(key, error)
            entries.write(dumps(entry))
            bar.update()
    _unpack_annotations(store, target, failed_rows)
    messages = failed_items.messages(f"of {len(store):,} items") + failed_rows.messages("rows or arrays")
    if messages:
        raise PackError("\n".join(messages))
    return len(store)


class _Failures:
    def __init__(self) -> None:
        self._count, self._listed = 0, ""

    def add(self, name: str, error: Exception) -> None:
        self._count += 1
        if self._count <= _MAX_FAILURES_LISTED:
            self._listed += f"\n  {name}: {error}"

    def messages(self, what: str) -> list[str]:
        return [f"{self._count:,} {what} could not be unpacked:{self._listed}"] if self._count else []


def _may_write_into(root: Path, overwrite: bool) -> bool:
    if not root.exists():
        return True
    return root.is_dir() and (overwrite or not any(root.iterdir()))


def _unpack_annotations(store: Store, folder: _Folder, failures: _Failures) -> None:
    snapshot = store.row_table.snapshot
    arrays = _ArrayFiles(folder, snapshot.column_files)
    outline = Outline(
        version=VERSION,
        items=len(store),
        classes=list(store.classes),
        splits={},
    )
    for name in store.splits:
        split = store.split(name)
        rows = _split_rows(store, split, arrays, failures)
        outline["splits"][name] = _write_split(folder, split, rows, snapshot.next_row_id(name))
    if any(page["label"].max() >= 0 for page in store.row_table.pages()):
        _write_list(folder, names.LABELS, _label_rows(store), store.classes)
    with folder.create(names.OUTLINE_FILE) as file:  # last, since it says that all else is there
        file.write(to_json(outline))


def _write_split(folder: _Folder, split: Split, rows: Iterable[ExactRow], next_row_id: int) -> SplitOutline:
    name = names.SPLIT_PREFIX + split.name
    fields = split.row_table.table.about["fields"]
    outline = SplitOutline(fields=fields, next_row_id=next_row_id, rows=0, list_checksum=None)
    with folder.create(names.list_file(name, names.EXACT_ROWS_SUFFIX)) as exact_file:

        def lines() -> Iterator[dict[str, Any]]:
            for row in rows:
                exact_file.write(dumps(row))
                outline["rows"] += 1
                yield _as_line(row)

        outline["list_checksum"] = _write_list(folder, name, lines(), split.classes)
    return outline


def _as_line(row: ExactRow) -> dict[str, Any]:
    line = {name: value for name, value in row.fields.items() if name not in (*SPAN_COLUMNS, "span")}
    if row.seconds:
        line["start"], line["end"] = row.seconds
    return line | {"path": safe_path(row.key)}


def _write_list(folder: _Folder, name: str, rows: Iterable[dict[str, Any]], classes: Sequence[str]) -> int:
    """Returns its checksum."""
    digest = xxhash.xxh32()
    with folder.create(names.list_file(name, names.LIST_SUFFIX)) as file:
        for row in rows:
            line = to_json(row) + b"\n"
            digest.update(line)
            file.write(line)
    if classes:
        with folder.create(names.list_file(name, names.CLASSES_SUFFIX)) as file:
            file.write(to_json(classes))
    return digest.intdigest()


def _label_rows(store: Store) -> Iterator[dict[str, Any]]:
    labels = (label for page in store.row_table.pages() for label in page["label"].tolist())
    for key, label in zip(store.keys(), labels, strict=True):
        yield {"path": safe_path(key), "label": label}


def _split_rows(store: Store, split: Split, arrays: _ArrayFiles, failures: _Failures) -> Iterator[ExactRow]:
    for number, stored in enumerate(split.row_table.table.rows()):
        try:
            video, fields = split[number], stored.fields()
        except PackError as error:
            failures.add(f"row_id {stored.row_id} of {split.name!r}", error)
            continue
        for name, value in fields.items():
            if isinstance(value, ArrayRef):
                try:
                    fields[name] = arrays.write(name, value)
                except PackError as error:
                    failures.add(f"{name!r} of row_id {stored.row_id} of {split.name!r}", error)
                    fields[name] = None
        row = ExactRow(video.key, fields, stored.row_id, frames=None, seconds=None)
        if video.duration != store[video.index].duration:
            row = row._replace(seconds=[video.start_time, video.start_time + video.duration])
            if video.num_frames:
                row = row._replace(frames=[video.first_frame, video.first_frame + video.num_frames])
        yield row


class _ArrayFiles:
    """The arrays of rows, as .npy files. One that several splits share is written once."""

    def __init__(self, folder: _Folder, files: ColumnFiles) -> None:
        self._folder, self._files = folder, files
        self._numbers, self._count = KeyNumbers(), 0

    def write(self, field: str, ref: ArrayRef) -> str:
        """Returns its path from the folder of the lists, such as "arrays/latent/7.npy"."""
        array, identity = ref.open(self._files), repr((field, ref))
        number = self._numbers.get(identity)
        suffix = names.BFLOAT16_SUFFIX if array.dtype == "bfloat16" else names.ARRAY_SUFFIX
        name = f"{names.row_arrays_folder(field)}/{self._count if number is None else number}{suffix}"
        if number is None:
            values = array.to_numpy()
            with self._folder.create(f"{names.ANNOTATIONS}/{name}") as file:
                np.save(file, values)
            self._numbers.add(identity, self._count)
            self._count += 1
        return name


def _describe(video: Video) -> ItemEntry:
    record = video.item.record
    tracks, meta = record["streams"], record["meta"]
    has_video = any(track["kind"] == "video" for track in tracks.values())
    return ItemEntry(
        video.key,
        [_describe_stream(name, reader) for name, reader in video.item.tracks().items()],
        has_sound_file=bool(record["audio"] and tracks and not has_video),
        arrays=list(record["arrays"]),
        has_meta=bool(meta),
        exact_meta=None if dumps(json.loads(to_json(meta))) == dumps(meta) else meta,
        was_cropped=any("container_crop" in track for track in tracks.values()),
        is_damaged=any(track["damage"] for track in tracks.values()),
    )


def _describe_stream(name: str, reader: TrackReader) -> StreamEntry:
    track = reader.track
    entry = StreamEntry(name, fps=track["fps"], raw="raw" in track)
    if track["kind"] == "video":
        if "raw" in track and "source_fps" in track:
            entry = entry._replace(frame_seconds=reader.seconds_of(np.arange(reader.num_frames)).tolist())
        return entry._replace(last_frame_seconds=reader.start_seconds(reader.num_frames - 1))
    if track["kind"] == "images" and track["container"] == "folder":
        return entry._replace(frame_files=track["frames"])
    return entry


def _unpack_item(video: Video, folder: _Folder) -> None:
    name = safe_path(video.key)
    # The sound goes into the first stream that is a video or, without one, into a file of its own.
    unwritten_sound: AudioTrack | None = video.item.record["audio"]
    for stream in video.streams:
        reader = video.item.track(stream)
        stream_name = names.stream_path(video.key, stream, len(video.streams))
        if reader.track["kind"] == "video":
            with folder.create(stream_name) as file:
                remux(reader.track, unwritten_sound, reader.blob, file, stream_name)
            unwritten_sound = None
        else:
            _unpack_image_files(reader, folder, stream_name)
    if unwritten_sound:
        with folder.create(name + names.SOUND_SUFFIX if video.streams else name) as file:
            remux(None, unwritten_sound, video.item.blob, file, name)
    if video.meta:
        with folder.create(name + names.META_SUFFIX) as file:
            file.write(to_json(video.meta))
    for array in video.arrays:
        with folder.create(names.array_path(video.key, array)) as file:
            np.save(file, video.read_array(array))


def _unpack_image_files(reader: TrackReader, folder: _Folder, name: str) -> None:
    """Each packet is a whole file: a still, an animation, or one frame of a folder."""
    for number, data in enumerate(reader.blob.read(extents(reader.packet_rows())), 1):
        file_name = name
        if reader.track["container"] == "folder":
            suffix = str(sniff(data)).lower().replace("jpeg", "jpg")
            file_name = f"{name}/{number:06d}.{suffix}"
        with folder.create(file_name) as file:
            file.write(data)


class _Folder:
    """Creates files below `root`, each name at most once."""

    def __init__(self, root: Path, overwrite: bool) -> None:
        self._root = root
        self._overwrite = overwrite
        self._written = KeyNumbers()

    @contextlib.contextmanager
    def create(self, name: str) -> Iterator[BinaryIO]:
        """What is there is replaced only once the new file is whole. A link is replaced, not followed."""
        path = self._root / name
        if not Path(os.path.realpath(path.parent)).is_relative_to(self._root):
            raise PackError(f"{path} lies behind a link that leads out of {self._root}")
        is_new_name = self._written.add(name)
        if not is_new_name or (not self._overwrite and os.path.lexists(path)):
            raise PackError(f"{path} is also the name of another item")
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{uuid.uuid4().hex[:8]}")
        try:
            with open(draft, "x+b") as file:
                yield file
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
