"""A window of its own for each stream and array."""

import itertools

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from lmdbvid import (
    CenterCrop,
    ClipLoader,
    InputError,
    Item,
    LMDBVideoDataset,
    Stream,
    Windows,
    annotate,
    pack,
)
from tools.support.media import encode, numbered_frames, numbers_in, plain_decode, write

OFFSETS = {"wrist": [-2, 0], "slow": [0, 5], "action": range(4)}
OPTIONS = {"streams": ["top", "wrist", "slow"], "fields": ["state", "action"], "layout": "THWC"}


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    folder = tmp_path_factory.mktemp("offsets")
    media = {"top": numbered_frames(20), "wrist": numbered_frames(20)}
    media["slow"] = Stream(numbered_frames(4), fps=6)
    arrays = {"state": np.arange(20), "action": np.arange(20)}
    path = pack([Item("a", media, meta={"task": "x"}, arrays=arrays)], folder / "a.lmdb", workers=1).path
    annotate(path, write(folder / "a.csv", "path,start_frame,end_frame\na,6,13\n"), split="span")
    return path


@pytest.mark.parametrize("split", [None, "span"])
def test_each_name_has_its_own_window_within_the_row(robot, split):
    windows = Windows(2, stride=3, step=1, pad=True, offsets=OFFSETS)
    dataset = LMDBVideoDataset(robot, frames=windows, split=split, **OPTIONS)
    row = range(6, 6 + dataset.video(0).num_frames) if split else range(20)
    assert len(dataset) == len(row)
    for start, sample in zip(row, dataset, strict=True):
        for name, offsets in {"top": [0, 3], "state": [0, 3], **OFFSETS}.items():
            wanted = [start + offset for offset in offsets]
            frames = np.clip(wanted, row[0], row[-1]) // (5 if name == "slow" else 1)
            found = sample[name].tolist() if name in OPTIONS["fields"] else numbers_in(sample[name])
            assert found == frames.tolist()
            is_pad = sample[f"{name}_is_pad" if name in OFFSETS else "is_pad"]
            assert is_pad.tolist() == [frame not in row for frame in wanted]
        assert (sample["start"], sample["frame_indices"].tolist()) == (start, numbers_in(sample["top"]))


def test_a_sample_describes_its_first_stream_in_every_view(robot):
    options = OPTIONS | {"streams": ["wrist", "slow"], "crop": CenterCrop(4, views=3)}
    sample = LMDBVideoDataset(robot, frames=Windows(1, offsets=OFFSETS), **options)[1]
    assert sample["frame_indices"].tolist() == [numbers_in(view) for view in sample["wrist"]] == [[0, 1]] * 3
    assert sample["is_pad"].tolist() == sample["wrist_is_pad"].tolist() == [[True, False]] * 3
    assert (sample["action"].tolist(), sample["state"].tolist()) == ([[1, 2, 3, 4]] * 3, [[1]] * 3)


def test_both_loaders_batch_them_and_resume(robot):
    dataset = LMDBVideoDataset(robot, frames=Windows(1, offsets=OFFSETS), **OPTIONS)
    first, second = (ClipLoader(dataset, batch_size=4, shuffle=True, workers=1) for _ in range(2))
    batches = list(itertools.islice(first, 2))
    second.load_state_dict(first.state_dict())
    batches += list(second)
    assert sorted(torch.cat([batch["index"] for batch in batches]).tolist()) == list(range(20))
    for batch in [*batches, *DataLoader(dataset, batch_size=4, num_workers=1)]:
        for name in ("top", *OFFSETS, "action_is_pad"):
            assert torch.equal(batch[name], torch.stack([dataset[index][name] for index in batch["index"]]))


def test_a_sweep_with_offsets_carries_on_decoding(tmp_path, sent):
    file = encode(tmp_path / "a.mp4", frames=40, size=(32, 32), options={"g": "40", "bf": "0"})
    path, truth = pack([Item("a", file)], tmp_path / "a.lmdb", workers=1).path, plain_decode(file)
    dataset = LMDBVideoDataset(path, frames=Windows(1, offsets={"video": [-1, 0]}), layout="THWC")
    frames = [
        clip.clone() for batch in ClipLoader(dataset, batch_size=4, workers=1) for clip in batch["video"]
    ]
    assert np.array_equal(frames, [truth[[max(start - 1, 0), start]] for start in range(40)])
    assert len(sent) < 80


def test_wrong_offsets_are_refused(robot):
    for offsets in ([0], {"a": 3}, {"a": []}, {"a": [0.1]}, {"a": itertools.count()}):
        with pytest.raises(InputError, match="offsets"):
            Windows(1, offsets=offsets)
    with pytest.raises(InputError, match="offsets or pick"):
        Windows(1, offsets=OFFSETS, pick=lambda *_: [0])
    with pytest.raises(InputError, match=r"names 'wirst', but windows apply only to \['top'"):
        LMDBVideoDataset(robot, frames=Windows(1, offsets={"wirst": [0]}), **OPTIONS)
    with pytest.raises(InputError, match="adds 'state_is_pad'"):
        LMDBVideoDataset(robot, frames=Windows(1, offsets={"state": [0]}), fields=["state", "state_is_pad"])
    with pytest.raises(KeyError, match="no such per-frame array"):
        LMDBVideoDataset(robot, frames=Windows(1, offsets={"task": [0]}), fields=["task"])[0]
