"""Large packs in seconds."""

import io
from pathlib import Path
from typing import Any
from unittest import mock

from PIL import Image

from lmdbvid import Item, MediaError, finish, pack
from lmdbvid.edit.parts import Plan
from lmdbvid.edit.workers.job import pack_item
from lmdbvid.format.schema import DATA_FILE, name_hash
from lmdbvid.format.spool import Spool
from lmdbvid.format.writer import Writer


def multiplied(few, path, count):
    """Item n is a copy of `few[n % len(few)]` with its own bytes and key, laid out as `pack` would."""
    items, keys = [video.item for video in few], [f"{number:09d}" for number in range(count)]
    originals = len(items)
    rows = [dict(zip(item.blob.row.dtype.names, item.blob.row.item(), strict=True)) for item in items]
    packets = [item.blob.fetch(0, row["size"] - row["record"]) for item, row in zip(items, rows, strict=True)]
    path.mkdir(parents=True)
    writer, locations = Writer.create(str(path / DATA_FILE)), []
    for number, key in enumerate(keys):
        position = writer.append([packets[number % originals]])
        record = writer.append_record({**items[number % originals].record, "key": key})
        locations.append(record._replace(position=position, size=record.position - position + record.size))
    table = (rows[number % originals] | location._asdict() for number, location in enumerate(locations))
    writer.add_table("items", items[0].blob.row.dtype, table)
    writer.add_notes("skipped", [])
    writer.add_keys(keys, sorted((name_hash(key), number) for number, key in enumerate(keys)))
    about = {
        name: value for name, value in items[0].blob.table.file.header["about"].items() if name != "manifest"
    }
    writer.seal(classes=list(few.classes), about=about)
    return path


def in_this_process(items: Any, results: Any, *, setup: Any, **_: Any) -> None:
    """In place of `pack_in_workers`."""
    for item in items:
        try:
            packed = pack_item(item, setup.settings, spool := Spool(io.BytesIO()), setup.erased_media)
        except MediaError as error:
            results.fail(item.key, str(error))
        else:
            results.add(item.key, packed, [spool.fetch(0, spool.size)])


def sharded_pack(path: str | Path, *, shards: int, each: int) -> Path:
    """Tiny images whose pixels are their number. To be quick, its parts share a process and a listing."""
    files = []
    for value in range(256):
        Image.new("L", (8, 8), value).save(file := io.BytesIO(), "BMP")
        files.append(file.getvalue())
    items = [Item(f"{n:09d}", files[n % 256], f"class{n % 400}") for n in range(shards * each)]
    plans: list[Plan] = []

    def shared_plan(*arguments: Any, **options: Any) -> Plan:
        if not plans:
            plans.append(Plan(*arguments, **options))
        return plans[0]

    with (
        mock.patch("lmdbvid.edit.build.pack_in_workers", in_this_process),
        mock.patch("lmdbvid.edit.parts.Plan", shared_plan),
    ):
        for number in range(shards):
            pack(items, path, part=f"{number}/{shards}")
    return finish(path).path
