"""Packs with streams and tables keep opening."""

import shutil

import numpy as np
import pytest
import torch

from lmdbvid import (
    Item,
    LMDBVideoDataset,
    Store,
    annotate,
    merge,
    pack,
    verify,
)
from lmdbvid.format import manifest
from lmdbvid.format import schema as format
from lmdbvid.io.local import LocalFolder
from tests.released.make_features import FEATURES, ROWS
from tools.support.media import image_bytes

NOT_RELEASED = {format.VERSIONS, format.RAGGED, "hash_prefix", "jpeg_index", "stretched", "tiles"}
both_packs = pytest.mark.parametrize("name", ["edited", "merged"])


def test_the_pack_uses_every_feature():
    header = next(Store(FEATURES / "edited").row_table.pack.part_files()).header
    used = {*header["features"], *manifest.read_stored(LocalFolder(FEATURES / "edited"))["features"]}
    assert used == format.FEATURES - NOT_RELEASED, "a released feature needs a pack of its own"


@both_packs
def test_its_streams_read_whole(name):
    store = Store(FEATURES / name)
    assert list(store.keys()) == ["episode", "heights", "cropped", "mpeg2.mp4", "thinned"]
    assert not verify(store.path, decode=True).problems
    for place, expected in np.load(FEATURES / "content.npz").items():
        key, stream = place.split("/")
        pixels = store[key].stream(stream).read()
        assert (pixels.dtype, pixels.shape) == (expected.dtype, expected.shape), place
        # FFmpeg rounds its way to RGB differently on other processors.
        tolerance = 3 if expected.shape[-1] == 3 else 0
        np.testing.assert_allclose(pixels.astype(float), expected, atol=tolerance, rtol=0, err_msg=place)
    episode = store["episode"]
    assert (episode.meta, episode.read_array("action").tolist()) == ({"task": "stack"}, [*range(12)])
    assert np.array_equal(episode.cut(4, 6).stream("mask").read(), episode.stream("mask").read([2]))


@both_packs
def test_its_tables_read_whole(name):
    store = Store(FEATURES / name)
    clips, kept = store.split("clips"), [n for n in range(ROWS) if n % 3 != 1]
    assert sorted(store.splits) == ["clips", "low"]
    assert clips.columns("row_id")["row_id"].tolist() == [n + 2 for n in kept]
    assert clips.columns("score")["score"].tolist() == [*kept[:-1], -7]
    assert [row.meta.get("text") for row in clips] == ["mended", None, *(f"row {n}" for n in kept[2:])]
    assert [clips.classes[row.label] for row in clips] == ["x" if n == 3 else "xy"[n % 2] for n in kept]
    assert [clips[0].meta[field] for field in ("is_good", "motion", "tags")] == [True, 0.5, ["a", {"b": 1}]]
    assert store.split("low").columns("row_id")["row_id"].tolist() == [2, 4, 5, 301]

    samples = LMDBVideoDataset(store.path, split="low", frames=0, fields=["latent"])
    first, last = samples[1]["latent"], samples[3]["latent"]
    assert (first.dtype, first.tolist()) == (torch.bfloat16, [[[0, 1, 2], [3, 4, 5]]])
    assert (last.dtype, last.tolist()) == (torch.float16, [0, 1, 2, 3])


@both_packs
def test_it_remembers_what_was_taken_out(name, tmp_path):
    path = shutil.copytree(FEATURES / name, tmp_path / name)
    annotate(path, [{"path": "episode"}], split="dropped")
    assert Store(path).split("dropped").columns("row_id")["row_id"].tolist() == [302]  # after all that it had
    items = [Item(key, image_bytes()) for key in ("taken-down", "new")]
    merge([path, pack(items, tmp_path / "more", workers=1).path], tmp_path / "both")
    assert ("taken-down" in Store(tmp_path / "both"), "new" in Store(tmp_path / "both")) == (False, True)
