"""Packs and programs from earlier releases keep working."""

import json
from pathlib import Path

import numpy as np
import pytest

from lmdbvid import Store, verify
from lmdbvid.format.schema import Flag
from tests.released import handwritten_format1
from tools.support.commands import python

RELEASED = Path(__file__).parent / "released"
FORMAT1 = RELEASED / "format1"


def some(count):
    """The frames whose pixels are kept. The packs' own hashes cover the others."""
    return sorted({*range(min(count, 8)), count // 2, count - 1})


def facts(store):
    def of(rows):
        names = ("key", "label", "meta", "first_frame", "num_frames", "height", "width", "fps", "duration")
        names += ("codec", "damage", "has_audio", "streams", "arrays")
        videos = [
            {name: getattr(video, name) for name in names}
            | {"times": video.timestamps[-12:].round(6).tolist()}
            for video in rows
        ]
        columns = rows.columns("label", "num_frames", "height", "width", "fps", "seconds")
        return {"classes": rows.classes, "videos": videos, **{k: v.tolist() for k, v in columns.items()}}

    splits = {
        name: of(split := store.split(name)) | {"unmatched": [*split.unmatched()]} for name in store.splits
    }
    return json.loads(json.dumps({**of(store), "skipped": [*store.skipped()], "splits": splits}))


@pytest.mark.parametrize("name", ["single", "parts"])
def test_format_1_reads_whole(name):
    store, content = Store(FORMAT1 / name), np.load(FORMAT1 / "content.npz")
    assert facts(store) == json.loads((FORMAT1 / "facts.json").read_text())[name]
    assert not verify(store.path, decode=True).problems
    for key in store.keys():
        for stream in store[key].streams:
            video, expected = store[key].stream(stream), content[ascii(f"{key}/{stream}")]
            pixels = video.read(some(len(expected) if video.damage else video.num_frames))
            # FFmpeg rounds its way to RGB differently on other processors.
            np.testing.assert_allclose(pixels.astype(int), expected, atol=3, err_msg=ascii(key))


def test_format_1_has_every_kind_of_item():
    store = Store(FORMAT1 / "single")
    assert np.bitwise_or.reduce(
        [row["flags"] for page in store.row_table.pages() for row in page]
    ) & 63 == Flag(63)
    sound = np.load(FORMAT1 / "content.npz")["sound"]
    for key in ("sound.mp4", "audio.m4a"):
        np.testing.assert_allclose(
            store[key].read_audio(0.25, seconds=0.25, rate=8000, channels=2), sound, atol=0.01
        )
    assert store["cameras"].read_array("small").tolist() == [*range(12)]
    assert store["cameras"].read_array("paged").ravel().tolist() == [*range(12 * 700)]


def test_a_file_written_from_the_specification_reads(tmp_path):
    store = Store(handwritten_format1.write(tmp_path))
    stored = np.frombuffer(b"".join(handwritten_format1.FRAMES), np.uint8).reshape(2, 2, 3, 3)
    video, row = store["cat/walk"], store.split("end")[0]
    assert np.array_equal(video.read(), stored[:, :, ::-1])
    assert (store.classes[video.label], video.timestamps.tolist(), video.duration) == ("cat", [0, 0.25], 0.5)
    assert video.read_array("speed").tolist() == [0.5, 1.5]
    assert np.array_equal(row.read(), stored[1:, :, ::-1])
    assert (row.label, row.start_time, row.meta["place"], row.meta["text"]) == (0, 0.25, "garden", "it stops")
    assert list(store.skipped()) == [("dog/bad", "it is empty")]
    assert list(store.split("end").unmatched()) == [("lost", "no file has this name")]
    assert (store.info()["frames"], verify(tmp_path, decode=True).problems) == (2, {})


@pytest.fixture(scope="module")
def printed():
    """What one program printed under release f55f876, and what it prints now."""
    before = json.loads((RELEASED / "program_f55f876.json").read_text())
    now = json.loads(python("-m", "tests.released.program_f55f876"))
    for _, state in now["orders"].values():
        for name in ("rows", "version"):  # a state now also says which rows it counts in
            state.pop(name, None)
    for name, samples in now["samples"].items():
        for sample in samples if name != "windows" else ():
            del sample["is_pad"]
    # Short videos no longer go into the bucket of images, which moves the batches of the other.
    for printed in (before, now):
        batches, _ = printed["orders"]["buckets"]
        printed["orders"]["buckets"] = sorted(batch for batch in batches if len(batch) == 3)
    return before, now


@pytest.mark.parametrize("part", ["rows", "orders", "samples", "pixels"])
def test_a_released_program_prints_the_same(part, printed):
    before, now = printed
    if part == "pixels" and now["libraries"] != before["libraries"]:
        pytest.skip("PyAV or Pillow round differently here than where the pixels were recorded")
    assert now[part] == before[part]
