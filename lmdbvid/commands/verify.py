"""Checking that a pack is as it was written."""

from __future__ import annotations

import contextlib
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import av
import numpy as np

from lmdbvid import checks
from lmdbvid.compat import cores
from lmdbvid.errors import MediaError, PackError
from lmdbvid.format.columns import ArrayRef, column_file_name
from lmdbvid.format.file import Catalogue, PackFile, damaged
from lmdbvid.format.manifest import all_parts, column_files
from lmdbvid.format.schema import EntryKind, name_hash
from lmdbvid.io.folder import Folder
from lmdbvid.io.locations import open_folder
from lmdbvid.media.decode import images
from lmdbvid.media.decode.pictures import decode_pictures
from lmdbvid.media.decode.plan import plan_clips
from lmdbvid.media.ingest.proof import wrong_frames, wrong_without_droppable
from lmdbvid.media.raw import images as raw_images
from lmdbvid.packs.item import StoredItem
from lmdbvid.packs.pack import Pack
from lmdbvid.packs.store import Store, snapshot_now
from lmdbvid.packs.table import SplitTable, StoredRow
from lmdbvid.progress import Bar

_CHUNKS_AT_ONCE = 4


@dataclass(frozen=True)
class VerifyReport:
    """`problems` gives the reason for each bad key, each bad field of a split, and each other bad file."""

    items: int
    decoded: bool
    problems: dict[str, str]

    def __str__(self) -> str:
        what = "checksum and frame" if self.decoded else "checksum"
        end = f"{len(self.problems):,} problems" if self.problems else f"every {what} is right"
        return "\n".join(
            [*(f"{key}: {why}" for key, why in self.problems.items()), f"{self.items:,} items: {end}."]
        )


def verify(
    path: str | os.PathLike[str] | Store,
    *,
    decode: bool = False,
    workers: int | None = None,
    progress: bool = True,
) -> VerifyReport:
    """Check every checksum of a pack, reading it from front to back. One that cannot be opened raises.

    Args:
        decode: Also decode every frame by its plan, and compare it with the hash that the packer took.
        workers: Threads; by default one per core.
    """
    checks.optional(checks.whole, workers=workers)
    folder = snapshot_now(path).folder if isinstance(path, Store) else open_folder(path)
    snapshot = Pack(folder.for_checking())
    parts = all_parts(snapshot.manifest)
    with Bar("verifying", progress, lambda: snapshot.items.num_stored) as bar:
        verifier, first_item = _Verifier(snapshot, workers or cores(), decode, bar), 0
        for part in {part["file"]: part for part in parts}.values():  # a file may hold items and splits
            verifier.check_file(snapshot.file(part), first_item)
            first_item += part["items"]
    return VerifyReport(len(snapshot), decode, verifier.problems | column_problems(snapshot))


