"""What a sample costs besides decoding, beside another release: python -m benchmarks.fixed_cost CHECKOUT

CHECKOUT is a clone at release 0.1 with its core built. The frames have 16x16 pixels.
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.support.common import ROOT, parser, publish_measured
from tools.sample_media import panning, scene, write_video
from tools.support.report import table

SAMPLES = {
    "clip": "16 frames of H.264, with a random resized crop",
    "timestep": "2 frames of two cameras, and an array",
    "image": "a JPEG, with a random resized crop",
}
WAYS = {"alone": "dataset[i]", "batches": "DataLoader, batch 32"}
SIDE = 16


class Reader:
    """A process that reads with one checkout's lmdbvid."""

    def __init__(self, checkout: Path, media: Path, packs: Path) -> None:
        self._process = subprocess.Popen(
            [sys.executable, str(ROOT / "benchmarks" / "support" / "tiny_reader.py"), str(media), str(packs)],
            env=os.environ | {"PYTHONPATH": str(checkout)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def microseconds(self, sample: str, way: str) -> float:
        print(sample, way, file=self._process.stdin, flush=True)
        return float(self._process.stdout.readline())

    def close(self) -> None:
        self._process.communicate()


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("checkout", type=Path)
    arguments.add_argument("--rounds", type=int, default=15)
    options, rows = arguments.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        media = Path(scratch)
        write_video(media / "clip.mp4", panning(128, (SIDE, SIDE), seed=0), options={"g": "16"})
        write_video(media / "timestep.mp4", panning(100, (SIDE, SIDE), seed=0), options={"g": "2"})
        Image.fromarray(scene(SIDE, SIDE, np.random.default_rng(0))).save(media / "image.jpg")
        old, new = Reader(options.checkout, media, media / "old"), Reader(ROOT, media, media / "new")
        for sample, description in SAMPLES.items():
            for way, title in WAYS.items():
                turns = [(old, "decoding"), (old, way), (new, way)]
                rounds = [
                    [reader.microseconds(sample, what) for reader, what in turns]
                    for _ in range(options.rounds)
                ]
                decoding, before, now = map(statistics.median, zip(*rounds, strict=True))
                low, middle, high = statistics.quantiles(
                    (now - own) / (then - own) for own, then, now in rounds
                )
                share = f"{middle:.2f} ({low:.2f} to {high:.2f})"
                rows.append([description, title, round(decoding), round(before), round(now), share])
        old.close()
        new.close()
    head = ["sample", "read by", "decoding, µs", "all in 0.1, µs", "all now, µs", "the rest, now over 0.1"]
    publish_measured("performance.md", "fixed-cost", table(head, rows), options.docs)


if __name__ == "__main__":
    main()
