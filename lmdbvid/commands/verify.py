"""Checking that a pack is as it was written."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass

import av
import numpy as np

from lmdbvid import checks
from lmdbvid.compat import cores, ordered_map
from lmdbvid.edit.erase import removed_numbers
from lmdbvid.errors import MediaError, PackError
from lmdbvid.format import manifest
from lmdbvid.format.columns import ArrayRef, check_column_file
from lmdbvid.format.file import PackFile, check_catalogue, damaged
from lmdbvid.format.schema import ITEMS_TABLE
from lmdbvid.media.decode.decoder import frame_hash
from lmdbvid.media.decode.plain import PlainDecoder, decode_frames
from lmdbvid.media.decode.plan import plan_frames
from lmdbvid.media.ingest.proof import wrong_frames, wrong_without_droppable
from lmdbvid.media.reading.pictures import iter_pictures
from lmdbvid.packs.item import StoredItem
from lmdbvid.packs.pack import Pack
from lmdbvid.packs.store import PackLike, folder_of, version_of
from lmdbvid.packs.table import StoredRow, Table
from lmdbvid.progress import Bar

_ROW_IDS_LISTED = 10


@dataclass(frozen=True)
class VerifyReport:
    """`problems` gives the reason for each bad key, each bad field of a split, and each other bad file."""

    items: int
    decoded: bool
    problems: dict[str, str]

    def __str__(self) -> str:
        what = "checksum and frame" if self.decoded else "checksum"
        end = f"{len(self.problems):,} problems" if self.problems else f"every {what} is right"
        lines = [f"{key}: {why}" for key, why in self.problems.items()]
        return "\n".join([*lines, f"{self.items:,} items: {end}."])


def verify(
    path: PackLike,
    *,
    decode: bool = False,
    workers: int | None = None,
    progress: bool = True,
) -> VerifyReport:
    """Check every checksum of a pack and its versions, from front to back. One that cannot be opened raises.

    Args:
        decode: Also decode every frame by its plan, and compare it with the hash that the packer took.
        workers: Threads; by default one per core.
    """
    checks.optional(checks.whole, workers=workers)
    pack = Pack.open(folder_of(path).for_checking(), version_of(path))
    with Bar("verifying", progress, lambda: len(pack.item_rows)) as bar:
        verifier = _Verifier(pack.latest(), workers or cores(), decode, bar)
        files = verifier.files()
        counts = {part["id"]: part["items"] for part in pack.manifest["parts"]}
        first_item = 0
        for file_id in files.lmdb:
            verifier.check_file(file_id, first_item)
            first_item += counts.get(file_id, 0)
    return VerifyReport(len(pack), decode, verifier.problems | _column_problems(pack, files))


class _Verifier:
    def __init__(self, pack: Pack, workers: int, decode: bool, bar: Bar) -> None:
        self._pack, self._workers, self._decode, self._bar = pack, workers, decode, bar
        self.problems: dict[str, str] = {}

    def files(self) -> manifest.Files:
        """Those of all versions, or if the way to those is damaged, of as many as can be read."""
        versions = []
        try:
            for version in self._pack.history():
                versions.append(version)
        except PackError as error:
            self.problems[f"the versions before {versions[-1]['number']}"] = str(error)
        return manifest.Files.of_versions(self._pack.manifest, versions)

    @contextlib.contextmanager
    def _noting(self, file: PackFile, item: int | None = None) -> Iterator[None]:
        """Turn an error into a problem of the item, or else of the file."""
        try:
            yield
        except (PackError, MediaError) as error:
            name = os.path.basename(file.path)
            if item is not None:
                name = f"item {item}"
                with contextlib.suppress(PackError):
                    name = self._pack.key_of(item)
            self.problems.setdefault(name, str(error))

    def check_file(self, file_id: str, first_item: int) -> None:
        """Chunks are read in order, which is fast. Only damage, or `decode`, needs a look at each item."""
        file = self._pack.files.lmdb(file_id)
        with self._noting(file):
            problems_before = len(self.problems)
            bad_chunks = self._find_bad_chunks(file, manifest.erased_checksums(self._pack.manifest, file_id))
            with self._noting(file):
                check_catalogue(file)
            if bad_chunks or self._decode or len(self.problems) > problems_before:
                self._check_items(file, first_item, bad_chunks)
            if bad_chunks and len(self.problems) == problems_before:
                raise damaged(file.path, f"chunk {min(bad_chunks)}, outside any item,")

    def _find_bad_chunks(self, file: PackFile, erased: dict[int, int]) -> set[int]:
        bad_chunks = set()

        def check(chunk: int) -> None:
            with contextlib.suppress(PackError):
                if file.payload.chunk_is_whole(chunk, erased.get(chunk)):
                    return
            bad_chunks.add(chunk)

        num_chunks, num_items = file.header["chunks"], len(file.table(ITEMS_TABLE))
        shown_before = self._bar.n
        for done, _ in enumerate(ordered_map(check, range(num_chunks), self._workers), 1):
            if not self._decode:  # the bar counts items, so it moves by the chunks' share of them
                self._bar.update(shown_before + done * num_items // num_chunks - self._bar.n)
        return bad_chunks

    def _check_items(self, file: PackFile, first_item: int, bad_chunks: set[int]) -> None:
        items = file.table(ITEMS_TABLE)

        def check(row: int) -> None:
            with self._noting(file, first_item + row):
                is_suspect = not bad_chunks.isdisjoint(items.blob(row).chunks)
                if not (is_suspect or self._decode) or first_item + row in self._removed:
                    return
                if is_suspect:
                    StoredItem(items.blob(row), first_item + row).check_bytes()
                if self._decode:
                    _check_frames(StoredItem(items.blob(row), first_item + row), file)

        for _ in ordered_map(check, range(len(items)), self._workers):
            if self._decode:
                self._bar.update()

    @functools.cached_property
    def _removed(self) -> set[int]:
        try:
            return set(removed_numbers(self._pack).tolist())
        except PackError:  # which is no fault of an item, and is reported with the column files
            return set()


def _check_frames(item: StoredItem, file: PackFile) -> None:
    for reader in item.tracks().values():
        every = np.arange(reader.num_frames)
        if reader.track["kind"] != "video":
            for _ in iter_pictures(reader, range(reader.num_frames)):
                pass
            continue
        rows, codec = reader.table.whole(), reader.track["codec"]
        if prefix := reader.track.get("hash_prefix"):  # its shortcuts may fail, and readers then go without
            frames = decode_frames(plan_frames(reader, every.tolist()), PlainDecoder(codec))
            wrong = np.array(
                [n for n, frame in frames if frame_hash(frame, codec, prefix) != rows["hash"][n]]
            )
        else:
            wrong = np.union1d(
                wrong_frames(rows, every, codec, item.blob, drop=False),
                wrong_without_droppable(rows, len(every), codec, item.blob),
            )
        if len(wrong):
            raise MediaError(
                f"{len(wrong):,} frames, from frame {wrong[0]} on, differ from the packer's. It had FFmpeg "
                f"{file.header['about']['ffmpeg']}, and this is {av.ffmpeg_version_info}. Pack it again."
            )


def _column_problems(pack: Pack, files: manifest.Files) -> dict[str, str]:
    """Files are read in order, which is fast. Only damage needs a look at each value."""
    problems = {}
    for entry in files.columns:
        try:
            check_column_file(entry, pack.files.open(entry.id))
        except PackError as error:
            problems[manifest.current_name(pack.manifest, entry.id)] = str(error)
    for table in [pack.items, *map(pack.table, pack.split_names)] if problems else []:
        title = "the items" if table.name is None else f"split {table.name!r}"
        try:
            problems.update(_damaged_fields(title, table))
        except PackError as error:
            problems[title] = str(error)
    return problems


def _damaged_fields(title: str, table: Table) -> Iterator[tuple[str, str]]:
    for field in [None, *table.rows.state["columns"]]:
        count, row_ids = 0, []
        for position in table.subset:
            if not _is_readable(table, position, field):
                count += 1
                if count <= _ROW_IDS_LISTED:
                    row_ids.append(str(StoredRow(table, position).row_id))
        if count:
            what = "labels" if field is None else f"field {field!r}"
            listed = ", ".join(row_ids) + (", ..." if count > len(row_ids) else "")
            yield f"{title}, {what}", f"{count:,} values cannot be read: row_id {listed}."


def _is_readable(table: Table, position: int, field: str | None) -> bool:
    """Whether what updates gave the row is. Without a `field`, that is its label."""
    rows = table.rows
    try:
        value = rows.updated_label(position) if field is None else rows.updated(field, position)
        if isinstance(value, ArrayRef):
            value.open(rows.files).read_bytes()
    except PackError:
        return False
    return True
