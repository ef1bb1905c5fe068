"""Damaging a pack's data.mdb."""

from __future__ import annotations

import contextlib
import random
import signal
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from lmdbvid import Item, LMDBVidError, Store, pack, verify
from lmdbvid.format.schema import CHUNK_BYTES, SIDE_PREFIX, STAMPS_TABLE, EntryKind
from tools.support.packs import content, listing, sources

from .common import Outcomes, in_a_child


def _regions(path: Path) -> dict[str, list[int]]:
    """The file's offsets, by what lies there. Of LMDB's own pages, only bytes in use count."""
    file, data = next(Store(path).row_table.pack.part_files()), np.fromfile(path / "data.mdb", np.uint8)
    kinds = np.where(np.convolve(data > 0, np.ones(9), "same") > 0, 2, 3)
    places = [file.catalogue.value(EntryKind.PLACE, chunk) for chunk in range(file.header["chunks"])]
    for offset, size, _ in places:
        kinds[offset : offset + size] = 3
    for name in file.header["tables"]:
        if name.startswith(SIDE_PREFIX) or name == STAMPS_TABLE:  # they have no blobs
            continue
        for blob in file.table(name).blobs():
            chunk, start = divmod(int(blob.row["position"]), CHUNK_BYTES)
            start, end = places[chunk][0] + start, places[chunk][0] + start + blob.size
            kinds[start:end], kinds[end - int(blob.row["record"]) : end] = 0, 1
    names = ["a byte of the payload", "a byte of a record", "a byte of LMDB's pages or the catalogue"]
    return {name: np.flatnonzero(kinds == kind).tolist() for kind, name in enumerate(names)}


def damage(work: Path, count: int, rng: random.Random) -> Outcomes:
    """Each damaged pack is verified, and then read whole, in a process of its own."""
    folder, good, bad = sources(work / "few", 8), work / "good.lmdb", work / "bad.lmdb"
    items = [
        Item(file.relative_to(folder).as_posix(), file, file.parent.name)
        for file in sorted(folder.glob("*/*"))
    ]
    items.append(
        Item(
            "arrays",
            items[-1].media,
            "a",
            {"text": "hello"},
            {"state": np.arange(24 * 400.0).reshape(24, -1)},
        )
    )
    Image.new("RGB", (2, 2)).save(dot := work / "dot.png")
    items += [Item(f"dots/{n}", dot, "b") for n in range(250)]  # enough for the tree to have branches
    pack(items, good, annotations=listing(work / "few.csv", folder), progress=False)
    wanted, data, regions = content(good), (good / "data.mdb").read_bytes(), _regions(good)
    bad.mkdir()

    def read() -> int:
        warnings.simplefilter("ignore")
        noticed = True
        with contextlib.suppress(LMDBVidError):
            noticed = bool(verify(bad, progress=False, workers=1).problems)
        try:
            return 0 if content(bad) == wanted else 2
        except LMDBVidError as error:
            return 3 if not noticed else 1 if "bad.lmdb" in str(error) else 4

    names = {0: "right", 1: "clean error", 2: "wrong", 3: "unnoticed", -signal.SIGALRM: "hang"}
    cases = [*regions, "the tail cut"]
    outcomes: Outcomes = {name: Counter() for name in cases}
    for number in range(count):
        changed, case = bytearray(data), cases[number % len(cases)]
        if case in regions:
            changed[rng.choice(regions[case])] ^= rng.choice([0xFF, 1 << rng.randrange(8)])
        else:
            del changed[rng.choice([rng.randrange(len(data)), rng.randrange(len(data) // 4096) * 4096]) :]
        (bad / "data.mdb").write_bytes(changed)
        status = in_a_child(read)
        outcomes[case][names.get(status, "signal" if status < 0 else "crash")] += 1
    return outcomes
