"""The recipes of docs/frameworks.md, which are the scripts in examples/frameworks/."""

import importlib.util
import itertools
import json
import math
import re

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from examples.frameworks import with_numpy
from lmdbvid import Clip, ClipLoader, EpochSampler, InputError, LMDBVideoDataset, RandomResizedCrop, Store
from tests.training.recipes import run_recipe
from tests.training.recipes.run_recipe import RECIPES, describe
from tools.support.commands import LOOPBACK, ROOT, free_port, python

EPOCHS, STEPS = 4, 12  # each of two ranks has 5 of the 10 clips, so an epoch is batches of 2, 2 and 1
COSINE = [1e-3 * (1 + math.cos(math.pi * step / STEPS)) / 2 for step in range(STEPS)]
LINEAR = [5e-5 * (1 - step / STEPS) for step in range(STEPS)]

TRAINERS_SEED = 42


def plain_batches(pack, rank, seed):
    """What a rank should get, by way of no framework and no ClipLoader."""
    dataset = LMDBVideoDataset(pack, frames=Clip(4), crop=RandomResizedCrop(32))
    sampler = EpochSampler(dataset, seed=seed, rank=rank, world_size=2)
    for epoch in range(EPOCHS):
        sampler.set_epoch(epoch)
        yield from map(describe, DataLoader(dataset, 2, sampler=sampler))


@pytest.mark.parametrize(
    ("recipe", "framework", "num_packs", "rates", "resumed_from"),
    [
        ("with_lightning", "lightning", 2, COSINE, [2, 3, 4, 6, 8]),
        ("with_lightning_stock", "lightning", 2, COSINE, [2, 3, 4, 6, 8]),
        ("with_accelerate", "accelerate", 1, COSINE, [2, 2, 4, 6, 8]),
        ("with_trainer", "transformers", 2, LINEAR, [2, 2, 4, 6, 8]),
    ],
    ids=["lightning", "lightning_stock", "accelerate", "trainer"],
)
def test_a_stopped_run_on_two_ranks_equals_a_whole_one(
    recipe, framework, num_packs, rates, resumed_from, packed, tmp_path
):
    if not importlib.util.find_spec(framework):
        pytest.skip(f"needs {framework}")
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", 2]
    address = ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    arguments = [run_recipe.__file__, recipe, tmp_path, *[packed] * num_packs]
    environment = LOOPBACK | {"CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}
    python(*torchrun, *address, *arguments, env=environment, cwd=tmp_path)

    ranks = [json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in range(2)]
    for rank, runs in enumerate(ranks):
        whole, pieces = runs["whole"], runs["pieces"]
        batches = [{name: step[name] for name in ("keys", "frames", "pixels")} for step in whole]
        assert batches == list(plain_batches(packed, rank, TRAINERS_SEED if recipe == "with_trainer" else 0))
        assert [step["rate"] for step in whole] == pytest.approx(rates)
        starts, ends = [0, *resumed_from], [*run_recipe.STOP_AFTER_STEPS, STEPS]
        assert pieces == [whole[start:end] for start, end in zip(starts, ends, strict=True)]
    first, second = ([step["weights"] for step in runs["whole"]] for runs in ranks)
    assert first == second
    assert len(set(first)) == STEPS


def test_lightning_evaluates_and_predicts_with_a_clip_loader(packed):
    lightning = pytest.importorskip("lightning")

    class Module(lightning.LightningModule):
        def test_step(self, batch):
            self.log("label", batch["label"].float().mean(), batch_size=len(batch["label"]))

        def predict_step(self, batch):
            return batch["key"]

    trainer = lightning.Trainer(accelerator="cpu", devices=1, logger=False, enable_checkpointing=False)
    loader = ClipLoader(LMDBVideoDataset(packed, frames=1, crop=8), 5, processes=0)
    assert trainer.test(Module(), loader) == [{"label": 0.5}]
    assert [key for keys in trainer.predict(Module(), loader) for key in keys] == list(Store(packed).keys())


def test_skipping_batches_by_accelerate_says_what_to_do_instead(packed):
    accelerate = pytest.importorskip("accelerate")
    with pytest.raises(InputError, match="Resume it with load_state_dict"):
        next(iter(accelerate.skip_first_batches(ClipLoader(LMDBVideoDataset(packed)), 1)))


def test_the_page_quotes_the_scripts():
    page = (ROOT / "docs" / "frameworks.md").read_text()
    quoted = set()
    for section in page.split("\n##"):
        for quote in re.findall(r"^```py\n(.*?)^```", section, re.MULTILINE | re.DOTALL):
            name = re.search(r"examples/frameworks/(\w+\.py)\)", section)[1]
            # Without white space, since a quoted method is indented less, and so wrapped elsewhere.
            assert "".join(quote.split()) in "".join((RECIPES / name).read_text().split()), quote
            quoted.add(name)
    assert quoted == {path.name for path in RECIPES.glob("*.py")}


@pytest.fixture
def with_torchvision(v2):
    return importlib.import_module("examples.frameworks.with_torchvision")


def test_torchvision_treats_all_frames_of_a_clip_alike(with_torchvision, packed):
    dataset = with_torchvision.make_loader(packed).dataset
    dataset.frames = lambda video, rng: [7] * 4
    plain = LMDBVideoDataset(packed, frames=dataset.frames, crop=dataset.crop)
    clips, originals = (ClipLoader(one, 10, processes=0).peek()["video"] for one in (dataset, plain))
    assert torch.equal(clips, clips[:, :1].expand_as(clips))
    assert sum(not torch.equal(*pair) for pair in zip(clips, originals, strict=True)) >= 8


def test_mixed_batches_are_the_same_after_a_resume_on_other_workers(with_torchvision, packed):
    def epochs(loader):
        while loader.epoch < 3:
            yield from with_torchvision.mixed_batches(loader, 2)

    whole = list(epochs(with_torchvision.make_loader(packed)))
    stopped, resumed = (with_torchvision.make_loader(packed, workers) for workers in (1, 3))
    before = list(itertools.islice(epochs(stopped), 4))
    resumed.load_state_dict(stopped.state_dict())
    generator_state = torch.get_rng_state()
    torch.testing.assert_close(before + list(epochs(resumed)), whole, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), generator_state)


