"""Imports point down only. docs/architecture.md draws the layers."""

import ast
import importlib.util

from .commands import ROOT

# A layer may import those after it. The modules beside them at the top of the package come last.
LAYERS = ["cli", "viewer", "training", "store", "packing", "sources", "media", "storage"]
ONLY_IN = {"torch": {"training"}, "click": {"cli"}, "lmdb": {"storage", "packing", "sources"}}
NEVER_IN = {"lmdbvid.storage": "media", "lmdbvid.training": "viewer", "av": "storage", "PIL": "storage"}


def imports(path):
    package = ".".join(path.relative_to(ROOT).parent.parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def depth(name):
    return LAYERS.index(name) if name in LAYERS else len(LAYERS)


def test_imports_point_down():
    wrong, seen = [], set()
    for path in (ROOT / "lmdbvid").rglob("*.py"):
        layer = path.relative_to(ROOT).parts[1]
        if layer in ("__init__.py", "__main__.py"):
            continue
        seen.add(layer)
        for name in imports(path):
            top, _, rest = name.partition(".")
            upward = top == "lmdbvid" and depth(rest.partition(".")[0]) < depth(layer)
            barred = any(
                f"{name}.".startswith(f"{what}.") and layer == where for what, where in NEVER_IN.items()
            )
            if upward or barred or layer not in ONLY_IN.get(top, {layer}):
                wrong.append(f"{path.relative_to(ROOT)} imports {name}")
    assert not wrong
    assert {name for name in seen if not name.endswith(".py")} == set(LAYERS)
