"""Stopping the commands that curate a pack, and damaging the column files that they write."""

from __future__ import annotations

import contextlib
import functools
import importlib
import itertools
import os
import random
import shutil
import signal
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from lmdbvid import Item, LMDBVidError, Store, annotate, pack, remove, select, verify
from lmdbvid.commands.curate import drop_split
from lmdbvid.format.columns import COLUMN_FILES
from lmdbvid.format.schema import MANIFEST_FILE
from tools.support.packs import comparable

from .common import Outcomes, in_a_child

Command = Callable[[Path], object]

_NUM_ITEMS, _NUM_ROWS = 12, 260  # rows enough for a column to have two levels of pages
# The built-in functions that change files. These commands take milliseconds, so a timer would miss most.
_WRITING_CALLS = {"open", "write", "flush", "fsync", "replace", "rename", "mkdir", "unlink", "rmdir", "flock"}


def _new_values(rows: range, seed: int) -> Iterator[dict[str, Any]]:
    rng = np.random.default_rng(seed)
    for row in rows:
        latent = rng.random((4, rng.integers(1, 200))).astype(np.float16)
        yield {
            "row_id": _NUM_ITEMS + row,
            "score": rng.random(),
            "text": f"take {seed} of {row}",
            "latent": latent,
        }


def _curated_pack(work: Path) -> Path:
    """It has every kind of column file, and values that later ones have replaced."""
    path = work / "curated.lmdb"
    for number in range(_NUM_ITEMS):
        Image.new("L", (4, 4), number).save(work / f"{number}.png")
    pack((Item(f"{n}.png", work / f"{n}.png") for n in range(_NUM_ITEMS)), path, workers=1, progress=False)
    rows = ({"path": f"{n % _NUM_ITEMS}.png", "label": "ab"[n % 2], "score": -1.0} for n in range(_NUM_ROWS))
    annotate(path, rows, split="clips")
    annotate(path, _new_values(range(1, _NUM_ROWS, 16), seed=0), split="clips", update=True)
    importlib.import_module("lmdbvid.packs.database")  # once, and not in each child
    # DuckDB's threads would not survive the forks to come.
    assert (
        in_a_child(_runner(lambda path: select(path, "good", source="clips", where="score > 0"), path)) == 0
    )
    annotate(path, _new_values(range(1, _NUM_ROWS, 64), seed=1), split="clips", update=True)
    annotate(path, [{"row_id": _NUM_ITEMS + 257, "label": "c"}], split="clips", update=True)
    remove(path, ["0.png"])
    return path


def _rows(path: Path) -> list[Any]:
    """No media, since these commands and files have no part in it."""
    store = Store(path)
    found: list[Any] = [list(store.keys()), store.splits]
    for split in map(store.split, store.splits):
        found += [split.classes, *([row.key, row.label, comparable(row.meta)] for row in split)]
    return found


def _numbers(path: Path) -> list[Any]:
    store = Store(path)
    columns = [store.split(name).columns("row_id") for name in store.splits]
    columns.append(store.split("clips").columns("score") if "clips" in store.splits else {})
    return [{name: column.tolist() for name, column in some.items()} for some in columns]


def _tables(path: Path) -> list[Any]:
    store = Store(path)
    return [store.split(name).table().to_pylist() for name in store.splits]


def _state(path: Path) -> Any:
    try:
        return [_rows(path), _numbers(path), verify(path, progress=False, workers=1).problems]
    except LMDBVidError as error:
        return str(error)


def _runner(
    command: Command, path: Path, before_write: Callable[[], None] = lambda: None
) -> Callable[[], int]:
    """For `in_a_child`. The status is 0 if the command finishes, 1 if it is refused, and 2 after Ctrl-C."""

    def watch(_: object, event: str, function: Any) -> None:
        if event == "c_call" and function.__name__ in _WRITING_CALLS:
            before_write()

    def run() -> int:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.setprofile(watch)
        try:
            command(path)
        except LMDBVidError:
            return 1
        except KeyboardInterrupt:
            return 2
        finally:
            sys.setprofile(None)
        return 0

    return run


def _count_writes(command: Command, path: Path) -> int:
    reader, writer = os.pipe()
    assert in_a_child(_runner(command, path, lambda: os.write(writer, b"."))) == 0
    os.close(writer)
    with open(reader, "rb") as dots:
        return len(dots.read())


def _was_stopped(command: Command, path: Path, at_write: int, how: signal.Signals) -> bool:
    writes = itertools.count()

    def stop() -> None:
        if next(writes) == at_write:
            signal.raise_signal(how)

    return in_a_child(_runner(command, path, stop)) == (2 if how == signal.SIGINT else -how)


