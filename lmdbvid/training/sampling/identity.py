"""Which rows a saved position counts in."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xxhash

from lmdbvid.format.schema import dumps
from lmdbvid.packs.batch import Batch
from lmdbvid.packs.pack import Pack
from lmdbvid.packs.store import Videos
from lmdbvid.packs.table import Table
from lmdbvid.training.dataset.wrappers import Parts

_KEYS_COMPARED = 64
JSON_BITS = 53  # a larger number would not survive every checkpoint


class RowsInState:
    """A state has a digest of the rows' ids, and the version of each pack. Only fields may change."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        found = (getattr(part, "rows", part) for part in parts.datasets)
        self._tables = [rows.row_table for rows in found if isinstance(rows, Videos)]
        self._packs = list(dict.fromkeys(table.pack for table in self._tables))

    @functools.cached_property
    def _digest(self) -> int:
        digest = xxhash.xxh3_64()
        for table in self._tables:
            for data in _identity_of(table):
                digest.update(data)
        for run in self._parts.runs:
            digest.update(repr(run).encode() if isinstance(run, range) else run.tobytes())
        return digest.intdigest() >> 64 - JSON_BITS

    def _packs_by_entry(self) -> dict[str, Pack]:
        return {f"version_{n}" if n else "version": pack for n, pack in enumerate(self._packs)}

    def state(self) -> dict[str, int]:
        versions = {entry: pack.version["number"] for entry, pack in self._packs_by_entry().items()}
        return {"rows": self._digest, **versions} if versions else {}

    def differ(self, state: Mapping[str, Any]) -> bool:
        """A sampler that was given only a length cannot tell, and neither can its state."""
        return bool(self._packs) and "rows" in state and int(state["rows"]) != self._digest

    def remedy(self, state: Mapping[str, Any]) -> str:
        stores = []
        for entry, pack in self._packs_by_entry().items():
            number = int(state.get(entry, pack.version["number"]))
            if number > pack.manifest["version"]["number"]:
                continue  # it is of another pack, or of this one before a merge
            if len(Pack(pack.folder, pack.manifest, number).removed_since):
                return (
                    f"It was saved at version {number} of {pack.path}, and items were removed since, from "
                    "that version too. Begin the epoch again"
                )
            if number != pack.version["number"]:
                stores.append(f"Store({str(pack.path)!r}, version={number})")
        return f"Give the dataset {' and '.join(stores)}" if stores else "Use the same data"


def _identity_of(table: Table) -> Iterator[bytes]:
    """Ids tell the rows of one pack apart. Every pack counts from 0, so some keys go with them."""
    for positions in table.subset.batches():
        yield table.rows.row_ids(positions).tobytes()
    rows = np.linspace(0, len(table) - 1, min(len(table), _KEYS_COMPARED)).astype(np.int64)
    yield dumps(Batch(table, table.subset.positions(rows)).keys)
