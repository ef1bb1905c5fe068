"""The cache on disk."""

import errno
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from lmdbvid import InputError, Store, verify
from lmdbvid.io import cache
from lmdbvid.io.cache import BLOCK_BYTES, DiskCache
from tests.remote.test_reading import content


def entries(folder):
    return sorted(folder.glob("*/??/*"))


def test_a_warm_cache_needs_no_request_and_a_damaged_one_costs_fetches(web, tmp_path, forget, monkeypatch):
    monkeypatch.setenv("LMDBVID_CACHE_DIR", str(tmp_path / "cache"))
    url = web.url.replace("://", "://me:s3cr3t@") + "/pack?token=s3cr3t"
    expected = content(Store(url))

    def requests_after_opening():
        forget()
        store = Store(url)
        before = len(web.requests)
        assert content(store) == expected
        assert store.stats()["cache_hits"]
        return len(web.requests) - before

    assert requests_after_opening() == 0
    files = entries(tmp_path / "cache")
    assert not any(b"s3cr3t" in bytes(path) + path.read_bytes() for path in files)
    for number, path in enumerate(files):
        data = path.read_bytes()
        path.write_bytes([b"", data[:-9], b"x" + data[1:-1] + b"y", files[0].read_bytes()][number % 4])
    assert requests_after_opening() > 0
    assert requests_after_opening() == 0


def test_a_sound_cache_does_not_hide_damage_from_verify(web, tmp_path, forget, monkeypatch):
    monkeypatch.setenv("LMDBVID_CACHE_DIR", str(tmp_path / "cache"))
    url, served = f"{web.url}/pack", web.root / "pack" / "data.mdb"
    content(Store(url))
    assert not verify(url).problems
    before = served.stat()
    with served.open("r+b") as file:
        file.seek(before.st_size // 2)
        file.write(bytes(100))
    os.utime(served, ns=(before.st_atime_ns, before.st_mtime_ns))  # so its ETag stays
    forget()
    assert len(verify(url).problems) == 1


def test_it_keeps_to_its_limit_and_the_least_recently_used_go(tmp_path):
    (tmp_path / "mine").write_text("not the cache's")
    limit, block = 10 * BLOCK_BYTES, random.Random(0).randbytes(BLOCK_BYTES)
    first = DiskCache(tmp_path, limit)
    for number in range(9):
        first.put(str(number), block)
        os.utime(first._path(str(number)), (number * 1e8, number * 1e8))
    assert first.get("0") == block
    first.put("9", block)
    assert [name for name in "0123456789" if first.get(name) is None] == ["1", "2"]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda number: DiskCache(tmp_path, limit).put(f"n{number}", block), range(200)))
    assert limit / 2 < sum(path.stat().st_size for path in entries(tmp_path)) <= limit + 4 * BLOCK_BYTES
    assert (tmp_path / "mine").exists()


def test_a_full_disk_is_said_once(web, noisy_pack, tmp_path, monkeypatch):
    def full(path, mode, **options):
        return open("/dev/full" if mode == "wb" else path, mode, **options)

    monkeypatch.setattr(cache, "open", full, raising=False)
    with pytest.warns(UserWarning, match=os.strerror(errno.ENOSPC)) as caught:
        assert content(Store(f"{web.url}/pack", cache_dir=tmp_path / "cache")) == content(Store(noisy_pack))
    assert (len(caught), entries(tmp_path / "cache")) == (1, [])


def test_bad_settings(web, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="needs cache_dir"):
        Store(f"{web.url}/pack", cache_bytes=10**9)
    monkeypatch.setenv("LMDBVID_CACHE_BYTES", "a lot")
    with pytest.raises(InputError, match="such as 500e9"):
        Store(f"{web.url}/pack", cache_dir=tmp_path)
