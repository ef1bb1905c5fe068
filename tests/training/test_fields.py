"""Samples' fields: stored arrays as tensors, defaults, built-in names, and `frames=0`."""

import itertools
import json
import shutil

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, default_collate

from lmdbvid import (
    Audio,
    Buckets,
    BucketSampler,
    ClipLoader,
    DamagedPackError,
    InputError,
    Item,
    LMDBVideoDataset,
    Store,
    annotate,
    pack,
)
from lmdbvid.errors import UnknownKeyError
from lmdbvid.format.columns import ARRAY_TYPES, ColumnArray, ColumnFiles
from tests.media.test_audio import with_sound
from tools.support.media import image_bytes, write

ROWS = 10
SHORT = 4  # the first rows have 40 to 43 frames, and the others more
BUCKETS = Buckets({(8, 32, 32): 2, (44, 32, 32): 3})
SHAPES = {"scalar": (), "empty": (3, 0), "small": (2, 3), "large": (3, 4001)}


def made(row, shape=(16, 40, 40), dtype="bfloat16"):
    values = torch.randint(0, 100, shape, generator=torch.Generator().manual_seed(row))
    return (values % 2 if dtype == "bool" else values).to(getattr(torch, dtype))


def ragged(row):
    return made(row, (2 if row < SHORT else 11, 64, 64), "float32")


def same(found, expected):
    return (found.dtype, found.shape, found.tolist()) == (expected.dtype, expected.shape, expected.tolist())


def update(path, rows):
    annotate(path, rows, split="clips", update=True)


def latents(path, fields=("latent",), **options):
    return LMDBVideoDataset(path, split="clips", frames=0, fields=fields, **options)


