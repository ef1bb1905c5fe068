"""Packing to a URL gives the pack that packing to a disk gives, in volumes that a stopped run keeps."""

import itertools
import shutil
import tempfile

import numpy as np
import pytest

from lmdbvid import (
    InputError,
    Item,
    PackError,
    StorageError,
    Store,
    annotate,
    finish,
    import_dataset,
    merge,
    pack,
    remove,
    verify,
)
from lmdbvid.edit.draft import Draft
from lmdbvid.edit.task_file import TaskFile
from lmdbvid.edit.transaction import Transaction
from lmdbvid.io.bucket import Bucket
from lmdbvid.io.locations import open_folder
from lmdbvid.io.s3 import S3Bucket
from tools.support.cluster import running_cluster
from tools.support.commands import cli, kill_tree, running, until
from tools.support.media import image_bytes, write
from tools.support.packs import content, sources
from tools.support.shards import write_tar
from tools.support.web import serving

QUIET = {"workers": 1, "progress": False}
PADDING = np.random.default_rng(0).bytes(100_000)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """A volume is full with three of `images`."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("LMDBVID_VOLUME_BYTES", "250000")
    return folder


@pytest.fixture
def added(monkeypatch):
    """The keys that are packed from here on."""
    keys, add = [], Draft.add
    monkeypatch.setattr(Draft, "add", lambda self, key, *rest: (add(self, key, *rest), keys.append(key)))
    return keys


def images(count, labels="zyx"):
    return [
        Item(f"{n:02}", image_bytes(seed=n) + PADDING, labels[n * len(labels) // count]) for n in range(count)
    ]


def stopped(monkeypatch, owner, name, run, *, after=0):
    """Interrupt `run` when it comes to this function, once `after` calls have passed."""
    real, calls = getattr(owner, name), itertools.count()

    def stop(*arguments, **options):
        if next(calls) == after:
            raise KeyboardInterrupt
        return real(*arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, name, stop)
        run()


def leftovers(minio, url):
    return set(minio.keys(url)) - {"manifest.msgpack", *Store(url).row_table.pack.file_names()}


def test_from_a_url_to_a_url_through_faults(minio, bucket, relay, tmp_path, monkeypatch):
    monkeypatch.setenv("LMDBVID_VOLUME_BYTES", "8000")
    folder = sources(tmp_path / "in", 6)
    write(folder / "b/bad.mp4", b"no")
    listed = write(tmp_path / "a.csv", "path,label\nc/2.mp4,z\nb/1.mp4,y\nb/bad.mp4,x\na/3.mp4,y\na/0.jpg,z")
    source, url = minio.upload(folder, f"{bucket}/in"), f"{bucket}/in/a/pack"  # among its sources
    for options in ({}, {"annotations": listed, "overwrite": True}):
        relay.failure_rate = 0.05
        report = pack(source, url, **options, **QUIET)
        relay.failure_rate = 0
        local = pack(folder, tmp_path / "a", **options, **QUIET)
        assert (content(url), report.skipped, report.path) == (content(local.path), local.skipped, url)
        assert (len(Store(url).row_table.pack.parts) > 1, leftovers(minio, url)) == (True, set())
    assert (verify(url, decode=True).problems, relay.failures > 0) == ({}, True)
    with pytest.raises(PackError, match="already exists"):
        pack(source, url)


def test_scratch_is_bounded_and_keys_and_classes_hold_across_volumes(bucket, scratch, tmp_path):
    items, sizes = [*images(12), Item("00", image_bytes(), "x")], []

    def watched():
        for item in items:
            sizes.append(sum(path.stat().st_size for path in scratch.rglob("*") if path.is_file()))
            yield item

    assert content(pack(items, f"{bucket}/a", **QUIET).path) == content(
        pack(items, tmp_path / "a", **QUIET).path
    )
    report = pack(watched(), f"{bucket}/b", **QUIET)
    assert (max(sizes) < 500_000, list(scratch.rglob("*.mdb"))) == (True, [])
    assert "numbered as their items came" in report.notes[0]
    store = Store(report.path)
    assert [store.classes[video.label] for video in store] == [item.label for item in items[:-1]]
    with pytest.raises(InputError, match="has a number as its label"):
        pack(images(6, [0, "x"]), f"{bucket}/c", **QUIET)


def test_another_machine_carries_on_and_packs_only_what_changed(
    minio, bucket, scratch, added, tmp_path, monkeypatch
):
    items, url = images(15), f"{bucket}/a"
    stopped(monkeypatch, Transaction, "publish", lambda: pack(items, url, **QUIET))
    with pytest.raises(PackError, match="no pack"):
        Store(url)
    for path in scratch.iterdir():
        shutil.rmtree(path)
    items[4] = Item("04", image_bytes(seed=99), "z")
    items.insert(1, Item("new", image_bytes(), "z"))
    added.clear()
    pack(items, url, **QUIET)
    assert added == ["00", "new", "01", "02", "03", "04", "05", "12", "13", "14"]
    assert (content(url), leftovers(minio, url)) == (
        content(pack(items, tmp_path / "a", **QUIET).path),
        set(),
    )


def test_volumes_with_other_class_numbers_or_options_are_not_kept(bucket, tmp_path, monkeypatch):
    for name, options in {"a": {"classes": ["z", "x", "y"]}, "b": {"short_side": 16}}.items():
        url = f"{bucket}/{name}"
        stopped(monkeypatch, Transaction, "publish", lambda url=url: pack(images(4), url, **QUIET))
        pack(images(4), url, **options, **QUIET)
        assert content(url) == content(pack(images(4), tmp_path / name, **options, **QUIET).path)


def test_a_stopped_upload_packs_nothing_twice(bucket, added, tmp_path, monkeypatch):
    items = [Item(item.key, write(tmp_path / f"{item.key}.png", item.media)) for item in images(12)]
    stopped(monkeypatch, S3Bucket, "upload", lambda: pack(items, f"{bucket}/a", **QUIET), after=1)
    pack(items, f"{bucket}/a", **QUIET)
    assert added == [item.key for item in items]
    assert content(f"{bucket}/a") == content(pack(items, tmp_path / "a", **QUIET).path)


def test_killed_runs_end_in_the_whole_pack(minio, bucket, tmp_path):
    for item in images(24):
        write(tmp_path / f"in/{item.label}/{item.key}.png", item.media)
    command = ["pack", tmp_path / "in", url := f"{bucket}/a", "--workers", 1]
    for num_objects in (1, 4):
        with running("-m", "lmdbvid", *command) as process:
            until(
                lambda wanted=num_objects: (
                    len([key for key in minio.keys(url) if "probe" not in key]) >= wanted
                )
            )
            kill_tree(process)
        with pytest.raises(PackError, match="no pack"):
            Store(url)
    assert cli(*command).exit_code == 0
    assert (content(url), leftovers(minio, url)) == (
        content(pack(tmp_path / "in", tmp_path / "a").path),
        set(),
    )


def test_a_volume_that_has_gone_is_never_published(minio, bucket, tmp_path):
    def losing_a_volume():
        yield from images(6, "a")
        name = next(key for key in minio.keys(f"{bucket}/a") if key.endswith(".mdb"))
        minio.client.delete_object(Bucket=bucket[5:], Key=f"a/{name}")

    with pytest.raises(PackError, match="was removed after its upload"):
        pack(losing_a_volume(), f"{bucket}/a", **QUIET)
    assert verify(pack(images(6, "a"), f"{bucket}/a", **QUIET).path).problems == {}


def test_append_keeps_the_change_of_a_faster_writer(minio, bucket, added, tmp_path):
    items, local = images(12), pack(images(12)[:2], tmp_path / "a", **QUIET).path
    url, rows = minio.upload(local, f"{bucket}/a"), [{"path": "00", "text": "mine"}]

    def overtaken():
        yield from items
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(tempfile, "tempdir", str(tmp_path))  # as on another machine
            annotate(url, rows, split="texts")

    assert "Added 10." in pack(overtaken(), url, append=True, classes=["z", "x", "y"], **QUIET).notes
    annotate(local, rows, split="texts")
    assert content(url) == content(pack(items, local, append=True, **QUIET).path)
    assert "nothing new" in pack(items, url, append=True, **QUIET).notes[0]
    assert leftovers(minio, url) == set()


def test_a_published_volume_is_not_appended_twice(bucket, monkeypatch):
    items, url = images(5, "a"), f"{bucket}/a"
    pack(items[:1], url, **QUIET)
    stopped(monkeypatch, Transaction, "tidy_shared", lambda: pack(items, url, append=True, **QUIET))
    remove(url, ["01", "02", "03"])
    pack(items, url, append=True, restore_removed=True, **QUIET)
    files = [part["file"] for part in Store(url).row_table.pack.parts]
    assert (len(set(files)), len(Store(url))) == (len(files), 5)


def test_without_a_conditional_write_a_pack_is_made_and_never_changed(bucket, added, monkeypatch):
    monkeypatch.setattr(Bucket, "honours_conditions", False)
    pack(images(2)[:1], f"{bucket}/a", **QUIET)
    for options in ({"append": True}, {"overwrite": True}, {"overwrite": True, "part": "0/1"}):
        with pytest.raises(StorageError, match="no conditional write"):
            pack(images(2), f"{bucket}/a", **options, **QUIET)
    assert (added, len(Store(f"{bucket}/a"))) == (["00"], 1)


def test_parts_on_machines_that_share_only_the_store(minio, bucket, added, tmp_path, monkeypatch):
    for n, name in enumerate(["train-0", "train-1", "val-0"]):
        write_tar(tmp_path / f"in/{name}.tar", [(f"{item.key}.png", item.media) for item in images(4 + n)])
    source, url = minio.upload(tmp_path / "in", f"{bucket}/in"), f"{bucket}/a"

    def on_a_new_machine(function, *arguments, **options):
        monkeypatch.setattr(tempfile, "tempdir", tempfile.mkdtemp(dir=tmp_path))
        return function(*arguments, **options)

    assert on_a_new_machine(import_dataset, source, url, part="1/2", **QUIET).images == 11
    with pytest.raises(PackError, match="lacks the parts 0 of 2"):
        on_a_new_machine(finish, url)
    with pytest.raises(PackError, match="Run `lmdbvid finish` first"):
        on_a_new_machine(import_dataset, source, url)
    for part in ("0/2", "1/2"):
        on_a_new_machine(import_dataset, source, url, part=part, **QUIET)
    assert len(added) == 15
    stopped(monkeypatch, Transaction, "discard_drafts", lambda: on_a_new_machine(finish, url))
    on_a_new_machine(finish, url)
    assert content(url) == content(import_dataset(tmp_path / "in", tmp_path / "a", **QUIET).path)
    assert (leftovers(minio, url), finish(url).notes[0]) == (set(), "It was finished already.")


def test_merge_and_import_of_a_pack_remember_what_was_removed(noisy_pack, minio, bucket, relay, tmp_path):
    more = pack(images(9, [0]), tmp_path / "more", **QUIET).path
    remove(more, ["03"])
    local = merge([noisy_pack, more], tmp_path / "a").path
    url = minio.upload(noisy_pack, f"{bucket}/a")
    merge([url, minio.upload(more, f"{bucket}/more")], url, overwrite=True)
    import_dataset(url, f"{bucket}/b", **QUIET)
    for made in (url, f"{bucket}/b"):
        assert (content(made), leftovers(minio, made)) == (content(local), set())
        assert "were left out" in pack(images(9, [0]), made, append=True, **QUIET).notes[1]


def test_merge_fetches_small_items_together(minio, bucket, relay, tmp_path):
    local = pack(
        [Item(str(n), image_bytes(seed=n) + PADDING[:20_000]) for n in range(100)], tmp_path / "a", **QUIET
    )
    merge([minio.upload(local.path, f"{bucket}/a")], tmp_path / "b")
    assert (relay.requests < 30, content(tmp_path / "b")) == (True, content(local.path))


def test_a_cluster_that_shares_only_the_store_and_loses_a_worker(minio, bucket, tmp_path):
    items, url, seen = images(16), f"{bucket}/a", []
    for item in items:
        write(tmp_path / f"in/{item.key}.png", item.media)
    listed = write(tmp_path / "in/list.csv", "path,text\n00,one\n")

    def stored():
        keys = [key for key in minio.keys(url) if not key.endswith(".mdb") and "probe" not in key]
        return [minio.client.get_object(Bucket=bucket[5:], Key=f"a/{key}")["Body"].read() for key in keys]

    def interfere(handler):
        if "token=hunter2" not in handler.path:
            return handler.reply(403)
        if handler.path.startswith("/13.png") and not seen:
            seen.extend(stored())
            kill_tree(workers[0])
        return None

    with running_cluster(tmp_path) as (address, workers), serving(tmp_path / "in") as web:
        web.interfere, at = interfere, web.url + "/{}?token=hunter2"
        linked = [Item(item.key, at.format(f"{item.key}.png"), item.label) for item in items]
        pack(linked, url, annotations=at.format("list.csv"), scheduler=address, shards=4, progress=False)
    assert content(url) == content(pack(items, tmp_path / "a", annotations=listed, **QUIET).path)
    assert (b"/13.png" in b"".join(seen), b"hunter2" in b"".join(seen)) == (True, False)
    assert leftovers(minio, url) == set()


def test_a_worker_reads_only_the_items_that_the_driver_wrote(minio, bucket):
    with Transaction.begin(open_folder(f"{bucket}/a")) as transaction:
        file = TaskFile.write(transaction, "0-of-1", ["one"])
        with file.read(transaction.shared) as values:
            assert list(values) == ["one"]
        transaction.shared.write(file.name, transaction.shared.read(file.name).replace(b"one", b"two"))
        with pytest.raises(PackError, match="was changed"), file.read(transaction.shared):
            pass


def test_bad_outputs_are_refused(bucket, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="can only be read") as refusal:
        pack(images(1), "http://me:hunter2@127.0.0.1:1/a?token=hunter2")
    assert "hunter2" not in str(refusal.value)
    with pytest.raises(StorageError, match="Does its bucket exist"):
        pack(images(1), f"{bucket}-not/a")
    with pytest.raises(PackError, match=r"Nothing was packed.*\n  0: "):
        pack([Item(str(n), PADDING) for n in range(5)], f"{bucket}/a", **QUIET)
    assert pack(images(1), f"file://{tmp_path}/a", **QUIET).path == tmp_path / "a"
    monkeypatch.setenv("LMDBVID_VOLUME_BYTES", "4GB")
    with pytest.raises(InputError, match="LMDBVID_VOLUME_BYTES"):
        pack(images(1), f"{bucket}/b")
