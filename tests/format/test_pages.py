"""The page walker, against liblmdb."""

import contextlib
import random

import lmdb
import pytest

from lmdbvid import DamagedPackError
from lmdbvid.format.btree import PageWalker
from lmdbvid.io.local import open_file


@pytest.fixture
def entries(tmp_path):
    """Three levels deep, with values in their leaves and in pages of their own."""
    rng = random.Random(0)
    entries = {rng.randbytes(100): rng.randbytes(rng.choice([0, 9, 300, 300, 9000])) for _ in range(1500)}
    with lmdb.open(str(tmp_path / "a.mdb"), subdir=False, map_size=1 << 26, lib_version=0) as environment:
        with environment.begin(write=True) as transaction:
            transaction.cursor().putmulti(entries.items())
        assert environment.stat()["depth"] == 3
    return entries


def walker(folder):
    return PageWalker(open_file(str(folder / "a.mdb")), lambda entries: None)


def test_it_finds_what_liblmdb_wrote(entries, tmp_path):
    pages = walker(tmp_path)
    for key, value in entries.items():
        assert (pages.get(key), pages.get(key, 5, 8000), pages.get(key[:-1])) == (value, value[5:8000], None)


def test_damage_raises_only_our_error(entries, tmp_path):
    rng, data, noticed = random.Random(0), (tmp_path / "a.mdb").read_bytes(), 0
    for _ in range(20):
        damaged = bytearray(data)
        for page in rng.sample(range(0, len(data), 4096), 300):
            damaged[page + rng.randrange(40)] = rng.randrange(256)
            damaged[page + 4096 - rng.randrange(1, 500)] = rng.randrange(256)
        (tmp_path / "a.mdb").write_bytes(damaged)
        pages = walker(tmp_path)
        for key in list(entries)[:100]:
            noticed += 1
            with contextlib.suppress(DamagedPackError):
                pages.get(key)
                noticed -= 1
    assert noticed
