"""Run libFuzzer on one of the core's decoders, from generated inputs: python -m tools.fuzz jpeg"""

import argparse
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from lmdbvid.media.pixels.painter import Model
from tools.support.jpegs import random_jpeg
from tools.support.tiles import random_tiles

ROOT = Path(__file__).resolve().parent.parent
CORE, TARGETS = ROOT / "lmdbvid" / "media" / "core", ROOT / "tests" / "media" / "core"
FAILURES = TARGETS / "fuzzed"


def sources(target: str) -> list[Path]:
    own = {"jpeg": ["jpeg.c", "jpeg_header.c", "huffman.c"], "tiles": ["tiles.c"]}[target]
    return [TARGETS / f"fuzz_{target}.c", *(CORE / name for name in own), *CORE.glob("rows_*.c")]


def generated_input(target: str, rng: np.random.Generator) -> bytes:
    if target == "jpeg":
        return random_jpeg(rng, longest=64) + rng.bytes(8)
    shape, layout, _, tiles = random_tiles(rng, sides=[1, 2, 3, 15, 16, 17, 33, 130])
    return struct.pack("<2H5B", *shape, *layout[:3], 1 + (layout.bits > 8), layout.model == Model.RGB) + tiles


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=["jpeg", "tiles"])
    parser.add_argument("--minutes", type=float, default=20)
    options, rng = parser.parse_args(), np.random.default_rng()
    with tempfile.TemporaryDirectory() as scratch:
        program, inputs = Path(scratch, "fuzzer"), Path(scratch, "inputs")
        flags = ["-O2", "-g", "-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"]
        subprocess.run(["clang", *flags, "-I", CORE, *sources(options.target), "-o", program], check=True)
        inputs.mkdir()
        for number in range(200):
            (inputs / str(number)).write_bytes(generated_input(options.target, rng))
        FAILURES.mkdir(exist_ok=True)
        limits = [f"-max_total_time={round(60 * options.minutes)}", "-max_len=30000", "-timeout=10"]
        sys.exit(
            subprocess.run(
                [program, inputs, *limits, f"-artifact_prefix={FAILURES}/{options.target}-"]
            ).returncode
        )


if __name__ == "__main__":
    main()
