"""Stopping uploads to a real MinIO, and downloads from it, at a random moment."""

from __future__ import annotations

import functools
import itertools
import os
import random
import signal
import threading
import time
from collections import Counter
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image

from lmdbvid import LMDBVidError, PackError, Store, annotate, pack, remove, verify
from lmdbvid.commands.copy import copy
from lmdbvid.edit.transaction import is_vacant
from lmdbvid.io import bucket
from lmdbvid.io.locations import open_folder
from tools.support import minio
from tools.support.packs import content, listing, sources

from .common import Outcomes, in_a_child

_SMALLEST_PART_BYTES = 5 << 20  # that S3 takes
_CASES = ("an upload", "an upload with --overwrite", "a download")


def _large_pack(work: Path) -> Path:
    """It has a data file of more parts than are in flight at once, a split's file, and column files."""
    folder, path = sources(work / "in", 6), work / "large.lmdb"
    noise = np.random.default_rng(0).integers(0, 256, (3000, 3000, 3), np.uint8)
    Image.fromarray(noise).save(folder / "a" / "noise.bmp")
    pack(folder, path, workers=1, progress=False)
    annotate(path, listing(work / "list.csv", folder), split="clips")
    annotate(path, [{"key": Store(path)[1].key, "latent": noise[:99]}], split="clips", update=True)
    remove(path, ["a/0.jpg"])
    return path


def _state(path: str) -> Any:
    """None where there is no pack."""
    try:
        return [content(path), verify(path, progress=False).problems]
    except PackError as error:
        return None if is_vacant(open_folder(path)) else str(error)


def _copy_until(source: str, target: str, seconds: float, how: signal.Signals) -> int:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    (
        is_vacant(open_folder(source)),
        is_vacant(open_folder(target)),
    )  # making a client takes longer than the copy
    try:
        threading.Timer(seconds, os.kill, [os.getpid(), how]).start()
        copy(source, target, overwrite=True, progress=False)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    except KeyboardInterrupt:
        return 2
    return 0


def _outcome(source: str, target: str, before: Any, wanted: Any) -> str:
    between = _state(target)
    try:
        report = copy(source, target, overwrite=before is not None, progress=False)
    except LMDBVidError:
        return "different"
    if between not in (before, wanted) or _state(target) != wanted:
        return "different"
    return "carried on" if report.bytes_sent < report.bytes else "started again"


def copy_kills(work: Path, count: int, rng: random.Random) -> Outcomes:
    """After a kill, the target is as before or whole. The same command then makes it whole."""
    with (
        minio.Minio(work / "minio") as server,
        mock.patch.dict(os.environ),
        mock.patch.object(bucket, "PART_BYTES", _SMALLEST_PART_BYTES),
    ):
        minio.isolate(server.url)
        return _copy_kills(work, server, count, rng)


def _copy_kills(work: Path, server: minio.Minio, count: int, rng: random.Random) -> Outcomes:
    large, root, numbers = str(_large_pack(work)), server.new_bucket(), itertools.count()
    old = pack(sources(work / "few", 2), work / "old.lmdb", workers=1, progress=False).path
    uploaded, wanted = server.upload(large, f"{root}/large"), _state(large)

    def new_target(case: str) -> str:
        target = f"{work if case == 'a download' else root}/copy-{next(numbers)}"
        return str(server.upload(old, target)) if "--overwrite" in case else target

    outcomes: Outcomes = {case: Counter() for case in _CASES}
    for number, case in enumerate(_CASES):
        source, target = uploaded if case == "a download" else large, new_target(case)
        before, start = _state(target), time.monotonic()
        copy(source, target, overwrite=True, progress=False)
        seconds = time.monotonic() - start
        while outcomes[case].total() < len(range(number, count, len(_CASES))):
            target, how = new_target(case), rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT])
            status = in_a_child(functools.partial(_copy_until, source, target, rng.uniform(0, seconds), how))
            if status:  # or it had finished by then
                was_stopped = status == (2 if how == signal.SIGINT else -how)
                outcomes[case][_outcome(source, target, before, wanted) if was_stopped else "different"] += 1
    return outcomes
