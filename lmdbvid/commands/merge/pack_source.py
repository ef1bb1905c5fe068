"""A pack as the source of another, which may be transcoded, thinned or shrunk."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from lmdbvid.edit.splits import RestoringSource
from lmdbvid.edit.tables import StagedRow, StagedSplit
from lmdbvid.errors import DamagedPackError, InputError, PackError
from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.format.file import StoredBlob
from lmdbvid.format.schema import DATA_FILE, MANIFEST_FILE
from lmdbvid.io import paths
from lmdbvid.lists.row import Row, Span
from lmdbvid.lists.spans import NoFitError, fit, has_boxes, with_scaled_boxes
from lmdbvid.media.track import TrackReader
from lmdbvid.packs.pack import Pack
from lmdbvid.scratch import DiskList, KeyNumbers
from lmdbvid.sources.item import RepackedItem, Skipped
from lmdbvid.sources.layout import ImportRequest, Layout
from lmdbvid.sources.source import Reference

from .inputs import InputPack
from .splits import SplitJoiner


class PackSource(RestoringSource):
    """Its items are only pointed at. The packer's workers read them."""

    description = "an lmdbvid pack"

    def __init__(self, master: Pack, path: str) -> None:
        self._master = master
        self.location = self.copy_of = self._path = paths.real(path)

    def pack_options(self, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("container_crop"):
            raise InputError("A pack keeps the crops that it was made with. Leave out --container-crop.")
        return super().pack_options(given)

    def __iter__(self) -> Iterator[RepackedItem]:
        columns = (row for page in self._master.pages() for row in page[["label", "checksum"]].tolist())
        for (number, key), (label, checksum) in zip(self._master.numbered_keys(), columns, strict=True):
            yield RepackedItem(
                key,
                media={},
                label=label,
                meta={},
                arrays={},
                pack_path=self._path,
                number=number,
                record_checksum=checksum,
            )

    def references(self) -> Iterator[Reference | Skipped]:
        return (Reference.to(item, locator=item) for item in self)

    def load(self, locator: RepackedItem) -> RepackedItem:
        return locator

    def count(self) -> int:
        return len(self._master)

    def classes(self) -> list[str]:
        return self._master.manifest["classes"]

    def restored_split_names(self) -> list[str]:
        return list(self._master.manifest["splits"])

    def restore_splits(self, pack: Pack, columns: ColumnWriter) -> Iterator[StagedSplit]:
        master = InputPack(self._master, prefix=False, split=None, keep=None)
        item_numbers = KeyNumbers(pack.keys())
        joiner = SplitJoiner([master], item_numbers, columns, skip_damaged=True)
        for name in self.restored_split_names():
            split = joiner.join(name, master.classes[name])
            self._list_lost_rows(split, item_numbers)
            copied, split.rows = split.rows, DiskList()
            for row in copied:
                key = pack.key_of(row.columns.item)
                try:
                    split.rows.append(_refit(row, self._blob_of(key), pack.blob(row.columns.item)))
                except (NoFitError, DamagedPackError) as reason:
                    split.rows_without_file.append(Skipped(key, f"row_id {row.row_id}: {reason}"))
            yield split

    def _list_lost_rows(self, split: StagedSplit, item_numbers: KeyNumbers) -> None:
        table = self._master.split(split.name)
        if len(split.rows) == len(table):
            return
        for row in table.rows():
            key = self._master.key_of(int(row.columns["item"]))
            if key not in item_numbers:
                split.rows_without_file.append(Skipped(key, f"row_id {row.row_id}: its item was skipped"))

    def _blob_of(self, key: str) -> StoredBlob:
        number = self._master.find(key)
        assert number is not None  # one of its rows was just read
        return self._master.blob(number)


def _refit(row: StagedRow, old: StoredBlob, new: StoredBlob) -> StagedRow:
    """From the master's item to the copy's, as a list's row is fitted when packing."""
    height, width = int(new.row["height"]), int(new.row["width"])
    columns, fields = row.columns._replace(height=height, width=width, fps=float(new.row["fps"])), row.fields
    if new.row["num_frames"] != old.row["num_frames"]:
        reader = TrackReader(next(iter(old.record()["streams"].values())), old)
        start, end = map(reader.start_seconds, (columns.first, columns.first + columns.num_frames))
        fitted = fit(Row("", [], [], {}, Span(start, end, "seconds")), new)
        columns = columns._replace(
            first=fitted.first_frame, num_frames=fitted.num_frames, seconds=fitted.seconds
        )
    old_size = [int(old.row["height"]), int(old.row["width"])]
    if old_size != [height, width] and not columns.fps and has_boxes(fields):
        fields = with_scaled_boxes(fields, old_size, new)
    return row._replace(fields=fields, columns=columns)


def _open(request: ImportRequest) -> PackSource | None:
    has_manifest = paths.is_file(paths.join(request.path, MANIFEST_FILE))
    if not has_manifest and not paths.is_file(paths.join(request.path, DATA_FILE)):
        return None
    try:
        master = Pack(request.path)
    except PackError:
        if has_manifest:
            raise
        return None  # an LMDB of another program's, or else one whose reader says what is wrong
    if request.raw:
        raise InputError("A pack's streams stay raw, or pictures, as they are. Leave out --raw.")
    return PackSource(master, request.path)


LAYOUT = Layout("an lmdbvid pack", _open)
