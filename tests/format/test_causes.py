"""An error names its real cause."""

import errno
import os
import shutil
import sqlite3
import sys

import pytest

from lmdbvid import Item, PackError, annotate, merge, pack
from lmdbvid.scratch import DiskList
from tools.support.commands import cli, python
from tools.support.media import image_bytes, write


@pytest.fixture
def small(tmp_path):
    return pack([Item("a", image_bytes())], tmp_path / "small.lmdb", workers=1).path


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_a_limit_on_address_space_is_not_damage(small, tmp_path):
    script = """
import resource, sys, psutil
from lmdbvid import PackError, Store, merge
for room_bytes, action in [(2 << 20, Store), (500 << 20, lambda path: merge([path], path + "2"))]:
    limit = psutil.Process().memory_info().vms + room_bytes
    resource.setrlimit(resource.RLIMIT_AS, (limit, resource.getrlimit(resource.RLIMIT_AS)[1]))
    try:
        action(sys.argv[1])
    except PackError as error:
        print(type(error).__name__, error)
"""
    lines = python("-c", script, small).splitlines()
    assert [line.startswith("PackError") and "ulimit -v" in line for line in lines] == [True, True]


@pytest.mark.parametrize("options", [{}, {"part": "0/1"}])
@pytest.mark.parametrize("error", [ConnectionResetError, OSError, sqlite3.OperationalError])
def test_a_sources_error_is_its_own(error, options, tmp_path):
    def source():
        raise error("the server went away")
        yield

    with pytest.raises(error, match="the server went away"):
        pack(source(), tmp_path / "a.lmdb", workers=1, **options)


def test_the_error_of_a_filter_is_its_own(small, tmp_path):
    def keep(key):
        raise OSError("the server went away")

    with pytest.raises(OSError, match="the server went away"):
        merge([small], tmp_path / "out.lmdb", keep=keep)


def test_a_full_temporary_folder_is_named(small, tmp_path, monkeypatch):
    rows = write(tmp_path / "list.csv", "path,text\n" + f"a,{'x' * 300}\n" * 200)
    connect = sqlite3.connect

    def connect_to_little_room(*arguments, **options):
        database = connect(*arguments, **options)
        database.execute("PRAGMA max_page_count = 2")
        return database

    monkeypatch.setattr(sqlite3, "connect", connect_to_little_room)
    result = cli("pack", write(tmp_path / "in/a.png", "x").parent, tmp_path / "out", "--annotations", rows)
    assert (result.exit_code, "TMPDIR" in result.output) == (1, True)
    with pytest.raises(PackError, match="TMPDIR"):
        pack(tmp_path / "in", tmp_path / "out", annotations=rows)


@pytest.mark.skipif(not os.path.isdir("/dev/shm"), reason="it takes a second file system")
@pytest.mark.parametrize(("full", "advice"), [("/dev/shm", "TMPDIR"), ("small.lmdb", "Check the free space")])
def test_the_disk_that_is_full_is_the_one_named(full, advice, small, tmp_path, monkeypatch):
    if small.stat().st_dev == os.stat("/dev/shm").st_dev:
        pytest.skip("it takes a second file system")
    usage = shutil.disk_usage(small)

    def no_space(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("tempfile.tempdir", "/dev/shm")
    monkeypatch.setattr(DiskList, "append", no_space)
    monkeypatch.setattr(
        shutil, "disk_usage", lambda path: usage._replace(free=0 if str(path).endswith(full) else 1 << 30)
    )
    with pytest.raises(PackError, match=advice):
        annotate(small, write(tmp_path / "list.csv", "path,label\na,cat"))