@pytest.fixture(scope="module")
def curated(packed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("curated")
    path = shutil.copytree(packed, folder / "a.lmdb")
    rows = [{"path": key, "note": None, "boxes": [[1, 2]], "fps": 7} for key in Store(path).keys()]
    del rows[3]["fps"]
    annotate(path, write(folder / "a.jsonl", "\n".join(map(json.dumps, rows))), split="clips")
    update(path, ({"row_id": ROWS + n, "latent": made(n), "ragged": ragged(n)} for n in range(ROWS)))
    for name, shape in SHAPES.items():
        update(
            path,
            [{"row_id": ROWS + n} | {f"{name}_{t}": made(n, shape, t) for t in ARRAY_TYPES} for n in (0, 1)],
        )
    update(path, [{"row_id": ROWS + n, "text": f"clip {n}", "Aesthetic Score": n / 2} for n in range(8)])
    update(path, [{"row_id": ROWS + 7, "text": None}])
    return path


@pytest.fixture
def own(curated, tmp_path):
    return shutil.copytree(curated, tmp_path / "a.lmdb")


LOADERS = {
    "threads": lambda dataset, **options: ClipLoader(dataset, 2, processes=0, device="cpu", **options),
    "processes": lambda dataset, **options: ClipLoader(dataset, 2, processes=1, **options),
    "stock": lambda dataset, **options: DataLoader(dataset, 2, **options),
    "stock worker": lambda dataset, **options: DataLoader(dataset, 2, num_workers=1, **options),
}
any_loader = pytest.mark.parametrize("loader", LOADERS.values(), ids=LOADERS)


def test_a_sample_without_frames_decodes_nothing(curated, sent):
    sample = latents(curated, ["latent", "text", "row_id", "Aesthetic Score", "boxes", "key"])[3]
    assert same(sample.pop("latent"), made(3))
    expected = {"text": "clip 3", "row_id": ROWS + 3, "Aesthetic Score": 1.5, "boxes": [[1, 2]]}
    assert sample == {"label": -1, "index": 3, "key": "run/3.mp4", **expected}
    assert not sent


def test_a_sample_reads_only_its_own_arrays(curated, monkeypatch):
    sizes, read_into = [], ColumnFiles.read_into
    monkeypatch.setattr(ColumnFiles, "read_into", lambda *a: sizes.append(a[1].size) or read_into(*a))
    sample = LMDBVideoDataset(curated, split="clips", frames=2, fields=["latent", "text"])[0]
    assert sizes == [made(0).nbytes]
    assert len(sample["video"]) == 2 and same(sample["latent"], made(0))


@any_loader
def test_every_dtype_and_shape(curated, loader):
    cases = {f"{name}_{t}": (shape, t) for name, shape in SHAPES.items() for t in ARRAY_TYPES}
    batch = next(iter(loader(torch.utils.data.Subset(latents(curated, list(cases)), [0, 1]))))
    for name, case in cases.items():
        assert same(batch[name], torch.stack([made(0, *case), made(1, *case)])), name


def collate_and_compare_addresses(samples):
    batch = default_collate(samples)
    in_place = [row.data_ptr() for row in batch["latent"]] == [one["latent"].data_ptr() for one in samples]
    return batch | {"in_place": in_place}


@any_loader
def test_arrays_are_read_into_the_batch_and_kept_batches_stay(curated, loader):
    batches = list(loader(latents(curated), collate_fn=collate_and_compare_addresses))
    assert all(batch["in_place"] for batch in batches)
    assert torch.equal(torch.cat([b["latent"] for b in batches]), torch.stack([*map(made, range(ROWS))]))


def test_defaults_fill_what_is_missing_or_null(curated):
    blank, tags = made(99, (3, 4001), "float32"), [["a"]]
    defaults = {"text": "", "note": "none", "large_float32": blank.numpy(), "tags": tags}
    dataset = latents(curated, list(defaults), defaults=defaults)
    assert [dataset[n]["text"] for n in (6, 7, 8)] == ["clip 6", "", ""]
    dataset[2]["large_float32"].zero_()
    dataset[2]["tags"][0].append("b")
    batch = next(iter(DataLoader(dataset, 3)))
    assert same(batch["large_float32"][2], made(99, (3, 4001), "float32"))
    assert same(batch["large_float32"][1], made(1, (3, 4001), "float32"))
    assert (batch["tags"], batch["note"]) == ([[["a"]]] * 3, ["none"] * 3)


def test_without_a_default_the_error_names_the_row(curated):
    dataset = latents(curated, ["note", "text"], on_error="resample")
    assert dataset[0]["note"] is None  # as the list has it
    for row, lack in ((7, "has null for the field"), (8, "has no field")):
        with pytest.raises(
            UnknownKeyError, match=f"{row}.mp4' .row_id {ROWS + row} of the split 'clips'. {lack}"
        ):
            dataset[row]
    with pytest.raises(UnknownKeyError, match=r"defaults=\{'text'"):
        LMDBVideoDataset(curated, frames=0, fields=["text"])[0]


def test_the_lists_own_field_comes_before_a_built_in_one(curated):
    dataset = latents(curated, ["fps", "num_frames"])
    assert (dataset[2]["fps"], dataset[2]["num_frames"]) == (7, 42)
    with pytest.raises(UnknownKeyError, match="no field 'fps'"):
        dataset[3]
    assert LMDBVideoDataset(curated, frames=0, fields=["fps"])[3]["fps"] == 30


def test_a_picker_may_read_and_change_meta(curated):
    def picker(video, rng):
        video.meta["text"] += "!"
        return [0]

    sample = LMDBVideoDataset(curated, split="clips", frames=picker, fields=["text", "latent"])[1]
    assert sample["text"] == "clip 1!" and same(sample["latent"], made(1))


def test_what_cannot_be_batched_says_why(curated):
    with pytest.raises(InputError, match=r"Cannot batch 'ragged'.*BucketSampler"):
        list(DataLoader(latents(curated, ["ragged"]), ROWS))
    with pytest.raises(InputError, match="a tensor as its default"):
        list(DataLoader(latents(curated, ["small_int8"], defaults={"small_int8": 0}), ROWS))
    samples = next(iter(ClipLoader(latents(curated, ["ragged"]), ROWS, collate_fn=list)))
    assert all(torch.equal(sample["ragged"], ragged(n)) for n, sample in enumerate(samples))


def test_buckets_of_latents_resume(curated):
    dataset = latents(curated, ["ragged", "row_id"])
    whole, first, second = (ClipLoader(dataset, sampler=BucketSampler(dataset, BUCKETS)) for _ in range(3))
    batches = list(itertools.islice(first, 2))
    second.load_state_dict(first.state_dict())
    batches += second
    assert [batch["row_id"].tolist() for batch in batches] == [batch["row_id"].tolist() for batch in whole]
    found = {
        int(n) - ROWS: one
        for batch in batches
        for n, one in zip(batch["row_id"], batch["ragged"], strict=True)
    }
    assert all(torch.equal(found[n], ragged(n)) for n in range(ROWS))


@pytest.mark.parametrize("part", ["bytes", "shape"])
def test_a_damaged_array_is_refused_or_replaced_by_one_that_fits(own, part):
    video = Store(own).split("clips")[1]
    array = video.row.get("ragged")
    assert isinstance(array, ColumnArray)
    ref = array.data if part == "bytes" else video.row.own_fields()["ragged"].description
    with open(own / f"columns-{ref.file:016x}.bin", "r+b") as file:
        file.seek(ref.offset + 2)
        file.write(b"\xff")
    with pytest.raises(DamagedPackError):
        latents(own, ["ragged"])[1]
    dataset = latents(own, ["ragged", "row_id"], on_error="resample")
    loader = ClipLoader(dataset, sampler=BucketSampler(dataset, BUCKETS), processes=0)
    with pytest.warns(UserWarning, match="instead of item 1"):
        batches = [batch for _ in range(5) for batch in loader]
    for batch in batches:
        assert torch.equal(batch["ragged"], torch.stack([ragged(int(n) - ROWS) for n in batch["row_id"]]))


def test_a_stand_in_has_the_same_shapes_though_other_videos_are_more_alike(own):
    update(own, [{"row_id": ROWS + n, "latent": made(n, (5,))} for n in (0, 9)])
    ref = Store(own).split("clips")[0].row.get("latent").data
    with open(own / f"columns-{ref.file:016x}.bin", "r+b") as file:
        file.seek(ref.offset)
        file.write(b"\xff\xff")
    with pytest.warns(UserWarning, match="Using item 9"):
        assert same(latents(own, on_error="resample")[0]["latent"], made(9, (5,)))


class Changed(LMDBVideoDataset):
    def __getitem__(self, index):
        sample = super().__getitem__(index)
        other = super().__getitem__(1 - index)["latent"]
        return {
            "latent": sample["latent"][2:, ::2],
            "other": other,
            "conj": sample["large_complex64"].mul_(1j).conj(),
        }


@any_loader
def test_a_subclass_may_change_arrays_and_read_twice(curated, loader):
    dataset = Changed(curated, split="clips", frames=0, fields=["latent", "large_complex64"])
    batch = next(iter(loader(torch.utils.data.Subset(dataset, [0, 1]))))
    for n in (0, 1):
        assert torch.equal(batch["latent"][n], made(n)[2:, ::2])
        assert torch.equal(batch["other"][n], made(1 - n))
        assert torch.equal(batch["conj"][n], made(n, SHAPES["large"], "complex64") * -1j)


def test_sound_without_frames(tmp_path):
    items = [
        Item("a.mkv", with_sound(tmp_path / "a.mkv", "pcm_s16le", 16000)),
        Item("b.wav", with_sound(tmp_path / "b.wav", "pcm_s16le", 16000, video=None)),
        Item("c.png", image_bytes(), meta={"tags": [1, 2]}, arrays={"state": np.zeros((1, 2))}),
    ]
    store = Store(pack(items, tmp_path / "a.lmdb", audio_files=True, workers=1).path)
    assert np.array_equal(LMDBVideoDataset(store, frames=0, audio=Audio())[0]["audio"], store[0].read_audio())
    batch = next(iter(DataLoader(LMDBVideoDataset(store, frames=0, audio=Audio(seconds=1)), 3)))
    assert "video" not in batch and batch["has_audio"].tolist() == [True, True, False]
    assert LMDBVideoDataset(store, frames=0, fields=["tags"])[2]["tags"] == [1, 2]
    with pytest.raises(InputError, match="a row for each frame"):
        LMDBVideoDataset(store, frames=0, fields=["state"])[2]


def test_options_that_need_pixels_are_refused(curated):
    for name, value in {"crop": 8, "transform": abs, "streams": ["video"], "layout": "CTHW"}.items():
        with pytest.raises(InputError, match=f"{name}= has nothing to work on"):
            latents(curated, **{name: value})
    dataset = latents(curated)
    for options in ({"dtype": torch.float16}, {"mean": 0.5}, {"decoder": "cuda"}):
        with pytest.raises(InputError, match="frames=0"):
            ClipLoader(dataset, **options)
    dataset.crop = 8
    with pytest.raises(InputError, match="crop= has nothing"):
        dataset[0]
    with pytest.raises(InputError, match="not among fields"):
        latents(curated, defaults={"txt": ""})