def test_a_mixed_label_says_how_much_of_each_clip_there_is(with_torchvision):
    class Plain(torch.utils.data.Dataset):
        def __len__(self):
            return 64

        def __getitem__(self, index):
            return {"video": torch.full((4, 3, 16, 16), float(index % 2)), "label": index % 2}

    kinds = set()
    for clips, shares in with_torchvision.mixed_batches(ClipLoader(Plain(), 4, processes=0), 2):
        torch.testing.assert_close(clips.mean((1, 2, 3, 4)), shares[:, 1])
        if 0 < shares[0, 1] < 1:
            kinds.add("CutMix" if clips[0].max() == 1 else "MixUp")
    assert kinds == {"MixUp", "CutMix"}


def test_the_numpy_recipe_runs_without_torch(packed):
    script = """
import runpy, sys
sys.modules["torch"] = None  # so that importing it raises
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""
    assert python("-c", script, with_numpy.__file__, packed).count("(2, 8, 64, 64, 3)") == 5


def test_the_numpy_recipe_splits_an_epoch_and_resumes(packed, truth, monkeypatch):
    store = Store(packed)
    side = min(store[0].height, store[0].width)
    monkeypatch.setattr(with_numpy, "SIZE", side)  # unresized, a clip is an exact slice of its video

    def read(epoch=0, **options):
        return list(with_numpy.batches(store, 2, epoch, world_size=2, **options))

    first, second = read(rank=0), read(rank=1)
    assert len({index for batch in first + second for index in batch["index"]}) == 8
    np.testing.assert_equal(read(rank=1, first_step=1), second[1:])
    assert read(epoch=1)[0]["index"].tolist() != first[0]["index"].tolist()
    for batch in first:
        for clip, label, index in zip(batch["video"], batch["label"], batch["index"], strict=True):
            video = store[int(index)]
            slices = np.lib.stride_tricks.sliding_window_view(truth[video.key], clip.shape)
            assert any(np.array_equal(slices[at], clip) for at in np.ndindex(slices.shape[:4]))
            assert label == video.label
