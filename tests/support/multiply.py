"""A large pack in seconds: the items of a small one, stored over and over."""

from lmdbvid.storage.format import DATA_FILE, name_hash
from lmdbvid.storage.writing.writer import Writer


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
    writer.seal(classes=list(few.classes), about=items[0].blob.table.file.header["about"])
    return path
