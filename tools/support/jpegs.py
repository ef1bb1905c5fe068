"""JPEGs of every kind that gets an index."""

import io
import math

import numpy as np
from PIL import Image

from tools.sample_media import scene


def random_jpeg(rng, longest=260, mode=None, **options):
    height, width = (int(longest ** math.sqrt(rng.random())) for _ in "hw")
    contents = [
        lambda: scene(max(height, 16), max(width, 16), rng)[:height, :width],
        lambda: rng.integers(0, 256, (height, width, 3), np.uint8),
        lambda: rng.integers(0, 2, (height, width, 3), np.uint8) * 255,  # which takes values to their limits
        lambda: np.full((height, width, 3), rng.integers(0, 256, 3), np.uint8),
    ]
    image = Image.fromarray(contents[rng.integers(4)]()).convert(mode or str(rng.choice(["RGB"] * 4 + ["L"])))
    options["quality"] = int(rng.choice([3, 30, 75, 90, 100]))
    options["subsampling"] = int(rng.integers(3))
    # Pillow cannot optimise a file that is larger than it expects.
    options["optimize"] = bool(rng.integers(2)) and options["quality"] < 90
    options["restart_marker_blocks"] = int(rng.choice([0, 0, 1, 2, 7, 40]))
    file = io.BytesIO()
    image.save(file, "JPEG", **options)
    return file.getvalue()
