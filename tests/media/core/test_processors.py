"""The core compiles cleanly for x86-64 and for ARM, and paints the same pixels on each, under qemu-user."""

from pathlib import Path

from .toolchain import CORE, compile_c, need_programs, run

CASES = 1500
PROCESSORS = {  # for each architecture, QEMU's name for a processor, and the code that the core picks on it
    "aarch64": {"cortex-a72": "neon"},
    "x86_64": {"max": "avx2", "Nehalem": "portable"},
}


def test_neon_avx2_and_portable_code_paint_the_same_pixels(tmp_path):
    need_programs(*(name for arch in PROCESSORS for name in (f"{arch}-linux-gnu-gcc", f"qemu-{arch}")))
    painting = [path for path in CORE.glob("*.c") if path.name != "module.c"]  # which needs a Python
    sources = [Path(__file__).with_name("paint_cases.c"), *painting]
    checksums = set()
    for arch, processors in PROCESSORS.items():
        program = compile_c(f"{arch}-linux-gnu-gcc", sources, tmp_path / arch, "-static")
        for processor, expected in processors.items():
            used, painted, checksum = run(f"qemu-{arch}", "-cpu", processor, program, CASES).split()
            assert used == expected
            assert int(painted) > 0.9 * CASES
            checksums.add(checksum)
    assert len(checksums) == 1
