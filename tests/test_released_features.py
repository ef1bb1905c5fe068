"""Packs with streams and tables keep opening, and the first release reads or refuses what we write now."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest
import torch

from lmdbvid import (
    Item,
    LMDBVideoDataset,
    Store,
    Stream,
    annotate,
    finish,
    merge,
    pack,
    remove,
    select,
    verify,
)
from lmdbvid.storage import format, manifest
from lmdbvid.storage.catalogue import Catalogue
from lmdbvid.storage.files.local import LocalFolder
from tests.media.test_container_crop import cropped_file
from tests.released.make_features import FEATURES, ROWS
from tests.support.commands import ROOT, cli, python
from tests.support.media import encode, image_bytes, numbered_frames
from tests.support.values import image_file, noise

FIRST_RELEASE = "f55f876"
both_packs = pytest.mark.parametrize("name", ["edited", "merged"])


def test_the_pack_uses_every_feature():
    header = Catalogue(LocalFolder(FEATURES / "edited"), format.DATA_FILE).header
    used = {*header["features"], *manifest.load(FEATURES / "edited")["features"]}
    assert used == format.FEATURES, "a new feature needs a released pack of its own"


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
    assert Store(path).split("dropped").columns("row_id")["row_id"].tolist() == [1]
    items = [Item(key, image_bytes()) for key in ("taken-down", "new")]
    merge([path, pack(items, tmp_path / "more", workers=1).path], tmp_path / "both")
    assert ("taken-down" in Store(tmp_path / "both"), "new" in Store(tmp_path / "both")) == (False, True)


# It uses only what the first release offered, and prints all that it can read of each pack, or the refusal.
READER = """
import hashlib, json, pathlib, sys
import lmdbvid

def describe(video):
    arrays = [video.stream(name).read() for name in video.streams]
    arrays += [video.timestamps, *map(video.read_array, video.arrays)]
    digests = [hashlib.md5(array.tobytes()).hexdigest() for array in arrays]
    return [video.key, video.label, video.meta, video.first_frame, digests]

def read(path):
    store = lmdbvid.Store(path)
    tables = [store, *map(store.split, store.splits)]
    problems = lmdbvid.verify(path, decode=True, workers=1, progress=False).problems
    return [problems, *([table.classes, *map(describe, table)] for table in tables)]

if __name__ == "__main__":
    found = {"package": lmdbvid.__file__}
    for path in map(pathlib.Path, sys.argv[1:]):
        try:
            found[path.name] = read(path)
        except lmdbvid.PackError as error:
            found[path.name] = str(error)
    print(json.dumps(found))
"""
READABLE = ["plain", "transcoded", "mpeg2", "span", "annotated", "appended", "parts", "merged-after-remove"]
REFUSED = {
    "raw": "raw",
    "raw-appended": "raw",
    "cropped": "container_crop",
    "arrays": "columns",
    "updated": "columns",
    "selected": "columns",
    "removed": "columns",
}


@pytest.fixture(scope="module")
def new_packs(tmp_path_factory):
    root = tmp_path_factory.mktemp("new")
    video, quiet = encode(root / "in.mp4", frames=45, size=(32, 48), options={"g": "15"}), {"workers": 1}
    items = [
        Item("video", video, "a", {"text": "one"}, {"step": np.arange(45)}),
        Item("image", image_bytes("JPEG"), "b"),
        Item("frames", numbered_frames(3), "a"),
    ]
    mask = Item("mask", Stream(image_file(noise((8, 8, 1))), raw=True))
    rows = [{"path": "video", "start": 0.5, "end": 1, "score": 1}, {"path": "image", "score": 2}]

    def copy_of(source, name):
        return shutil.copytree(root / source, root / name)

    pack(items, root / "plain", **quiet)
    pack(items, root / "transcoded", transcode=True, fps=10, short_side=16, **quiet)
    pack(items, root / "mpeg2", transcode=True, codec="mpeg2", **quiet)
    pack([Item("span", Stream(video, start=0.6, end=1.2))], root / "span", **quiet)
    for part in ("0/2", "1/2"):
        pack(items, root / "parts", part=part, **quiet)
    finish(root / "parts")
    annotate(copy_of("plain", "annotated"), rows, split="clips")
    pack([Item("more", video, "c")], copy_of("annotated", "appended"), append=True, **quiet)

    pack([mask], root / "raw", **quiet)
    pack([mask], copy_of("plain", "raw-appended"), append=True, **quiet)
    pack([Item("a", cropped_file(root, "mp4")[0])], root / "cropped", container_crop=True, **quiet)
    annotate(copy_of("plain", "arrays"), [{"path": "video", "latent": np.eye(2)}])
    annotate(copy_of("annotated", "updated"), [{"row_id": 0, "score": 5}], split="clips", update=True)
    select(copy_of("annotated", "selected"), "good", source="clips", where="score > 1")
    remove(copy_of("annotated", "removed"), ["image"])
    assert cli("merge", root / "removed", root / "merged-after-remove").exit_code == 0
    return root


@pytest.fixture(scope="module")
def read_by_first_release(new_packs, tmp_path_factory):
    checkout = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", FIRST_RELEASE, "lmdbvid"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs a clone with the project's history")
    subprocess.run(["tar", "-x"], cwd=checkout, input=archive.stdout, check=True)
    paths = [new_packs / name for name in [*READABLE, *REFUSED]]
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    found = json.loads(python("-c", READER, *paths, cwd=checkout, env=environment))
    assert found["package"].startswith(str(checkout))
    return found


def test_the_first_release_reads_a_pack_without_new_features(new_packs, read_by_first_release):
    now = json.loads(python("-c", READER, *(new_packs / name for name in READABLE)))
    for name in READABLE:
        assert now[name][0] == {}, name
        assert read_by_first_release[name] == now[name], name


@pytest.mark.parametrize(("name", "feature"), REFUSED.items())
def test_the_first_release_refuses_the_others(name, feature, read_by_first_release):
    assert feature in read_by_first_release[name]
    assert "Upgrade lmdbvid" in read_by_first_release[name]