class _Verifier:
    def __init__(self, snapshot: Pack, workers: int, decode: bool, bar: Bar) -> None:
        self._snapshot, self._workers, self._decode, self._bar = snapshot, workers, decode, bar
        self.problems: dict[str, str] = {}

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
                    name = self._snapshot.key_of(item)
            self.problems.setdefault(name, str(error))

    def check_file(self, file: PackFile, first_item: int) -> None:
        """Chunks are read in order, which is fast. Only damage, or `decode`, needs a look at each item."""
        with self._noting(file):
            problems_before = len(self.problems)
            bad_chunks = self._find_bad_chunks(file)
            with self._noting(file):
                _check_catalogue(file)
            if bad_chunks or self._decode or len(self.problems) > problems_before:
                self._check_items(file, first_item, bad_chunks)
            if bad_chunks and len(self.problems) == problems_before:
                raise damaged(file.path, f"chunk {min(bad_chunks)}, outside any item,")

    def _find_bad_chunks(self, file: PackFile) -> set[int]:
        bad_chunks = set()

        def check(chunk: int) -> None:
            with contextlib.suppress(PackError):
                if file.payload.chunk_is_whole(chunk):
                    return
            bad_chunks.add(chunk)

        num_chunks, num_items, shown_before = file.header["chunks"], len(file.table("items")), self._bar.n
        for done in _each(check, range(num_chunks), self._workers):
            if not self._decode:  # the bar counts items, so it moves by the chunks' share of them
                self._bar.update(shown_before + done * num_items // num_chunks - self._bar.n)
        return bad_chunks

    def _check_items(self, file: PackFile, first_item: int, bad_chunks: set[int]) -> None:
        items = file.table("items")

        def check(row: int) -> None:
            with self._noting(file, first_item + row):
                is_suspect = not bad_chunks.isdisjoint(items.blob(row).chunks)
                if not (is_suspect or self._decode) or self._was_removed(first_item + row):
                    return
                if is_suspect:
                    StoredItem(self._snapshot, first_item + row).check_bytes()
                if self._decode:
                    _check_frames(StoredItem(self._snapshot, first_item + row), file)

        for _ in _each(check, range(len(items)), self._workers):
            if self._decode:
                self._bar.update()

    def _was_removed(self, item: int) -> bool:
        try:
            return self._snapshot.items.row(item) is None
        except PackError:  # which is no fault of this item, and is reported with the column files
            return False


def check_data_file(file_id: str, folder: Folder, name: str) -> None:
    """Read a whole .mdb file, and raise at the first thing that is not as it was written."""
    file = PackFile(Catalogue(folder, name, file_id))

    def check(chunk: int) -> None:
        if not file.payload.chunk_is_whole(chunk):
            raise damaged(file.path, f"chunk {chunk}")

    _check_catalogue(file)
    for _ in _each(check, range(file.header["chunks"]), _CHUNKS_AT_ONCE):
        pass


def _each(check: Callable[[int], None], numbers: Iterable[int], workers: int) -> Iterator[int]:
    """Run checks in parallel, a bounded number ahead, and yield how many have been started."""
    with ThreadPoolExecutor(workers) as threads:
        running: deque[Future[None]] = deque()
        for count, number in enumerate(numbers, 1):
            running.append(threads.submit(check, number))
            if len(running) > 4 * workers:
                running.popleft().result()
            yield count
        for future in running:
            future.result()


def _check_catalogue(file: PackFile) -> None:
    for name in file.header["tables"]:
        for _ in file.table(name).pages():  # reading a page checks it
            pass
    for number, key in enumerate(file.catalogue.keys()):
        if number not in file.catalogue.value(EntryKind.NAME, name_hash(key)):
            raise damaged(file.path, f"the index entry of {key!r}")


def _check_frames(item: StoredItem, file: PackFile) -> None:
    for reader in item.tracks().values():
        every = np.arange(reader.num_frames)
        if reader.track["kind"] != "video":
            decode_image = raw_images.decode if "raw" in reader.track else images.decode
            for _ in decode_pictures(plan_clips(reader, [every.tolist()]), decode_image=decode_image):
                pass
            continue
        rows, codec = reader.table.whole(), reader.track["codec"]
        wrong = np.union1d(
            wrong_frames(rows, every, codec, item.blob, drop=False),
            wrong_without_droppable(rows, len(every), codec, item.blob),
        )
        if len(wrong):
            raise MediaError(
                f"{len(wrong):,} frames, from frame {wrong[0]} on, differ from the packer's. It had FFmpeg "
                f"{file.header['about']['ffmpeg']}, and this is {av.ffmpeg_version_info}. Pack it again."
            )


_ROW_IDS_LISTED = 10


def column_problems(snapshot: Pack) -> dict[str, str]:
    """Files are read in order, which is fast. Only damage needs a look at each value."""
    problems = {}
    for entry in column_files(snapshot.manifest):
        try:
            snapshot.column_files.check(entry)
        except PackError as error:
            problems[column_file_name(entry.id)] = str(error)
    has_damage = bool(problems)
    for name in snapshot.manifest.get("revisions", {}):
        try:
            split = snapshot.split(name)
            if has_damage:
                problems.update(_damaged_fields(name, split))
        except PackError as error:
            problems[f"split {name!r}"] = str(error)
    return problems


def _damaged_fields(name: str, split: SplitTable) -> Iterator[tuple[str, str]]:
    for field in [None, *split.revision["columns"]]:
        count, row_ids = 0, []
        for row in split.rows():
            if not _is_readable(row, field):
                count += 1
                if count <= _ROW_IDS_LISTED:
                    row_ids.append(str(row.row_id))
        if count:
            what = "labels" if field is None else f"field {field!r}"
            listed = ", ".join(row_ids) + (", ..." if count > len(row_ids) else "")
            yield f"split {name!r}, {what}", f"{count:,} values cannot be read: row_id {listed}."


def _is_readable(row: StoredRow, field: str | None) -> bool:
    """Whether what updates gave the row is. Without a `field`, that is its label."""
    split = row.split
    try:
        value = split.updated_label(row.position) if field is None else split.updated(field, row.position)
        if isinstance(value, ArrayRef):
            value.open(split.files).read_bytes()
    except PackError:
        return False
    return True
