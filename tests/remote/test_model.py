"""Any sequence of commands, with rivals and kills, keeps the rules for rows in every version.

LMDBVID_MODEL_SEEDS=200 runs more sequences.
"""

import contextlib
import itertools
import os
import random
import tempfile
from copy import deepcopy
from unittest import mock

import numpy as np
import pytest

from lmdbvid import LMDBVidError, PackError, Store, import_dataset, unpack, verify
from lmdbvid.edit.transaction import Transaction
from lmdbvid.io.s3 import S3Bucket
from tools.support import model as commands
from tools.support.model import KEYS, Model, RefusedError, pixels
from tools.support.multiply import in_this_process
from tools.support.packs import all_bytes

SEEDS = int(os.environ.get("LMDBVID_MODEL_SEEDS", 6))
STEPS = 30
KILLED = 9


def read(store):
    """As `Model.seen` gives it. The pixels, and `table()`, must agree with it."""
    found = {}
    for name in ["items", *store.splits]:
        split, found[name] = store.split(name), []
        table = split.table().to_pylist()
        for video, cells in zip(split, table, strict=True):
            media = video.media.get("images", [video])
            assert all(np.array_equal(one.read(), pixels(one.key)) for one in media)
            assert (video.key, video.num_frames) == ((media[0].key, 1) if media else ("", 0))
            meta = {field: value for field, value in video.meta.items() if field not in ("images", "labels")}
            assert all(cells.get(field) == meta.get(field) for field in ("n", "text", "note"))
            meta |= {"latent": meta["latent"].tobytes()} if "latent" in meta else {}
            found[name].append((cells["row_id"], [one.key for one in media], meta))
    return found


class World:
    def __init__(self, path, work, all_bytes):
        self.path, self.work, self.all_bytes = path, work, all_bytes
        self.model, self.is_remote = Model(work / "backup"), isinstance(path, str)

    def run(self, command):
        run, apply = command
        try:
            try:
                run(self.path)
            except PackError as error:  # a command that loses to a rival may only say so
                assert "again" in str(error)
                run(self.path)
        except LMDBVidError:
            with pytest.raises(RefusedError):
                apply(self.model)
        else:
            apply(self.model)
        self.check_latest()

    def race(self, command, rival):
        """The rival comes between the command's reading and its switch: at a URL, from another machine."""
        moment = "publish" if self.is_remote else "begin"
        original, waiting = getattr(Transaction, moment), [rival]

        def overtaken(*arguments, **options):
            if waiting:
                with mock.patch("tempfile.tempdir", tempfile.mkdtemp(dir=self.work)):
                    self.run(waiting.pop())
            return original(*arguments, **options)

        with mock.patch.object(Transaction, moment, overtaken):
            self.run(command)

    def kill(self, command, steps):
        """It dies at one of its changes to the folder. The pack is then as before, or as after."""
        (run, apply), before = command, self._identity()
        if (child := os.fork()) == 0:
            try:
                _die_after(steps)
                run(self.path)
            finally:
                os._exit(0)
        is_killed = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == KILLED
        if not is_killed or self._identity() != before:
            with contextlib.suppress(RefusedError):
                apply(self.model)
        self.check_latest()

    def _identity(self):
        manifest = Store(self.path).row_table.pack.manifest
        return manifest["id"], manifest["version"]["id"], manifest["tags"]

    def check_latest(self):
        model, store = self.model, Store(self.path)
        found = read(store)
        for split in model.now.splits:
            for row, (row_id, _, _) in zip(model.rows(split), found.get(split, []), strict=False):
                if row not in model.now.ids:
                    assert row_id not in model.ids_given
                    model.ids_given.add(model.now.ids.setdefault(row, row_id))
        assert found == model.seen(model.now)
        assert model.seen(model.versions.setdefault(store.version, deepcopy(model.now))) == found
        assert sorted(model.versions) == list(range(1, store.version + 1))

    def check_all(self):
        model = self.model
        for number, state in model.versions.items():
            assert read(Store(self.path, version=number)) == model.seen(state), number
        assert {name: Store(self.path, version=name).version for name in model.tags} == model.tags
        if destroyed := model.destroyed():
            data = self.all_bytes()
            assert [trace for trace in destroyed if trace in data] == []

    def check_copies(self):
        assert not verify(self.path, decode=True, progress=False).problems
        unpack(self.path, self.work / "unpacked", progress=False)
        for number, source in enumerate([self.path, self.work / "unpacked"]):
            made = import_dataset(source, self.work / f"copy{number}", workers=1, progress=False)
            assert read(Store(made.path)) == self.model.seen(self.model.now)


def _die_after(steps):
    counter = itertools.count()

    def dying(function):
        return lambda *a, **k: os._exit(KILLED) if next(counter) == steps else function(*a, **k)

    for owner, name in [(os, "replace"), (os, "unlink"), (S3Bucket, "_put"), (S3Bucket, "remove")]:
        setattr(owner, name, dying(getattr(owner, name)))


def play(world, rng):
    model = world.model
    world.run(commands.append(rng, model, KEYS[:5]))
    world.run(commands.back_up(rng, model))
    for _ in range(STEPS):
        chance = rng.random()
        make = rng.choice([*commands.EDITS, commands.restore, commands.back_up])
        command = make(rng, model)
        print(make.__name__, round(chance, 2))  # shown if it fails
        if chance < 0.5 or make is commands.back_up:
            world.run(command)
        elif chance < 0.8:
            world.race(command, rng.choice(commands.EDITS)(rng, model))
        else:
            world.kill(command, rng.randrange(6))
            if make is commands.erase:  # which has destroyed nothing for certain until it returns
                world.run(command)
        world.check_all()
    world.check_copies()


@pytest.fixture(autouse=True)
def without_workers(monkeypatch):
    monkeypatch.setattr("lmdbvid.edit.build.pack_in_workers", in_this_process)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_on_a_disk(seed, tmp_path):
    path = tmp_path / "pack"
    play(World(path, tmp_path, lambda: all_bytes(path)), random.Random(seed))


@pytest.mark.parametrize("seed", range(SEEDS // 3))
def test_in_a_bucket(seed, minio, bucket, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def all_objects():
        name = bucket.removeprefix("s3://")
        objects = (minio.client.get_object(Bucket=name, Key=key) for key in minio.keys(bucket))
        return b"".join(one["Body"].read() for one in objects)

    play(World(f"{bucket}/pack", tmp_path, all_objects), random.Random(1000 + seed))
