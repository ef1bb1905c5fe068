"""A pack of format 1, written from docs/format.md with lmdb and msgpack, and no code of lmdbvid.

xxhash gives the checksums that the format names. The one item is a video of two PPM files.
"""

import struct

import lmdb
import msgpack
import xxhash

FRAMES = [bytes(range(start, start + 18)) for start in (0, 100)]  # RGB, 2 high and 3 wide
LOCATION = [["position", "<u8"], ["size", "<u8"], ["record", "<u4"], ["checksum", "<u4"]]
SHAPE = [["num_frames", "<u4"], ["height", "<u4"], ["width", "<u4"], ["fps", "<f8"], ["seconds", "<f4"]]
ITEM = [*LOCATION, ["label", "<i8"], *SHAPE, ["decodes", "<f4"], ["flags", "|u1"], ["codec", "|S11"]]
SPLIT = [*LOCATION, ["item", "<u8"], ["label", "<i8"], ["first", "<u4"], *SHAPE]


def checksum(data):
    return xxhash.xxh3_64_intdigest(data) & 0xFFFFFFFF


def item_blob():
    """Its packets, and its record."""
    packets, table = b"", b""
    for n, pixels in enumerate(FRAMES):
        file = b"P6 3 2 255\n" + pixels
        table += struct.pack("<qIIIIQIIqB", n, n, n, n, 0, len(packets), len(file), checksum(file), n, 1)
        packets += file
    track = {
        "kind": "images",
        "frames": 2,
        "packets": 2,
        "height": 2,
        "width": 3,
        "orientation": 1,
        "pixel_aspect": [1, 1],
        "time_base": [1, 4],
        "duration": 2,
        "fps": 4.0,
        "table": {"rows": 2, "inline": table},
        "marks": struct.pack("<q", 0),
        "origin": "copied",
        "container": "folder",
        "decodes": 1.0,
        "deep": False,
        "damage": None,
        "codec": {"name": "ppm"},
    }
    speeds = struct.pack("<2f", 0.5, 1.5)
    paged = {
        "rows": 2,
        "offset": len(packets),
        "page_rows": 2,
        "checksums": struct.pack("<I", checksum(speeds)),
    }
    record = {
        "key": "cat/walk",
        "meta": {"place": "garden"},
        "streams": {"video": track},
        "audio": None,
        "arrays": {"speed": {"dtype": "<f4", "shape": [], "data": paged}},
        "a later field": "which readers ignore",
    }
    return packets + speeds, record


def write(folder):
    payload = bytearray()

    def add_blob(record, body=b""):
        data, position = msgpack.packb(record), len(payload)
        payload.extend(body + data)
        return struct.pack("<QQII", position, len(body) + len(data), len(data), checksum(data))

    body, record = item_blob()
    item = add_blob(record, body) + struct.pack("<qIIIdffB11s", 1, 2, 2, 3, 4.0, 0.5, 1.0, 0, b"ppm")
    row = add_blob({"labels": [0], "text": "it stops"}) + struct.pack(
        "<QqIIIIdf", 0, 0, 1, 1, 2, 3, 4.0, 0.25
    )
    about = {"classes": ["stop"], "fields": ["text", "labels"], "recognised": "a table", "notes": []}
    tables = {
        "items": (ITEM, item, {}),
        "skipped": (LOCATION, add_blob(["dog/bad", "it is empty"]), {}),
        "split:end": (SPLIT, row, about | {"rows_without_file": 1, "files_without_row": 0}),
        "unmatched:end": (LOCATION, add_blob(["lost", "no file has this name"]), {}),
    }
    header = {
        "format": 1,
        "features": [],
        "id": "handwritten",
        "replaces": None,
        "chunks": 1,
        "videos": 1,
        "key_range": ["cat/walk", "cat/walk"],
        "classes": ["dog", "cat"],
        "tables": {
            name: {"number": n, "rows": 1, "page_rows": 10, "columns": columns, "about": about}
            for n, (name, (columns, _, about)) in enumerate(tables.items())
        },
        "about": {"options": {}, "lmdbvid": "none", "ffmpeg": "none"},
    }

    def put_sealed(txn, key, value):
        name, data = msgpack.packb(key), msgpack.packb(value)
        txn.put(name, data + struct.pack("<I", checksum(name + data)))

    chunk = bytes(payload).ljust(100_000, b"\0")  # so large a value gets pages of its own, and stays there
    with lmdb.open(str(folder), lock=False, lib_version=0) as env:
        with env.begin(write=True) as txn:
            txn.put(msgpack.packb([0, 0, 0]), chunk)
        offset = (folder / "data.mdb").read_bytes().index(chunk)
        with env.begin(write=True) as txn:
            put_sealed(txn, [1, 0, 0], [offset, len(chunk), checksum(chunk)])
            for n, (_, rows, _) in enumerate(tables.values()):
                put_sealed(txn, [2, n, 0], rows)
            put_sealed(txn, [3, 0, 0], ["cat/walk"])
            put_sealed(txn, [4, xxhash.xxh3_64_intdigest(b"cat/walk") >> 1, 0], [0])
            put_sealed(txn, [5, 0, 0], header)
    return folder
