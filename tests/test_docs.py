"""The code in the docs runs, and the reference is complete."""

import inspect
import re
import shutil

import click
import pytest

import lmdbvid
from lmdbvid.cli import main
from lmdbvid.packs.store import Split
from tests.doc_blocks import BLOCK, make_inputs, run_blocks
from tools.support.commands import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# tests/remote runs the page on object storage.
LOCAL_PAGES = [page for page in PAGES if BLOCK.search(page.read_text()) and page.name != "remote.md"]
PACKAGE = ROOT / "lmdbvid"
REFERENCE = (ROOT / "docs" / "reference.md").read_text()


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return make_inputs(tmp_path_factory.mktemp("inputs"))


@pytest.mark.parametrize("page", LOCAL_PAGES, ids=lambda page: page.name)
def test_the_code_runs(page, inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "work"))
    run_blocks(page.read_text())


def test_no_block_escapes():
    """`py` quotes a script that tests/training/recipes runs, and `text` is a signature or a formula."""
    kinds = {(page.name, kind) for page in PAGES for kind in re.findall(r"^```(\w+)", page.read_text(), re.M)}
    others = {("frameworks.md", "py"), ("reference.md", "text"), ("memory.md", "text")}
    assert {(name, kind) for name, kind in kinds if kind not in ("python", "sh")} == others


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_architecture_names_files_and_classes_that_exist():
    names = re.findall(r"`([\w./]+)`", (ROOT / "docs" / "architecture.md").read_text())
    paths = [name for name in names if "/" in name.rstrip("/")]
    assert [path for path in paths if not (ROOT / path).exists() and not (PACKAGE / path).exists()] == []
    code = "".join(path.read_text() for path in PACKAGE.rglob("*.py"))
    classes = [name for name in names if re.fullmatch(r"([A-Z][a-z]+)+", name) and name != "DataLoader"]
    assert [name for name in classes if not re.search(rf"^class {name}\b", code, re.MULTILINE)] == []


def table_rows(text):
    return [
        [cell.strip() for cell in line.strip()[1:-1].split("|")]
        for line in text.splitlines()
        if line.startswith("|")
    ]


def test_the_reference_has_no_blank_cell():
    assert [row for row in table_rows(REFERENCE) if "" in row] == []


def test_the_reference_names_every_export_and_command():
    assert {*lmdbvid.__all__, *main.commands} - set(re.findall(r"`([\w-]+)", REFERENCE)) == set()


def test_the_reference_has_each_commands_flags_and_their_defaults():
    documented = {
        (command, flag): row[2]
        for row in table_rows(REFERENCE)
        if len(row) == 4 and row[1].startswith("`-")
        for command in re.findall(r"`([\w-]+)`", row[0])
        for flag in re.findall(r"`(-[\w-]+)", row[1])
    }
    options = {
        (name, flag): option
        for name, command in main.commands.items()
        for option in command.params
        if isinstance(option, click.Option)
        for flag in option.opts + option.secondary_opts
    }
    assert documented.keys() == options.keys()
    for place, option in options.items():
        if not option.is_flag and isinstance(option.default, str | int | float):
            assert documented[place].split(",")[0].strip("`") == str(option.default), place


def parameters(function):
    """Positional ones in their order, and the others in any."""
    found = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    positional = [p.name for p in found if p.kind is p.POSITIONAL_OR_KEYWORD]
    return positional, {p.name: (p.kind, p.default) for p in found}


def test_the_reference_has_the_signatures_of_the_code():
    owners = {
        "": lmdbvid,
        "store": lmdbvid.Store,
        "split": Split,
        "video": lmdbvid.Video,
        "dataset": lmdbvid.LMDBVideoDataset,
        "loader": lmdbvid.ClipLoader,
        "sampler": lmdbvid.EpochSampler,
    }
    signatures = re.findall(r"`(?:text\n)?(?:(\w+)\.)?(\w+)\(([^`]*)\)\n?`", REFERENCE)
    for owner, name, text in signatures:
        documented = {}
        exec(f"def function({text}): ...", documented)
        assert parameters(documented["function"]) == parameters(getattr(owners[owner], name)), name
    without = set(lmdbvid.__all__) - {name for owner, name, _ in signatures if not owner}
    assert {name for name in without if not name.endswith("Error")} == {"Video"}  # which only a Store makes
