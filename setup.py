"""The compiled core. Everything else about the package is in pyproject.toml."""

import os
import re
import sys
import sysconfig
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CORE = Path("lmdbvid/media/core")

core = Extension(
    "lmdbvid.media.core._core",
    sources=sorted(map(str, CORE.glob("*.c"))),
    # Without fused multiply-adds, every processor works out the same filter weights.
    extra_compile_args=["-std=gnu11", "-O3", "-ffp-contract=off", "-fvisibility=hidden"],
    libraries=["dl", "m"],
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
    py_limited_api=True,
    optional=not os.environ.get("LMDBVID_REQUIRE_CORE"),  # without a compiler, the plain path reads
)


class BuildCore(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        """Python 3.15 would add the platform to the name, by which the Makefile knows the core."""
        return re.sub(r"\.abi3-[^.]*", ".abi3", super().get_ext_filename(fullname))


if __name__ == "__main__":
    # A wheel takes all that is in the build folder: in a reused one, deleted modules and an old core too.
    with tempfile.TemporaryDirectory() as build_folder:
        options = {"build": {"build_base": build_folder}}
        if not sysconfig.get_config_var("Py_GIL_DISABLED"):  # a free-threaded Python has no stable ABI
            # It serves later Pythons, but no earlier one: newer headers leave out what those need.
            options["bdist_wheel"] = {"py_limited_api": f"cp3{sys.version_info.minor}"}
        setup(ext_modules=[core], cmdclass={"build_ext": BuildCore}, options=options)
