"""Running the code blocks of a page of the docs: its commands first, and then its Python."""

import os
import pickle
import re
import shlex
import subprocess
import urllib.request

import lmdb
import numpy as np
from distributed import LocalCluster

import lmdbvid
from tools.sample_media import make_dataset
from tools.support.commands import LOOPBACK, ROOT, cli, free_port, python, running
from tools.support.media import image_bytes, write
from tools.support.values import PALETTE, image_file

BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def make_inputs(root):
    """What the pages take for granted."""
    videos = sorted(make_dataset(root / "videos", clips=8, size=(120, 160)).rglob("*.mp4"))
    rows = (f"{path.relative_to(root)},{path.parent.name},clip {path.stem}\n" for path in videos[1:])
    write(root / "train.csv", "path,label,text\n" + "".join(rows))
    mask = image_file(np.zeros((24, 32, 1), np.uint8), palette=PALETTE)
    with lmdb.open(str(root / "old.lmdb")) as old, old.begin(write=True) as txn:
        txn.put(b"__len__", pickle.dumps(3))
        for number in range(3):
            write(root / "frames" / "a" / f"{number}.png", image_bytes(seed=number))
            write(root / "JPEGImages" / "a" / f"{number}.png", image_bytes(size=(24, 32)))
            write(root / "Annotations" / "a" / f"{number}.png", mask)
            txn.put(b"%d" % number, pickle.dumps((image_bytes(seed=number), number)))
    return root


def run_blocks(text):
    """In the current folder."""
    if "pack videos/ train.lmdb" not in text:
        lmdbvid.pack("videos", "train.lmdb")
    blocks = BLOCK.findall(text)
    for line in (line for kind, code in blocks if kind == "sh" for line in code.splitlines()):
        run_command(shlex.split(line, comments=True))
    python("-c", "\n".join(code for kind, code in blocks if kind == "python"), cwd=os.getcwd())


def run_command(words):
    here = {"cwd": os.getcwd(), "env": {**LOOPBACK, "PYTHONPATH": str(ROOT)}}
    match words:
        case ["make", target]:  # with the environment that is there; `make test` is this very run
            commands = subprocess.check_output(["make", "--dry-run", target], cwd=ROOT, text=True)
            module = re.findall(r"python -m (\S+)", commands)[-1]
            assert module == "pytest" or "torch.uint8" in python("-m", module, **here)
        case [".venv/bin/python", "benchmarks/ddp.py", pack]:
            small = ["--workers=1", "--epochs=2", "--steps=2", "--batch-size=1", "--loader=clip"]
            assert "ClipLoader" in python(ROOT / words[1], pack, *small, **here)
        case ["lmdbvid", "view", pack, "--port", _]:
            command = ("-m", "lmdbvid", "view", os.path.abspath(pack), "--port", free_port())
            with running(*command, stdout=subprocess.PIPE, text=True) as server:
                assert (
                    b"left/0001.mp4"
                    in urllib.request.urlopen(server.stdout.readline().split()[1] + "rows").read()
                )
        case ["lmdbvid", *arguments, "--scheduler", _]:
            options = {"processes": False, "n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
            with LocalCluster(host="127.0.0.1", protocol="tcp://", **options) as cluster:
                run_command(
                    ["lmdbvid", arguments[0], f"--scheduler={cluster.scheduler_address}", *arguments[1:]]
                )
        case ["lmdbvid", *arguments]:
            assert (result := cli(*arguments)).exit_code == 0, result.output
        case _:
            raise AssertionError(f"Nothing runs {words}.")
