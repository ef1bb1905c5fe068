"""Packs that are damaged, replaced, copied or read-only."""

import os
import pickle
import shutil
import subprocess
import sys

import lmdb
import numpy as np
import pytest

from lmdbvid import (
    DamagedPackError,
    Item,
    LMDBVidError,
    PackError,
    Store,
    annotate,
    errors,
    merge,
    pack,
    verify,
)
from lmdbvid.format import schema as format
from lmdbvid.media.decode import decoder as decode
from tools.support.commands import cli, python
from tools.support.media import image_bytes, write
from tools.support.packs import content


@pytest.fixture
def copy(packed, tmp_path):
    return shutil.copytree(packed, tmp_path / "copy.lmdb")


def flip_a_packet(path, key):
    video = Store(path)[key]
    row = video.reader.table.slice(5, 6)[0]
    packet = video.item.blob.fetch(int(row["offset"]), int(row["size"]))
    data = bytearray((path / "data.mdb").read_bytes())
    data[data.index(packet) + len(packet) // 2] ^= 1
    (path / "data.mdb").write_bytes(data)


def test_a_flipped_byte_names_its_key_and_spares_the_others(copy, truth):
    assert (cli("verify", copy, "--decode").stdout, verify(copy).problems) == (
        "10 items: every checksum and frame is right.\n",
        {},
    )
    flip_a_packet(copy, "swim/7.mp4")
    with pytest.raises(DamagedPackError, match=r"copy\.lmdb.*swim/7\.mp4"):
        Store(copy)["swim/7.mp4"].read()
    assert np.array_equal(Store(copy)["swim/6.mp4"].read(), truth["swim/6.mp4"])
    result = cli("verify", copy)
    assert (result.exit_code, result.stdout.startswith("swim/7.mp4: ")) == (1, True)
    assert list(verify(copy, decode=True).problems) == ["swim/7.mp4"]
    with pytest.raises(DamagedPackError, match="--skip-damaged"):
        merge([copy], copy, overwrite=True)
    report = merge([copy], copy, overwrite=True, skip_damaged=True)
    assert (report.videos, report.skipped[0].key, verify(copy).problems) == (9, "swim/7.mp4", {})


def test_verify_notices_a_decoder_that_has_changed(packed, monkeypatch):
    monkeypatch.setattr(decode, "planes_hash", lambda *_: 0)
    problems = verify(packed, decode=True).problems
    assert (len(problems), verify(packed).problems) == (10, {})
    assert "40 frames, from frame 0 on, differ" in problems["run/0.mp4"]


def test_each_kind_of_wrong_path_has_its_own_message(copy, tmp_path, monkeypatch):
    def message(path):
        with pytest.raises(PackError) as caught:
            Store(path)[0]
        assert str(path) in str(caught.value)
        return str(caught.value)

    assert "does not exist" in message(tmp_path / "nowhere")
    assert "is a file" in message(copy / "data.mdb")
    assert "is not a pack" in message(tmp_path)
    monkeypatch.setattr(format, "VERSION", 0)
    assert "newer lmdbvid" in message(copy)
    monkeypatch.undo()
    annotate(copy, write(tmp_path / "a.txt", "run/0.mp4 1"))
    (copy / "manifest.msgpack").unlink()
    assert "lost its manifest" in message(copy)
    os.truncate(copy / "data.mdb", (copy / "data.mdb").stat().st_size // 2)
    assert "truncated" in message(copy)


def test_a_file_that_is_cut_under_a_reader(copy):
    video = Store(copy)[9]
    os.truncate(copy / "data.mdb", 16384)
    with pytest.raises(DamagedPackError, match="truncated"):
        video.read()


def test_an_older_commit_does_not_pass_for_the_pack(folder, tmp_path):
    path = pack(folder, tmp_path / "a.lmdb", annotations=write(tmp_path / "a.txt", "run/0.mp4 1")).path
    data, size = bytearray((path / "data.mdb").read_bytes()), os.sysconf("SC_PAGE_SIZE")
    newer = max(0 + 144, size + 144, key=lambda at: int.from_bytes(data[at : at + 8], "little"))
    data[newer : newer + 8] = bytes(8)  # the meta page's transaction number
    (path / "data.mdb").write_bytes(data)
    with pytest.raises(DamagedPackError, match="no header"):
        Store(path)


@pytest.mark.parametrize("how", ["overwrite", "cp"])
def test_a_replaced_pack_is_never_a_mixture(how, tmp_path):
    def items(seed):
        return [Item(str(n), image_bytes("BMP", seed=seed + n)) for n in range(3)]

    path = pack(items(0), tmp_path / "a.lmdb").path
    store = Store(path)
    old, sent = store[1].read(), pickle.dumps(store)
    if how == "overwrite":
        pack(items(5), path, overwrite=True)
        assert np.array_equal(store[1].read(), old)
    else:
        shutil.copyfile(pack(items(5), tmp_path / "b.lmdb").path / "data.mdb", path / "data.mdb")
        with pytest.raises(PackError, match="replaced"):
            store[1].read()
    with pytest.raises(PackError, match="replaced"):
        pickle.loads(sent)[1]
    assert not np.array_equal(Store(path)[1].read(), old)


@pytest.mark.parametrize(
    "command", ["cp -r a b", "rsync -aS a/ b", "mkdir b; tar -C a -c . | tar -C b -x", "mv a b"]
)
def test_copies(command, copy, tmp_path):
    if not shutil.which(command.split()[0]):
        pytest.skip(f"needs {command.split()[0]}")
    annotate(path := copy.rename(tmp_path / "a"), write(tmp_path / "a.txt", "run/0.mp4 1"))
    wanted = content(path)
    subprocess.run(command, shell=True, check=True, cwd=tmp_path)
    assert content(tmp_path / "b") == wanted


def test_a_compacting_copy(copy, packed, tmp_path):
    (tmp_path / "compact").mkdir()
    with lmdb.open(str(copy), readonly=True, lock=False) as env:
        env.copy(str(tmp_path / "compact"), compact=True)
    with pytest.warns(UserWarning, match="compacted") as caught:
        assert content(tmp_path / "compact") == content(packed)
    assert len(caught) == 1
    with pytest.warns(UserWarning, match="compacted"):
        assert not verify(tmp_path / "compact").problems
        merge([tmp_path / "compact"], tmp_path / "direct")
    assert content(tmp_path / "direct") == content(packed)


def test_a_read_only_folder(copy, packed):
    (copy / "data.mdb").chmod(0o444)
    copy.chmod(0o555)
    # Root may write anywhere, so the reader becomes somebody else once it has its code and its folder.
    script = """
import os, sys, lmdbvid
lmdbvid.Store(sys.argv[1])[0].read()  # imports all that reading needs, from where only root may look
os.path.realpath = lambda path: path
if os.geteuid() == 0:
    os.setuid(65534)
print(os.access(".", os.W_OK), lmdbvid.Store(".")[0].read().shape)
"""
    assert python("-c", script, packed, cwd=copy) == "False (40, 96, 128, 3)\n"
    assert os.listdir(copy) == ["data.mdb"]
    copy.chmod(0o755)


def test_every_error_shares_a_base_and_pickles():
    kinds = [kind for kind in vars(errors).values() if isinstance(kind, type)]
    assert len(kinds) == 8
    for kind in kinds:
        again = pickle.loads(pickle.dumps(kind("why")))
        assert (type(again), str(again), isinstance(again, LMDBVidError)) == (kind, "why", True)


@pytest.mark.skipif(sys.platform != "linux", reason="memfd")
@pytest.mark.parametrize(
    "loader",
    [
        "lmdbvid.ClipLoader(dataset, 2, workers=8)",
        "DataLoader(dataset, 2, num_workers=2)",
        "DataLoader(Subset(dataset, range(200)), None, num_workers=2)",
    ],
)
def test_few_descriptors_and_no_dev_shm(loader, packed):
    script = f"""
import resource, sys, lmdbvid
from torch.utils.data import ConcatDataset, DataLoader, Subset
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
dataset = ConcatDataset([lmdbvid.LMDBVideoDataset(sys.argv[1], frames=2)] * 40)
kept = [batch["video"] for batch in {loader}]
print(len(kept), sum("/dev/shm/torch" in line for line in open("/proc/self/maps")) <= 1)
"""
    assert python("-c", script, packed) == "200 True\n"
