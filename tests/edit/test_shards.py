"""Job arrays, and a real Dask cluster."""

import json
import os
import subprocess

import pytest

from lmdbvid import InputError, Item, PackError, Store, annotate, finish, merge, pack, unpack, verify
from lmdbvid.edit import transaction
from lmdbvid.io.local import LocalFolder
from tools.support.cluster import running_cluster
from tools.support.commands import cli, kill_tree, python, running, until
from tools.support.media import image_bytes, write
from tools.support.packs import content, sources


def test_parts_give_the_pack_of_one_run(tmp_path):
    folder, output = sources(tmp_path / "in", 14), tmp_path / "a.lmdb"
    listed = write(tmp_path / "a.csv", "path,label\nc/2.mp4,z\nb/1.mp4,y\nlost.mp4,x\na/3.mp4,y\na/0.jpg,z")
    for options in ([], ["--annotations", listed]):
        for part in (3, 0):
            assert (
                "lmdbvid finish"
                in cli("pack", folder, output, "--part", f"{part}/5", "--overwrite", *options).stdout
            )
        result = cli("finish", output)
        assert (result.exit_code, "lacks the parts 1-2,4 of 5" in result.stderr) == (1, True)
        for part in (4, 1, 2, 2):
            assert cli("pack", folder, output, "--part", f"{part}/5", "--overwrite", *options).exit_code == 0
        assert cli("finish", output).exit_code == 0
        cli("pack", folder, tmp_path / "plain.lmdb", "--overwrite", *options)
        assert content(output) == content(tmp_path / "plain.lmdb")
        assert len(os.listdir(output)) == 6 + bool(options)
    assert "finished already" in cli("finish", output).stdout


def test_every_command_takes_shards(tmp_path):
    items = [Item(f"{n % 5}.png", image_bytes(seed=n), "zyx"[n // 2]) for n in range(6)]
    for part in range(3):
        pack(iter(items), tmp_path / "a.lmdb", part=f"{part}/3")
    with pytest.raises(PackError, match="lmdbvid finish"):
        Store(tmp_path / "a.lmdb")
    path = finish(tmp_path / "a.lmdb").path
    assert content(path) == content(pack(items, tmp_path / "plain.lmdb").path)
    pack([Item("more.png", image_bytes(), "a")], path, append=True)
    annotate(path, write(tmp_path / "a.txt", "4.png 1\nmore.png 2"), split="few")
    assert (unpack(path, tmp_path / "out"), verify(path, decode=True).problems) == (6, {})
    assert content(merge([path], tmp_path / "one.lmdb").path) == content(path)
    assert json.loads(cli("info", path, "--json").stdout)["classes"] == ["x", "y", "z", "a"]
    (path / Store(path).row_table.pack.parts[1]["file"]).unlink()
    assert "missing" in str(verify(path))


def test_parts_that_disagree_are_refused(tmp_path):
    folder, output = sources(tmp_path / "in", 4), tmp_path / "a.lmdb"
    pack(folder, output, part="0/2")
    write(folder / "a/new.png", image_bytes())
    pack(folder, output, part="1/2")
    with pytest.raises(PackError, match="saw different files"):
        finish(output)
    pack(folder, output, part="0/2")
    assert content(finish(output).path) == content(pack(folder, tmp_path / "plain.lmdb").path)
    for part in ("2/2", "1", "-1/3", 3):
        with pytest.raises(InputError, match="counted from 0"):
            pack(folder, tmp_path / "b.lmdb", part=part)


@pytest.mark.parametrize("step", [(LocalFolder, "replace_if"), (transaction.Transaction, "discard_drafts")])
def test_finish_may_be_stopped(step, tmp_path, monkeypatch):
    def stop(*_, **__):
        raise KeyboardInterrupt

    for part in range(2):
        pack([Item("a", image_bytes()), Item("b", image_bytes())], tmp_path / "a.lmdb", part=f"{part}/2")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(*step, stop)
        finish(tmp_path / "a.lmdb")
    assert list(Store(finish(tmp_path / "a.lmdb").path).keys()) == ["a", "b"]
    assert not (tmp_path / "a.lmdb/unfinished").exists()


def test_more_shards_than_descriptors(tmp_path):
    script = """
import resource, sys, lmdbvid
from tools.support.multiply import sharded_pack
path = sharded_pack(sys.argv[1], shards=300, each=2)
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
store = lmdbvid.Store(path)
videos = [store[key] for key in store.keys()]
print(len(videos), all(video.read()[0, 0, 0, 0] == video.index % 256 for video in videos))
"""
    assert python("-c", script, tmp_path / "a.lmdb") == "600 True\n"


@pytest.fixture
def cluster(tmp_path):
    with running_cluster(tmp_path) as address_and_workers:
        yield address_and_workers


def test_a_cluster_that_loses_its_driver_and_a_worker(cluster, tmp_path):
    (address, workers), folder, output = cluster, sources(tmp_path / "in", 8), tmp_path / "a.lmdb"
    for n in range(100):
        write(folder / f"b/slow{n}.png", image_bytes(seed=n))
    wanted = content(pack(folder, tmp_path / "plain.lmdb", progress=False).path)
    write(folder / "c/crash.png", image_bytes())
    command = ["-m", "lmdbvid", "pack", folder, output, "--scheduler", address]

    def sealed():
        return len(list(output.glob("unfinished/*.done")))

    with running(*command) as driver:
        until(sealed)
        assert "Another process is writing" in cli(*command[2:]).stderr
        kill_tree(driver)
    with pytest.raises(PackError, match="unfinished"):
        Store(output)
    with running(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as driver:
        until(lambda: sealed() >= 4)
        assert driver.poll() is None
        workers[0].kill()
        out, errors = driver.communicate(timeout=200)
    assert (driver.returncode, "Packed in 8 shards" in out) == (0, True), errors
    assert "skipped c/crash.png: it crashes the decoder" in errors
    found = content(output)
    assert found[2].pop()[0] == "c/crash.png"
    assert (found, (output / "unfinished").exists()) == (wanted, False)


def test_unpublished_parts_are_not_discarded_and_a_changed_list_is_noticed(folder, packed, tmp_path):
    listing, path = write(tmp_path / "a.txt", "run/1.mp4 cat"), tmp_path / "out"
    pack(folder, path, part="0/1", annotations=listing)
    for command in (["pack", folder, path], ["pack", folder, path, "--append"], ["merge", packed, path]):
        assert "Run `lmdbvid finish` first" in cli(*command).stderr
    write(listing, "run/1.mp4 zebra")
    with pytest.raises(PackError, match="has changed"):
        finish(path)
    pack(folder, path, part="0/1", annotations=listing)
    assert Store(finish(path).path).classes == ["zebra"]
