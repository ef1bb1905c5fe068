"""All that expands has a limit, and costs only its own item. Each import runs under a cap on memory."""

import gzip
import io
import pickle
import subprocess
import sys
import zipfile

import lmdb
import numpy as np
import pyarrow as pa
import pytest

from lmdbvid import InputError, Item, Store, annotate, pack, unpack
from tools.support.media import image_bytes
from tools.support.shards import embedded, write_parquet, write_tar

_CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (1500 << 20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
import lmdbvid
lmdbvid.import_dataset(sys.argv[1], sys.argv[2], workers=1, progress=False)
"""


def imported_under_a_cap(source):
    subprocess.run([sys.executable, "-c", _CAPPED, source, f"{source}.lmdb"], check=True)
    store = Store(f"{source}.lmdb")
    return store, " ".join(reason for _, reason in store.skipped())


def test_gzipped_members(tmp_path):
    text = gzip.compress(b"a" * (15 << 20))
    bombs = [(f"0.t{n}.txt.gz", text) for n in range(200)]
    store, reasons = imported_under_a_cap(
        write_tar(tmp_path / "a.tar", [("0.png", image_bytes()), *bombs, ("1.png", image_bytes())])
    )
    assert list(store.keys()) == ["a/1"] and "its fields are over the limit" in reasons


def test_a_row_group_of_parquet(tmp_path):
    zeros = pa.ListArray.from_arrays([0, 30_000_000, 30_000_001], np.zeros(30_000_001, np.int8))
    columns = {"image": embedded([image_bytes()] * 2), "zeros": zeros}
    store, reasons = imported_under_a_cap(write_parquet(tmp_path / "a.parquet", columns, row_group_size=1))
    assert list(store.keys()) == ["a/1"] and "'zeros.list.element' expands more than 100-fold" in reasons
    listed = write_parquet(tmp_path / "list.parquet", {"path": ["a/1"] * 2, "zeros": zeros})
    with pytest.raises(InputError, match="expands more than 100-fold"):
        annotate(store.path, listed)


def test_a_pickle_that_names_its_lists_again_and_again(tmp_path):
    laughs = [0]
    for _ in range(40):
        laughs = [laughs, laughs]
    with lmdb.open(str(tmp_path / "old")) as environment, environment.begin(write=True) as transaction:
        for number, rest in enumerate([0, laughs]):
            transaction.put(str(number).encode(), pickle.dumps((image_bytes(), 1, rest)))
    store, reasons = imported_under_a_cap(tmp_path / "old")
    assert len(store) == 1 and "its pickle expands" in reasons


def test_arrays_that_claim_more_than_their_files_have(tmp_path):
    arrays = {"plain": {"x": np.zeros((1, 3))}, "ragged": {"x": [np.zeros((0, 3))]}, "whole": {}}
    pack([Item(key, image_bytes(), arrays=own) for key, own in arrays.items()], tmp_path / "p", workers=1)
    annotate(tmp_path / "p", [{"key": "whole", "latent": np.ones(3, "f4")}], update=True)
    unpack(tmp_path / "p", tmp_path / "files", progress=False)
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**12,)})
    for path in (tmp_path / "files").rglob("*.npy"):
        path.write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "files/ragged.x.npz", "w") as archive:
        archive.writestr("rows.npy", header.getvalue())
    store, reasons = imported_under_a_cap(tmp_path / "files")
    assert [(item.key, item.meta) for item in store] == [("whole", {})] and reasons.count(
        "claims the shape"
    ) == 2
