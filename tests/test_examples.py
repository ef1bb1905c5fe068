"""The examples, against each codebase's own formula."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from examples import (
    basicsr,
    coco_detection,
    curate,
    dali_windows,
    lerobot,
    open_sora,
    slowfast,
    video_language,
)
from lmdbvid import LMDBVideoDataset, Store, annotate, import_dataset, pack
from tests.sources.test_lerobot import TOP, make_dataset
from tools.support.media import encode, image_bytes, picture, plain_decode, write


def test_open_sora(tmp_path):
    files = {
        "wide.mp4": (40, (48, 86)),
        "tall.mp4": (20, (86, 48)),
        "wide2.mp4": (33, (36, 64)),
        "tiny.mp4": (5, (48, 86)),
    }
    for name, (frames, size) in files.items():
        encode(tmp_path / "in" / name, frames=frames, size=size)
    write(tmp_path / "in/photo.png", image_bytes())
    rows = "".join(f'/elsewhere/{name},"A {name}, rising"\n' for name in [*files, "photo.png"])
    pack(tmp_path / "in", tmp_path / "a.lmdb", annotations=write(tmp_path / "a.csv", "path,text\n" + rows))
    batches = list(open_sora.batches(tmp_path / "a.lmdb"))
    assert {tuple(video.shape): sorted(text) for video, text in batches} == {
        (2, 3, 33, 192, 336): ["A wide.mp4, rising", "A wide2.mp4, rising"],
        (1, 3, 17, 336, 192): ["A tall.mp4, rising"],
        (2, 3, 1, 256, 256): ["A photo.png, rising", "A tiny.mp4, rising"],
    }
    assert all(-1 <= video.min() < 0 < video.max() <= 1 for video, _ in batches)


def test_slowfast(tmp_path):
    frames = plain_decode(encode(tmp_path / "in/a.mp4", frames=101))
    path = pack(tmp_path / "in", tmp_path / "a.lmdb").path
    sample = slowfast.evaluation_set(path, 48)[0]
    scaled = torch.nn.functional.interpolate(
        torch.from_numpy(frames).permute(0, 3, 1, 2).float(), (48, 64), mode="bilinear"
    )
    for view in range(30):
        start = (101 - 64) * (view // 3) / 10
        indices = torch.linspace(start, start + 63, 32, dtype=torch.float64).clamp(0, 100).long()
        assert sample["frame_indices"][view].tolist() == indices.tolist()
        expected = scaled[indices, :, :, 8 * (view % 3) :][..., :48].transpose(0, 1)
        assert (sample["video"][view] - expected).abs().max() <= 0.501
    sample = slowfast.train_set(path)[0]
    assert [tuple(pathway.shape) for pathway in sample["video"]] == [(3, 8, 224, 224), (3, 32, 224, 224)]
    assert sample["frame_indices"][-1] - sample["frame_indices"][0] == 63


def test_video_language(tmp_path):
    encode(tmp_path / "in/a.mp4", frames=120)
    write(tmp_path / "in/b.jpg", image_bytes("JPEG"))
    talk = [{"from": "human", "value": "<video>Why?"}]
    rows = [{"video": "a.mp4"}, {"image": "b.jpg"}, {"video": "a.mp4", "start": 1, "end": 2}]
    listed = write(
        tmp_path / "a.jsonl", "\n".join(json.dumps({**row, "conversations": talk}) for row in rows)
    )
    path = pack(tmp_path / "in", tmp_path / "a.lmdb", annotations=listed).path
    whole, image, span = (sample for batch in video_language.loader(path) for sample in batch)
    assert whole["frame_indices"].tolist() == [0, 17, 34, 51, 68, 85, 102, 119]
    assert span["frame_indices"].tolist() == [30, 40, 49, 59]
    assert span["timestamps"].tolist() == pytest.approx([1, 40 / 30, 49 / 30, 59 / 30])
    assert (whole["video"].shape, image["video"].shape) == ((8, 3, 84, 140), (1, 3, 56, 56))
    assert image["conversations"] == talk


def test_lerobot(tmp_path):
    root = make_dataset(tmp_path / "in", "v3.0")
    dataset = lerobot.timesteps(import_dataset(root, tmp_path / "a.lmdb", workers=1).path, "train")
    top = plain_decode(root / f"videos/{TOP}/0.mp4")[7:19]  # episodes of 7 and 12 frames, at 30 fps
    assert len(dataset) == 19
    for t in range(12):
        sample, seen = dataset[7 + t], [max(t - 3, 0), t]
        assert np.array_equal(sample[TOP].permute(0, 2, 3, 1), top[seen])
        assert sample["observation.state"].tolist() == [[-n] for n in seen]
        for name in (TOP, "depth", "observation.state"):
            assert sample[f"{name}_is_pad"].tolist() == [t < 3, False]
        assert sample["action"].tolist() == [[1, min(t + d, 11)] for d in (0, 3, 6, 9)]
        assert sample["action_is_pad"].tolist() == [t + d > 11 for d in (0, 3, 6, 9)]
        assert sample["task"] == "pick"


def test_basicsr(tmp_path):
    for n in range(12):
        small = picture((24, 32), n)
        small.save(write(tmp_path / f"lq/007/{n:08d}.png", b""))
        small.resize((128, 96), Image.NEAREST).save(write(tmp_path / f"gt/007/{n:08d}.png", b""))
    basicsr.pack_pairs(tmp_path / "lq", tmp_path / "gt", tmp_path / "a.lmdb")
    dataset, steps = basicsr.pairs(tmp_path / "a.lmdb", patch=9), set()
    torch.manual_seed(0)
    assert len(dataset) == 4
    for index in list(range(4)) * 10:
        sample = dataset[index]
        assert torch.equal(sample["gt"], sample["lq"].repeat_interleave(4, 2).repeat_interleave(4, 3))
        assert sample["frame_indices"].min() == index
        steps.add(tuple(sample["frame_indices"].diff().tolist()))
    assert steps == {(step,) * 4 for step in (1, 2, -1, -2)}


@pytest.mark.parametrize("step", [None, 1, 5])
def test_dali_windows(step, packed, tmp_path):
    path = shutil.copytree(packed, tmp_path / "a.lmdb")
    annotate(path, write(tmp_path / "list.txt", "run/0.mp4 3\nrun/1.mp4 0 0.5 0.6\nswim/5.mp4 1 0.2 -0.1\n"))
    spans = [("run/0.mp4", 0, 40), ("run/1.mp4", 15, 18), ("swim/5.mp4", 6, 42)]
    expected = [
        (key, [a + 2 * i for i in range(8)])
        for key, first, end in spans
        for a in range(first, end, step or 8)
        if a + 14 < end
    ]
    batches = dali_windows.loader(path, step=step)
    assert [
        pair for b in batches for pair in zip(b["key"], b["frame_indices"].tolist(), strict=True)
    ] == expected


def test_coco_boxes_follow_the_crop(tmp_path):
    pixels = np.zeros((200, 300, 3), np.uint8)
    pixels[80:120, 100:160] = 255
    for name in ("4.png", "5.png"):
        Image.fromarray(pixels).save(write(tmp_path / "in" / name, b""))
    coco = {
        "images": [{"id": 4, "file_name": "4.png"}, {"id": 5, "file_name": "5.png"}],
        "annotations": [{"image_id": 4, "category_id": 13, "bbox": [100, 80, 60, 40]}],
        "categories": [{"id": 13, "name": "stop sign"}],
    }
    path = pack(
        tmp_path / "in", tmp_path / "a.lmdb", annotations=write(tmp_path / "a.json", json.dumps(coco))
    ).path
    loader = coco_detection.loader(path)
    assert loader.dataset.classes[13] == "stop sign"
    for images, targets in (batch for _ in range(8) for batch in loader):
        for image, target in zip(images, targets, strict=True):
            ys, xs = torch.nonzero(image[0] > 127).T
            boxes = [[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]] if target["image_id"] == 4 else []
            assert np.allclose(target["boxes"], np.reshape(boxes, (-1, 4)), atol=1)
            assert target["labels"].tolist() == [13] * len(boxes)


def test_curate(tmp_path, capsys):
    torch.manual_seed(0)
    losses = curate.first_day(path := tmp_path / "work" / "a.lmdb")
    assert losses[-1] < losses[0] / 4
    scenes = [(0, 24, "red"), (24, 40, "green"), (64, 40, "blue"), (104, 20, "red"), (124, 36, "green")]
    for split, kept in (("clips", scenes), ("good", [scenes[0], *scenes[2:]])):  # the second stands still
        found = [(v.key, v.first_frame, v.num_frames, v.meta["text"]) for v in Store(path).split(split)]
        expected = [(key, *span, f"{colour} stripes") for key in curate.SIZES for *span, colour in kept]
        assert sorted(found) == sorted(expected)

    annotate(path, [{"row_id": 5, "latent": None}], split="good", update=True)
    assert [curate.cache_latents(path, rank) for rank in (0, 1)] == [0, 1]
    dataset = LMDBVideoDataset(path, split="good", frames=0, fields=["latent"])
    for index, sample in enumerate(dataset):
        video = dataset.video(index)
        assert sample["latent"].dtype == torch.bfloat16
        assert sample["latent"].shape == (3, video.num_frames // 16 * 4, video.height // 8, video.width // 8)
        assert video.meta["text"].startswith(curate.COLOURS[sample["latent"].mean((1, 2, 3)).argmax()])

    before = {
        row.row.row_id: row.meta["latent"] for row in Store(path).split("good") if row.key == "wide.mp4"
    }
    curate.second_day(path)
    assert "new latents by rank: [1, 3]" in capsys.readouterr().out
    good, first_day = Store(path).split("good"), Store(path, version="day1").split("good")
    assert sorted(row.key for row in good) == ["late.mp4"] * 4 + ["wide.mp4"] * 4
    assert all(np.array_equal(row.meta["latent"], before[row.row.row_id]) for row in list(good)[:4])
    assert Store(path).split("clips")[0].meta["text"] == "red stripes, sliding left"
    assert (len(first_day), first_day[0].meta["text"]) == (4, "red stripes")
