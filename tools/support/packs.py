"""Small sources to pack, and all that a reader can get from a pack."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from PIL import Image

from lmdbvid import Store
from tools.sample_media import panning, scene, write_video


def content(path: Path | str) -> list[Any]:
    """All that a reader can get from a pack."""
    store = Store(path)
    found: list[Any] = [store.classes, list(store.keys()), list(store.skipped()), store.splits]
    found.append([store[key].index for key in store.keys()])
    for rows in (store, *map(store.split, store.splits)):
        found.append({name: column.tolist() for name, column in rows.columns().items()})
        for video in rows:
            arrays = [video.stream(name).read() for name in video.streams]
            arrays += [video.timestamps, video.read_audio(), *map(video.read_array, video.arrays)]
            digest = xxhash.xxh3_64_hexdigest(b"".join(array.tobytes() for array in arrays))
            found.append([video.key, video.label, comparable(video.meta), digest])
    return found


def comparable(meta: dict[str, Any]) -> dict[str, Any]:
    return {
        name: [value.dtype.name, value.shape, value.tobytes()] if isinstance(value, np.ndarray) else value
        for name, value in meta.items()
    }


def sources(folder: Path, count: int, seed: int = 0) -> Path:
    """Videos and images in three classes, and a file that is neither."""
    for number in range(seed, seed + count):
        path = folder / "abc"[number % 3] / str(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        if number % 4:
            write_video(path.with_suffix(".mp4"), panning(24, (48, 64), seed=number), options={"g": "8"})
        else:
            Image.fromarray(scene(48, 64, np.random.default_rng(number))).save(path.with_suffix(".jpg"))
    (folder / "a" / "notes.txt").write_text("not a video")
    return folder


def listing(path: Path, folder: Path) -> Path:
    names = sorted(file.relative_to(folder).as_posix() for file in folder.glob("*/*.mp4"))
    path.write_text("path,label,text\n" + "".join(f"{name},{name[0]},about {name}\n" for name in names))
    return path


def all_bytes(folder: Path) -> bytes:
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())
