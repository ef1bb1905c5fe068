"""Frames of the lossless codec, of every layout."""

import numpy as np

from lmdbvid.media.pixels.painter import Layout, Model
from lmdbvid.media.tiles import codec

SIDES = (1, 2, 3, 15, 16, 17, 127, 128, 129, 130, 255, 257)


def random_tiles(rng, sides=SIDES):
    """The shape, the layout, the samples, and their tiles."""
    shape, bits = tuple(rng.choice(sides, 2).tolist()), int(rng.choice([8, 8, 10, 16]))
    if rng.random() < 0.3:
        layout = Layout(int(rng.integers(3, 5)), 0, 0, bits, Model.RGB)
    else:
        layout = Layout(int(rng.choice([1, 2, 3, 3, 4])), *rng.integers(3, size=2).tolist(), bits, Model.YUV)
    planes = []
    for plane in codec.split_planes(bytes(8 * shape[0] * shape[1]), shape, layout):
        noise = rng.integers(0, 1 << rng.integers(bits + 1, size=(len(plane), 1)), plane.shape)
        planes.append((noise + np.arange(plane.shape[1]) * rng.integers(3)).astype(plane.dtype))
    packet, _ = codec.encode(planes, layout)
    num_tiles = -(-shape[0] // codec.TILE_SIDE) * -(-shape[1] // codec.TILE_SIDE)
    return shape, layout, b"".join(map(bytes, planes)), packet[num_tiles * codec.ENTRY.itemsize :]
