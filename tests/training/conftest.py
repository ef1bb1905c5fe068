import importlib.util
import sys
import types
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def v2():
    """torchvision.transforms.v2: the installed one, or else the copy that tools/setup_env.py keeps aside.

    That copy's compiled operators do not load beside a CPU build of torch. The transforms use none of them,
    but the import fails where it declares their shapes, so that one module is left out.
    """
    aside = Path(sys.prefix) / "torchvision-aside"
    with pytest.MonkeyPatch.context() as patch:
        if aside.is_dir() and not importlib.util.find_spec("torchvision"):
            patch.syspath_prepend(aside)
            patch.setitem(sys.modules, "torchvision._meta_registrations", types.ModuleType("left_out"))
        return pytest.importorskip("torchvision.transforms.v2")