_COMMANDS: dict[str, Command] = {
    "annotate --update, with arrays": lambda path: annotate(
        path, _new_values(range(5, _NUM_ROWS, 63), seed=2), split="clips", update=True
    ),
    "select from a split": lambda path: select(path, "good", source="clips", where="score > 0.5"),
    "select from the items": lambda path: select(path, "few", where="key_fraction < 0.5"),
    "remove": lambda path: remove(path, ["1.png", "7.png"]),
    "remove --erase": lambda path: remove(path, ["1.png", "7.png"], erase=True),
    "drop-split": lambda path: drop_split(path, "clips"),
}


def curation_kills(work: Path, count: int, rng: random.Random) -> Outcomes:
    """After a kill, the pack is as before or as after. The same command then leaves it as after."""
    old, path = _curated_pack(work), work / "out.lmdb"
    before = _state(old)
    outcomes: Outcomes = {name: Counter() for name in _COMMANDS}
    for number, (name, command) in enumerate(_COMMANDS.items()):
        num_writes = _count_writes(command, _fresh_copy(old, path))
        after = _state(path)
        assert after != before
        # Each moment has its turn before any has another.
        moments = itertools.cycle(rng.sample(range(num_writes), num_writes))
        for _ in range(number, count, len(_COMMANDS)):
            how = rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT])
            was_stopped = _was_stopped(command, _fresh_copy(old, path), next(moments), how)
            between = _state(path)
            status = in_a_child(_runner(command, path))
            is_gone = name == "drop-split" and between == after  # so there is none to drop
            if was_stopped and between in (before, after) and status == is_gone and _state(path) == after:
                outcomes[name]["as before" if between == before else "as after"] += 1
            else:
                outcomes[name]["different"] += 1
    return outcomes


def _fresh_copy(source: Path, target: Path) -> Path:
    shutil.rmtree(target, ignore_errors=True)
    return shutil.copytree(source, target)


def _flip(file: Path, rng: random.Random) -> None:
    data = bytearray(file.read_bytes())
    data[rng.randrange(len(data))] ^= rng.choice([0xFF, 1 << rng.randrange(8)])
    file.write_bytes(data)


_DAMAGE: dict[str, tuple[str, Callable[[Path, random.Random], None]]] = {  # to which files, and how
    "a byte of a column file": (COLUMN_FILES, _flip),
    "its tail cut": (COLUMN_FILES, lambda file, rng: os.truncate(file, rng.randrange(file.stat().st_size))),
    "the file missing": (COLUMN_FILES, lambda file, _: file.unlink()),
    "a byte of the manifest": (MANIFEST_FILE, _flip),
}
_VERDICTS = ["right", "clean error", "crash", "unnoticed", "wrong"]  # by exit status; the worst is last


def _judge(path: Path, wanted: dict[Callable[[Path], Any], Any]) -> int:
    """Each way of reading has its turn, so that an error in one hides no wrong data in another."""
    verdicts = []
    with contextlib.suppress(LMDBVidError):
        if not verify(path, progress=False, workers=1).problems:
            verdicts.append("unnoticed")
    for read, right in wanted.items():
        try:
            verdicts.append("right" if read(path) == right else "wrong")
        except LMDBVidError as error:
            verdicts.append("clean error" if path.name in str(error) else "crash")
    return max(map(_VERDICTS.index, verdicts))


def column_damage(work: Path, count: int, rng: random.Random) -> Outcomes:
    """`verify` must find all of it, even in bytes that no row refers to any more."""
    good, bad = _curated_pack(work), work / "bad.lmdb"
    wanted = {read: read(good) for read in (_rows, _numbers, _tables)}
    in_order_of_writing = sorted(good.iterdir(), key=lambda file: file.stat().st_mtime_ns)  # names are random
    names = dict(enumerate(_VERDICTS)) | {-signal.SIGALRM: "hang"}
    outcomes: Outcomes = {case: Counter() for case in _DAMAGE}
    for case in itertools.islice(itertools.cycle(_DAMAGE), count):
        pattern, harm = _DAMAGE[case]
        name = rng.choice([file.name for file in in_order_of_writing if file.match(pattern)])
        harm(_fresh_copy(good, bad) / name, rng)
        status = in_a_child(functools.partial(_judge, bad, wanted))
        outcomes[case][names.get(status, "signal" if status < 0 else "crash")] += 1
    return outcomes
