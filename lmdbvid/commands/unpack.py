"""Giving the files back."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash

from lmdbvid.errors import MediaError, PackError
from lmdbvid.format.columns import ArrayRef, ColumnFiles
from lmdbvid.format.schema import dumps
from lmdbvid.format.spool import Spool
from lmdbvid.io.causes import is_full_disk
from lmdbvid.io.urls import require_local
from lmdbvid.lists.columns import SPAN_COLUMNS
from lmdbvid.media import expand
from lmdbvid.media.audio.track import AudioTrack
from lmdbvid.media.decode.images import sniff
from lmdbvid.media.ingest.container_crop import margins_in
from lmdbvid.media.remux import remux
from lmdbvid.media.track import Track, TrackReader, chroma_location_of, extents, stored_shape, was_shrunk
from lmdbvid.notes import Notes
from lmdbvid.packs.pack import Pack
from lmdbvid.packs.store import PackLike, open_pack
from lmdbvid.packs.table import LABELS, Media, StoredRow, Table
from lmdbvid.packs.video import Excerpt, Video
from lmdbvid.progress import Bar
from lmdbvid.scratch import DiskDict, DiskSet
from lmdbvid.sources.unpacked import names
from lmdbvid.sources.unpacked.index import (
    VERSION,
    ExactRow,
    ItemEntry,
    Outline,
    SplitOutline,
    StreamEntry,
    to_json,
)
from lmdbvid.sources.unpacked.names import safe_path

_FAILED_ROWS = "{count} rows or arrays could not be unpacked, such as {examples}"


def unpack(
    path: PackLike,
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
    pack, root = open_pack(path), Path(os.path.realpath(folder))
    if not _may_write_into(root, overwrite):
        raise PackError(f"{root} exists and is not an empty folder. Choose another, or pass --overwrite.")
    try:
        _unpack(pack, _Folder(root, overwrite), progress=progress)
    except OSError as error:
        raise PackError(
            f"{root} cannot be written: {error.strerror}. Make room or choose another folder, and run this "
            "again with --overwrite."
        ) from error
    return len(pack)


def _unpack(pack: Pack, target: _Folder, *, progress: bool) -> None:
    failures = Notes()
    arrays = _ArrayFiles(target, pack.column_files, failures)
    with Bar("unpacking", progress, lambda: len(pack)) as bar, target.create(names.ITEMS_FILE) as entries:
        for number, key in pack.numbered_keys():
            try:
                entry = _unpack_item(Video(StoredRow(pack.items, number)), target, arrays)
            except (MediaError, PackError, OSError) as error:
                if is_full_disk(error):  # which would cost every later item too
                    raise
                entry = ItemEntry(key, streams=[], is_lost=True)
                failed = f"{{count}} of {len(pack):,} items could not be unpacked, such as {{examples}}"
                failures.add(failed, f"{key} ({error})")
            entries.write(dumps(entry))
            bar.update()
    _unpack_annotations(pack, target, arrays, failures)
    if messages := list(failures):
        raise PackError("\n".join(messages))


def _may_write_into(root: Path, overwrite: bool) -> bool:
    if not root.exists():
        return True
    return root.is_dir() and (overwrite or not any(root.iterdir()))


def _unpack_annotations(pack: Pack, folder: _Folder, arrays: _ArrayFiles, failures: Notes) -> None:
    next_row_id = pack.latest().version["next_row_id"]
    outline = Outline(
        version=VERSION, items=len(pack), next_row_id=next_row_id, classes=pack.classes, splits={}
    )
    for name in pack.split_names:
        table = pack.table(name)
        outline["splits"][name] = _write_split(folder, table, _split_rows(table, arrays, failures))
    if any(page["label"].max() >= 0 for page in pack.items.pages()):
        _write_list(folder, names.LABELS, _label_rows(pack), pack.classes)
    with folder.create(names.OUTLINE_FILE) as file:  # last, since it says that all else is there
        file.write(to_json(outline))


def _write_split(folder: _Folder, table: Table, rows: Iterable[ExactRow]) -> SplitOutline:
    assert table.name and table.split
    name = names.SPLIT_PREFIX + table.name
    outline = SplitOutline(
        fields=table.fields,
        rows=0,
        list_checksum=None,
        table=table.key,
        is_selection=table.split["is_selection"],
        media_columns=table.media_columns,
        family=table.rows.state.get("family"),
    )
    with folder.create(names.list_file(name, names.EXACT_ROWS_SUFFIX)) as exact_file:

        def lines() -> Iterator[dict[str, Any]]:
            for row in rows:
                exact_file.write(dumps(row))
                outline["rows"] += 1
                yield _as_line(row)

        outline["list_checksum"] = _write_list(folder, name, lines(), table.classes)
    return outline


def _as_line(row: ExactRow) -> dict[str, Any]:
    line = {name: value for name, value in row.fields.items() if name not in (*SPAN_COLUMNS, "span")}
    if row.seconds:
        line["start"], line["end"] = row.seconds
    if row.media is None:
        return line | {"path": safe_path(row.key)}
    for column, keys in row.media.items():
        line[column] = list(map(safe_path, keys)) if isinstance(keys, list) else safe_path(keys)
    return line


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


def _label_rows(pack: Pack) -> Iterator[dict[str, Any]]:
    labels = (label for page in pack.items.pages() for label in page["label"].tolist())
    for key, label in zip(pack.keys(), labels, strict=True):
        yield {"path": safe_path(key), "label": label}


def _split_rows(table: Table, arrays: _ArrayFiles, failures: Notes) -> Iterator[ExactRow]:
    has_several_media = list(table.media_columns.values()) != [False]
    for stored in table:
        try:
            video, media = Video(stored), stored.media()
            if stored.is_item:
                fields = {LABELS: [video.label] if video.label >= 0 else []}
            else:
                fields = stored.own_fields()
        except PackError as error:
            failures.add(_FAILED_ROWS, f"row_id {stored.row_id} of {table.name!r} ({error})")
            continue
        paths = arrays.write_all(fields, stored)
        plain = {name: None if isinstance(value, ArrayRef) else value for name, value in fields.items()}
        row = ExactRow(
            video.key, plain | paths, stored.row_id, None, None, arrays=list(paths), label=video.label
        )
        if has_several_media or not video.key:
            row = row._replace(media=_keys_of(media, table.pack))
        if video.key and video.duration != Video(stored, Excerpt()).duration:
            row = row._replace(seconds=[video.start_time, video.start_time + video.duration])
            if video.num_frames:
                row = row._replace(frames=[video.first_frame, video.first_frame + video.num_frames])
        yield row


def _keys_of(media: Media, pack: Pack) -> dict[str, str | list[str]]:
    return {
        column: list(map(pack.key_of, numbers)) if isinstance(numbers, list) else pack.key_of(numbers)
        for column, numbers in media.items()
        if numbers is not None
    }


class _ArrayFiles:
    """The arrays of rows, as .npy files. One that several splits share is written once."""

    def __init__(self, folder: _Folder, files: ColumnFiles, failures: Notes) -> None:
        self._folder, self._files, self._failures = folder, files, failures
        self._paths: DiskDict[str] = DiskDict()
        self._count = 0

    def write_all(self, fields: dict[str, Any], row: StoredRow) -> dict[str, str]:
        """The path of each array from the folder of the lists, such as "arrays/latent/7.npy"."""
        paths = {}
        for field, value in fields.items():
            try:
                if isinstance(value, ArrayRef):
                    paths[field] = self._paths.get(repr((field, value))) or self._write(field, value)
            except PackError as error:
                where = f"{field!r} of row_id {row.row_id} of {row.table.name or 'items'!r}"
                self._failures.add(_FAILED_ROWS, f"{where} ({error})")
        return paths

    def _write(self, field: str, ref: ArrayRef) -> str:
        array = ref.open(self._files)
        suffix = names.BFLOAT16_SUFFIX if array.dtype == "bfloat16" else names.ARRAY_SUFFIX
        path, values = f"{names.row_arrays_folder(field)}/{self._count}{suffix}", array.to_numpy()
        with self._folder.create(f"{names.ANNOTATIONS}/{path}") as file:
            np.save(file, values)
        self._paths[repr((field, ref))], self._count = path, self._count + 1
        return path


def _describe(video: Video, meta: dict[str, Any], arrays: dict[str, str]) -> ItemEntry:
    record = video.item.record
    tracks = record["streams"]
    has_video = any(_form_of(track) == "video" for track in tracks.values())
    return ItemEntry(
        video.key,
        [_describe_stream(name, reader) for name, reader in video.item.tracks().items()],
        has_sound_file=bool(record["audio"] and tracks and not has_video),
        arrays=list(record["arrays"]),
        has_meta=bool(meta),
        exact_meta=None if dumps(json.loads(to_json(meta))) == dumps(meta) else meta,
        was_cropped=any("container_crop" in track for track in tracks.values()),
        is_damaged=any(track["damage"] for track in tracks.values()),
        row_id=video.row.row_id,
        field_arrays=arrays,
        ragged=[name for name, entry in record["arrays"].items() if "starts" in entry],
    )


def _describe_stream(name: str, reader: TrackReader) -> StreamEntry:
    track = reader.track
    entry = StreamEntry(name, fps=track["fps"], raw="raw" in track)
    if was_shrunk(track):
        entry = entry._replace(shrunk_to=list(reader.shape), source_size=track.get("source_size"))
    form = _form_of(track)
    if form == "video":
        entry = entry._replace(chroma_location=chroma_location_of(track))
        if "container_crop" in track:
            entry = entry._replace(crop=[*margins_in(track), *stored_shape(track)])
        if "source_fps" in track and ("raw" in track or track["origin"] == "copied"):
            entry = entry._replace(frame_seconds=reader.seconds_of(np.arange(reader.num_frames)).tolist())
        return entry._replace(last_frame_seconds=reader.start_seconds(reader.num_frames - 1))
    if form == "npy":
        return entry._replace(is_array=True)
    return entry._replace(frame_files=track["frames"]) if _is_folder(track) else entry


def _form_of(track: Track) -> str:
    return expand.form_of(track) if track["kind"] == "tiles" else track["kind"]


def _is_folder(track: Track) -> bool:
    return track["container"] == "folder" or (track["kind"] == "tiles" and track["fps"] > 0)


def _unpack_item(video: Video, folder: _Folder, arrays: _ArrayFiles) -> ItemEntry:
    fields = video.row.own_fields()
    meta = {name: value for name, value in fields.items() if not isinstance(value, ArrayRef)}
    name = safe_path(video.key)
    # The sound goes into the first stream that is a video or, without one, into a file of its own.
    unwritten_sound: AudioTrack | None = video.item.record["audio"]
    for stream in video.streams:
        reader = video.item.track(stream)
        stream_name = names.stream_path(video.key, stream, len(video.streams))
        form = _form_of(reader.track)
        if form == "video":
            with folder.create(stream_name) as file:
                _write_video(reader, unwritten_sound, file, stream_name)
            unwritten_sound = None
        elif form == "npy":
            with folder.create(stream_name) as file:
                expand.write_npy(reader, file)
        else:
            _unpack_image_files(reader, folder, stream_name)
    if unwritten_sound:
        with folder.create(name + names.SOUND_SUFFIX if video.streams else name) as file:
            remux(None, unwritten_sound, video.item.blob, file, name)
    if meta:
        with folder.create(name + names.META_SUFFIX) as file:
            file.write(to_json(meta))
    for array in video.arrays:
        rows, starts = video.item.array(array).whole(), video.item.array_starts(array)
        with folder.create(names.array_path(video.key, array, is_ragged=bool(starts))) as file:
            if starts:
                np.savez(file, rows=rows, starts=starts.whole())
            else:
                np.save(file, rows)
    return _describe(video, meta, arrays.write_all(fields, video.row))


def _write_video(reader: TrackReader, sound: AudioTrack | None, file: BinaryIO, name: str) -> None:
    if reader.track["kind"] == "video":
        remux(reader.track, sound, reader.blob, file, name)
        return
    with tempfile.TemporaryFile(dir=os.path.dirname(file.name)) as scratch:
        expand.write_video(reader, sound, file, name, Spool(scratch))


def _unpack_image_files(reader: TrackReader, folder: _Folder, name: str) -> None:
    """Each is a whole file: a still, an animation, or one frame of a folder."""
    is_tiles = reader.track["kind"] == "tiles"
    files = expand.png_files(reader) if is_tiles else reader.blob.read(extents(reader.packet_rows()))
    for number, data in enumerate(files, 1):
        file_name = name
        if _is_folder(reader.track):
            suffix = str(sniff(data)).lower().replace("jpeg", "jpg")
            file_name = f"{name}/{number:06d}.{suffix}"
        with folder.create(file_name) as file:
            file.write(data)


class _Folder:
    """Creates files below `root`, each name at most once."""

    def __init__(self, root: Path, overwrite: bool) -> None:
        self._root = root
        self._overwrite = overwrite
        self._written = DiskSet()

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
