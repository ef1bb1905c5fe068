"""Imports point down only. docs/architecture.md draws the layers."""

import ast
import graphlib
import importlib.util

import pytest

from tools.support.commands import ROOT, python

# A layer may import those after it. The modules beside them at the top of the package come last.
LAYERS = "cli viewer training commands edit sources packs lists media format io".split()  # noqa: SIM905
ONLY_IN = {"torch": {"training"}, "click": {"cli"}, "lmdb": {"io", "format", "sources"}}
NEVER_IN = {"lmdbvid.training": {"viewer"}, "av": {"format", "io"}, "PIL": {"format", "io"}}
STORAGE_FOR_MEDIA = {"lmdbvid.format.blob", "lmdbvid.format.spool"}
WRITING = (
    "format.writer",
    "io.bucket",
    "media.ingest",
    "media.audio.ingest",
    "media.remux",
    "edit",
    "commands",
)


def modules(package):
    """By name. A folder's __init__.py has the folder's name; the package's own only lists the exports."""
    paths = (path for path in (ROOT / package).rglob("*.py") if path != ROOT / package / "__init__.py")
    names = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in paths}
    return {name.removesuffix(".__init__"): path for name, path in names.items()}


MODULES = modules("lmdbvid")


def imports(path, for_typing=True):
    """The modules that a file names anywhere, in functions too."""
    package = ".".join(path.parent.relative_to(ROOT).parts)
    blocks = ast.parse(path.read_text()).body
    blocks = [one for one in blocks if for_typing or not ast.unparse(one).startswith("if TYPE_CHECKING:")]
    for node in (node for block in blocks for node in ast.walk(block)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield f"{base}.{alias.name}" if f"{base}.{alias.name}" in MODULES else base


def layer_of(name):
    return name.split(".")[1] if name.startswith("lmdbvid.") else None


def depth(layer):
    return LAYERS.index(layer) if layer in LAYERS else len(LAYERS)


def is_allowed(layer, imported):
    if depth(layer_of(imported)) < depth(layer):
        return False
    if layer not in ONLY_IN.get(imported.partition(".")[0], {layer}):
        return False
    if layer == "media" and layer_of(imported) in ("format", "io"):
        return imported in STORAGE_FOR_MEDIA
    return not any(
        f"{imported}.".startswith(f"{what}.") and layer in where for what, where in NEVER_IN.items()
    )


def test_imports_point_down():
    wrong = [
        f"{name} imports {imported}"
        for name, path in MODULES.items()
        for imported in imports(path)
        if name != "lmdbvid.__main__" and not is_allowed(layer_of(name), imported)
    ]
    assert not wrong
    assert {layer_of(name) for name in MODULES if name.count(".") > 1} == set(LAYERS)


def test_no_module_imports_itself_through_others():
    graph = {name: set(imports(path, for_typing=False)) - {name} for name, path in MODULES.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(MODULES)


@pytest.mark.parametrize("layer", ["training", "media"])
def test_the_parts_of_a_layer_form_no_cycle(layer):
    graph = {}
    for name, path in MODULES.items():
        if name.startswith(f"lmdbvid.{layer}."):
            part = name.split(".")[2]
            used = {other.split(".")[2] for other in imports(path) if layer_of(other) == layer}
            graph.setdefault(part, set()).update(used - {part})
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(graph)


def test_a_store_imports_nothing_that_writes(packed):
    script = "import sys, lmdbvid; lmdbvid.Store(sys.argv[1])[0].read([0]); print(*sys.modules)"
    loaded = python("-c", script, packed).split()
    assert "lmdbvid.packs.video" in loaded
    assert [name for name in loaded if name.startswith(tuple(f"lmdbvid.{part}" for part in WRITING))] == []


@pytest.mark.parametrize(
    ("folder", "never"),
    [("tools", ("tests", "benchmarks")), ("benchmarks", ("tests",)), ("tests", ("benchmarks",))],
)
def test_tests_and_benchmarks_share_only_what_tools_has(folder, never):
    used = {imported for path in modules(folder).values() for imported in imports(path)}
    assert [name for name in used if name.partition(".")[0] in never] == []
