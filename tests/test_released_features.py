"""Released packs with streams, tables and versions keep opening."""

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
from tests.released.make_versions import BOXES, SECRET, VERSIONS
from tools.support.media import image_bytes

both_packs = pytest.mark.parametrize("name", ["edited", "merged"])


def test_the_packs_use_every_feature():
    used = set()
    for path in (FEATURES / "edited", VERSIONS / "pack"):
        used.update(manifest.read_stored(LocalFolder(path))["features"])
        for file in Store(path).row_table.pack.part_files():
            used.update(file.header["features"])
    names = {feature.partition(":")[0] for feature in used}
    assert names == format.FEATURES, "a released feature needs a pack of its own"


def assert_pixels(store, content):
    assert not verify(store.path, decode=True).problems
    for place, expected in np.load(content).items():
        key, stream = place.split("/")
        pixels = store[key].stream(stream).read()
        assert (pixels.dtype, pixels.shape) == (expected.dtype, expected.shape), place
        # FFmpeg rounds its way to RGB differently on other processors.
        tolerance = 3 if expected.shape[-1] == 3 else 0
        np.testing.assert_allclose(pixels.astype(float), expected, atol=tolerance, rtol=0, err_msg=place)


@both_packs
def test_its_streams_read_whole(name):
    store = Store(FEATURES / name)
    assert list(store.keys()) == ["episode", "heights", "cropped", "mpeg2.mp4", "thinned"]
    assert_pixels(store, FEATURES / "content.npz")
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


def test_the_media_of_release_2_read_whole():
    store = Store(VERSIONS / "pack")
    assert list(store.keys()) == ["plain", "wide", "hdr", "photo", "arrays", "lossless", "changed"]
    assert_pixels(Store(store, colors="stored"), VERSIONS / "content.npz")
    assert [boxes.tolist() for boxes in store["plain"].read_array("boxes")] == BOXES
    assert (store["wide"].true_size, store["lossless"].codec) == ((16, 48), "lossless")
    shown = np.load(VERSIONS / "hdr_shown.npy").astype(int)
    assert (
        np.abs(store["hdr"].read() - shown).mean()
        < 1
        < np.abs(shown - Store(store, colors="stored")["hdr"].read()).mean()
    )
    assert np.array_equal(store["photo"].read(crop=(20, 35, 9, 9)), store["photo"].read()[:, 20:29, 35:44])


def test_the_versions_of_release_2_read_whole():
    def rows(split, version=None):
        table = Store(VERSIONS / "pack", version=version).split(split).table(["row_id", "key", "score"])
        return [tuple(row.values()) for row in table.to_pylist()]

    assert rows("pairs") == [(15, "plain", 1), (17, None, 3), (18, "hdr", 40)]
    assert rows("best") == rows("pairs")[1:]
    assert rows("pairs", "listed") == rows("pairs")[:2]
    first, _, last = Store(VERSIONS / "pack").split("pairs")
    assert ([video.key for video in first.media["others"]], first.meta["source"]) == (
        ["wide", "photo"],
        "made",
    )
    assert last.meta["latent"].tolist() == [0, 1, 2, 3]
    before, after = (Store(VERSIONS / "pack", version=n)["changed"].read() for n in (2, 3))
    assert not np.array_equal(before, after)
    assert not any(SECRET.encode() in file.read_bytes() for file in (VERSIONS / "pack").iterdir())
