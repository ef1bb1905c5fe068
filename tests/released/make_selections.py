"""How selections/ was made, at d9cc47f: python make_selections.py FOLDER

Two selections hold different values for one row. rows.json is what that release read.
"""

import io
import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from lmdbvid import Item, Store, annotate, pack, remove, select


def picture(number):
    Image.new("L", (4, 4), 20 * number).save(file := io.BytesIO(), "BMP")
    return file.getvalue()


def rows_of(path):
    """By split: each row's id, key, label and fields."""
    store, found = Store(path), {}
    for name in store.splits:
        split = store.split(name)
        found[name] = [
            [row_id, row.key, row.label, {field: np.asarray(v).tolist() for field, v in row.meta.items()}]
            for row_id, row in zip(split.columns("row_id")["row_id"].tolist(), split, strict=True)
        ]
    return found


def make(path):
    items = [Item(f"{n}.bmp", picture(n), "ab"[n % 2], {"owner": f"owner of {n}"}) for n in range(6)]
    rows = [{"path": f"{n}.bmp", "label": "ab"[n % 2], "score": n, "text": f"first of {n}"} for n in range(6)]
    pack(items, path, workers=1)
    annotate(path, rows, split="clips")
    select(path, "left", source="clips", where="score < 4")
    select(path, "right", source="clips", where="score > 1")
    select(path, "plain", source="clips", where="score % 2 = 0")
    select(path, "odd", where="label = 1")
    annotate(path, [{"row_id": 2, "text": "left's own", "latent": np.arange(3)}], split="left", update=True)
    annotate(path, [{"row_id": 2, "text": "right's own", "label": "c"}], split="right", update=True)
    annotate(path, [{"row_id": 1, "text": "of an item"}], split="odd", update=True)
    remove(path, ["5.bmp"])


if __name__ == "__main__":
    make(Path(sys.argv[1], "pack"))
    Path(sys.argv[1], "rows.json").write_text(json.dumps(rows_of(Path(sys.argv[1], "pack"))) + "\n")
