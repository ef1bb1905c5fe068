"""The code in the docs runs, and the reference is complete."""

import os
import pickle
import re
import shlex
import shutil

import lmdb
import pytest

import lmdbvid
from lmdbvid.cli import main
from tools.sample_media import make_dataset

from .commands import ROOT, cli, python
from .media import image_bytes, write

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """What the pages take for granted."""
    root = tmp_path_factory.mktemp("inputs")
    videos = sorted(make_dataset(root / "videos", clips=8, size=(120, 160)).rglob("*.mp4"))
    rows = (f"{path.relative_to(root)},{path.parent.name},clip {path.stem}\n" for path in videos[1:])
    write(root / "train.csv", "path,label,text\n" + "".join(rows))
    with lmdb.open(str(root / "old.lmdb")) as old, old.begin(write=True) as txn:
        txn.put(b"__len__", pickle.dumps(3))
        for number in range(3):
            write(root / "frames" / "a" / f"{number}.png", image_bytes(seed=number))
            txn.put(b"%d" % number, pickle.dumps((image_bytes(seed=number), number)))
    return root


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda p: p.name
)
def test_the_code_runs(page, inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "work"))
    if "pack videos/ train.lmdb" not in page.read_text():
        lmdbvid.pack("videos", "train.lmdb")
    blocks = BLOCK.findall(page.read_text())
    for line in (line for kind, code in blocks if kind == "sh" for line in code.splitlines()):
        if line.startswith("lmdbvid "):
            name, *arguments = shlex.split(line, comments=True)[1:]
            main.commands[name].make_context(name, list(arguments))
            if name != "view" and "--scheduler" not in arguments:  # these have tests of their own
                assert (result := cli(name, *arguments)).exit_code == 0, result.output
    python("-c", "\n".join(code for kind, code in blocks if kind == "python"), cwd=os.getcwd())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]+)#?([^):]*)\)", page.read_text()):
        path = page.parent / target
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_reference_names_every_export_command_and_flag():
    flags = [
        flag
        for command in main.commands.values()
        for p in command.params
        for flag in p.opts
        if flag[0] == "-"
    ]
    named = set(re.findall(r"`([\w-]+)", (ROOT / "docs" / "reference.md").read_text()))
    assert {*lmdbvid.__all__, *main.commands, *flags} - named == set()
