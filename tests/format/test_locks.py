"""Writers keep apart, with or without a working flock."""

import contextlib
import errno
import fcntl
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from lmdbvid import Item, PackError, Store, annotate, finish, pack, verify
from lmdbvid.io import locks
from lmdbvid.io.locks import locked
from tools.support.media import image_bytes, write


def no_locks(*_):
    raise OSError(errno.ENOLCK, "No locks available")


FLOCKS = [fcntl.flock, no_locks]


@pytest.mark.parametrize("first_flock", FLOCKS)
@pytest.mark.parametrize("second_flock", FLOCKS)
@pytest.mark.parametrize("first_shared", [False, True])
@pytest.mark.parametrize("second_shared", [False, True])
def test_only_shared_holders_meet(
    first_flock, second_flock, first_shared, second_shared, tmp_path, monkeypatch
):
    monkeypatch.setattr(fcntl, "flock", first_flock)
    refused = pytest.raises(PackError, match="Another process is writing x")
    with locked(tmp_path / "lock", "x", shared=first_shared):
        monkeypatch.setattr(fcntl, "flock", second_flock)
        with (
            contextlib.nullcontext() if first_shared and second_shared else refused,
            locked(tmp_path / "lock", "x", shared=second_shared),
        ):
            pass
    assert os.listdir(tmp_path) == ["lock"]


def die_holding(path):
    if not (pid := os.fork()):
        try:
            with locked(path, "x"):
                os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(pid, 0)[1] == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("flock", FLOCKS)
def test_a_killed_holder_is_no_obstacle_or_is_named(flock, tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", flock)
    die_holding(tmp_path / "lock")
    die_holding(tmp_path / "lock")
    monkeypatch.setattr(locks, "_machine", lambda: "another")
    if flock is no_locks:
        (marker,) = tmp_path.glob("lock+*")
        with pytest.raises(PackError, match="no working flock") as refusal, locked(tmp_path / "lock", "x"):
            pass
        assert str(marker) in str(refusal.value)
        marker.unlink()
    with locked(tmp_path / "lock", "x"):
        pass


def test_without_flock_all_that_succeeds_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", no_locks)
    path, rows = tmp_path / "a.lmdb", write(tmp_path / "list.csv", "path,label\na,cat")
    pack([Item("a", image_bytes())], path, part="0/1", workers=1)
    finish(path)

    def add_split(name):
        for _ in range(2000):
            try:
                return annotate(path, rows, split=name)
            except PackError as error:
                if "Another process is writing" not in str(error):
                    raise
        return None

    with ThreadPoolExecutor(3) as pool:
        added = {report.name for report in pool.map(add_split, "abcdefghi") if report}
    assert added
    assert (set(Store(path).splits), verify(path).problems) == (added, {})
