"""The examples, against each codebase's own formula."""

import itertools
import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

from examples import (
    basicsr,
    coco_detection,
    curate,
    dali_windows,
    dino,
    latents,
    lerobot,
    open_sora,
    preferences,
    slowfast,
    tracking,
    video_language,
)
from lmdbvid import ClipLoader, InputError, LMDBVideoDataset, Store, annotate, import_dataset, pack
from tests.sources.test_lerobot import TOP, make_dataset
from tools.support.media import encode, image_bytes, picture, plain_decode, write


def resumed_batches(make_loader):
    """Those of a second epoch. A run that stops after the first of them must give the same."""

    def values(found):
        if isinstance(found, dict):
            return {name: values(value) for name, value in found.items()}
        if isinstance(found, list | tuple | ClipLoader):
            return list(map(values, found))
        return found.tolist() if isinstance(found, torch.Tensor) else found

    with make_loader() as unbroken, make_loader() as resumed:
        first_epoch, batches = values(unbroken), iter(unbroken)
        first, state = next(batches), json.loads(json.dumps(unbroken.state_dict()))
        rest = list(batches)
        resumed.load_state_dict(state)
        assert rest
        assert values(resumed) == values(rest)
        assert values([first, *rest]) != first_epoch
    return [first, *rest]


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
    with pytest.warns(UserWarning, match="1 rows are too short for any bucket"):
        batches = list(open_sora.batches(tmp_path / "a.lmdb"))
    assert {tuple(video.shape): sorted(text) for video, text in batches} == {
        (2, 3, 33, 192, 336): ["A wide.mp4, rising", "A wide2.mp4, rising"],
        (1, 3, 17, 336, 192): ["A tall.mp4, rising"],
        (1, 3, 1, 256, 256): ["A photo.png, rising"],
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
    for name in "bc":
        write(tmp_path / f"in/{name}.jpg", image_bytes("JPEG"))
    rows = {
        "whole": {"video": "a.mp4"},
        "text": {},
        "one": {"images": ["b.jpg"]},
        "both": {"video": "a.mp4", "images": ["b.jpg"]},
        "two": {"images": ["b.jpg", "c.jpg"]},
        "span": {"video": "a.mp4", "start": 1, "end": 2},
    }
    lines = (
        json.dumps(row | {"conversations": [{"from": "human", "value": name}]}) for name, row in rows.items()
    )
    path = pack(
        tmp_path / "in", tmp_path / "a.lmdb", annotations=write(tmp_path / "a.jsonl", "\n".join(lines))
    ).path
    batches = resumed_batches(lambda: video_language.loader(path))
    names = [[sample["conversations"][0]["value"] for sample in batch] for batch in batches]
    assert sorted(map(sorted, names)) == [["both", "whole"], ["one", "text"], ["span", "two"]]
    samples = dict(zip(itertools.chain(*names), itertools.chain(*batches), strict=True))
    assert samples["whole"]["video_frame_indices"].tolist() == [0, 17, 34, 51, 68, 85, 102, 119]
    assert samples["span"]["video_timestamps"].tolist() == pytest.approx([1, 40 / 30, 49 / 30, 59 / 30])
    assert samples["both"]["video"].shape == (8, 3, 84, 140)
    assert [image.shape for image in samples["two"]["images"]] == [(1, 3, 56, 56)] * 2
    assert (samples["text"]["video"], samples["text"]["images"]) == (None, [])


def test_lerobot(tmp_path):
    root = make_dataset(tmp_path / "in", "v3.0")
    encode(root / f"videos/{TOP}/0.mp4", frames=24, size=(48, 64))  # "side" is square
    path = import_dataset(root, tmp_path / "a.lmdb", workers=1).path
    top = plain_decode(root / f"videos/{TOP}/0.mp4")  # episodes of 7, 12 and 5 frames, at 30 fps
    actions = torch.tensor([[e, t] for e, length in enumerate([7, 12, 5]) for t in range(length)]).float()
    batches = resumed_batches(lambda: lerobot.loader(path, TOP, "side"))
    assert sorted(torch.cat([batch["index"] for batch in batches]).tolist()) == list(range(19))
    for batch in batches:
        assert (batch["top"].shape[1:], batch["wrist"].shape[1:]) == ((2, 3, 96, 128), (2, 3, 64, 64))
        for row, (index, t) in enumerate(zip(batch["index"].tolist(), batch["start"].tolist(), strict=True)):
            first, last = (0, 6) if index < 7 else (7, 11)
            y, x, height, width = batch["top_crop"][row].int().tolist()
            seen = Image.fromarray(top[first + max(t - 3, 0), y : y + height, x : x + width]).resize(
                (128, 96)
            )
            assert np.corrcoef(np.ravel(seen), batch["top"][row, 0].permute(1, 2, 0).ravel())[0, 1] > 0.95
            assert batch["wrist_is_pad"][row].tolist() == [t < 3, False]
            wanted = actions[[first + min(t + ahead, last) for ahead in (0, 3, 6, 9)]]
            assert torch.allclose(
                batch["action"][row], (wanted - actions.mean(0)) / actions.std(0), atol=1e-5
            )
            assert batch["action_is_pad"][row].tolist() == [t + ahead > last for ahead in (0, 3, 6, 9)]


def test_tracking(tmp_path):
    """Object n is a square in colour channel n, and some frames lack it."""
    for name in "abcd":
        lines = []
        for frame in range(10):
            pixels = np.zeros((240, 320, 3), np.uint8)
            for number in range(frame % 4 if name != "d" else 2):
                left, top = 100 + 30 * number + 4 * frame, 80 + 20 * number
                pixels[top : top + 40, left : left + 40, number] = 255
                lines.append(f"{frame + 1},{number},{left + 1},{top + 1},40,40,1,1,1")
            Image.fromarray(pixels).save(write(tmp_path / f"in/{name}/img1/{frame + 1:06}.png", b""))
        write(tmp_path / f"in/{name}/gt/gt.txt", "\n".join(lines))
    path = pack(
        tracking.sequences(tmp_path / "in"), tmp_path / "a.lmdb", transcode=True, short_side=180, crf=1
    ).path
    for batch in resumed_batches(lambda: tracking.loader(path)):
        for clip, boxes, ids in zip(batch["video"], batch["boxes"], batch["ids"], strict=True):
            assert isinstance(ids, list)
            for frame, frame_boxes, frame_ids in zip(clip, boxes, ids, strict=True):
                assert frame_ids.tolist() == [n for n in range(3) if frame[n].max() > 127]
                for box, number in zip(frame_boxes, frame_ids, strict=True):
                    assert np.allclose(box, lit_box(frame[number]), atol=3)


def lit_box(plane):
    ys, xs = torch.nonzero(plane > 127).T
    return [xs.min(), ys.min(), xs.max() + 1 - xs.min(), ys.max() + 1 - ys.min()]


def test_dino(tmp_path):
    frames = {f"{n}.mp4": plain_decode(encode(tmp_path / f"in/{n}.mp4", frames=20, seed=n)) for n in range(4)}
    path = pack(tmp_path / "in", tmp_path / "a.lmdb").path
    batch = resumed_batches(lambda: dino.loader(path))[0]
    assert (batch["global"].shape, batch["local"].shape) == ((2, 2, 4, 3, 224, 224), (2, 8, 4, 3, 96, 96))
    assert len(batch["local_crop"].flatten(0, 1).unique(dim=0)) == 16
    frame = frames[batch["key"][0]][batch["frame_indices"][0, -1]]
    for name in ("global", "local"):
        for view, crop, flip in zip(
            batch[name][0], batch[f"{name}_crop"][0], batch[f"{name}_flip"][0], strict=True
        ):
            y, x, height, width = crop.int().tolist()
            part = np.asarray(
                Image.fromarray(frame[y : y + height, x : x + width]).resize(view.shape[2:])
            ).mean(2)
            assert (
                np.corrcoef(np.ravel(part[:, ::-1] if flip else part), view[-1].mean(0).ravel())[0, 1] > 0.9
            )


def test_preferences(tmp_path):
    files = {
        name: encode(tmp_path / f"in/{name}.mp4", frames=20 + 9 * n, size=(112, 112 + 16 * n), seed=n)
        for n, name in enumerate("abc")
    }
    pairs = write(
        tmp_path / "a.csv",
        "prompt,chosen,rejected\n"
        + "\n".join(f"{a} {b},{a}.mp4,{b}.mp4" for a, b in itertools.permutations("abc", 2)),
    )
    path = pack(
        tmp_path / "in", tmp_path / "a.lmdb", annotations=pairs, media_columns=["chosen", "rejected"]
    ).path
    for batch in resumed_batches(lambda: preferences.loader(path)):
        for row, prompt in enumerate(batch["prompt"]):
            for column, name in zip(("chosen", "rejected"), prompt.split(), strict=True):
                frames, left = plain_decode(files[name]), 8 * "abc".index(name)
                indices = batch[f"{column}_frame_indices"][row]
                assert indices[-1] >= len(frames) * 7 // 8
                assert np.array_equal(
                    batch[column][row].permute(0, 2, 3, 1), frames[indices, :, left : left + 112]
                )


def test_latents(tmp_path):
    texts = {f"{n}.mp4": " ".join(["word"] * (n + 1)) for n in range(6)}
    files = {
        key: encode(tmp_path / "in" / key, frames=30, size=(48, 80)[:: n % 2 * 2 - 1], seed=n)
        for n, key in enumerate(texts)
    }
    captions = write(tmp_path / "a.csv", "\n".join(["path,text", *map(",".join, texts.items())]))
    path = pack(tmp_path / "in", tmp_path / "a.lmdb", annotations=captions).path
    latents.cache(path)
    batches = resumed_batches(lambda: latents.loader(path))
    assert sorted(key for batch in batches for key in batch["key"]) == list(texts)
    for batch in batches:
        for row, key in enumerate(batch["key"]):
            first_frames = torch.from_numpy(plain_decode(files[key])[:16]).permute(3, 0, 1, 2)
            assert torch.equal(batch["latent"][row], latents.encode_video(first_frames))
            assert torch.equal(
                batch["embedding"][row][batch["is_word"][row]], latents.encode_text(texts[key])
            )
    with pytest.raises(InputError, match=r"Cannot batch 'embedding'.*\. Pad it in a sample_transform"):
        next(iter(DataLoader(latents.loader(path).dataset, 2, sampler=[0, 2])))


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
    with pytest.warns(UserWarning, match="1 of 3 rows have too few frames"):
        batches = dali_windows.loader(path, step=step)
    assert [
        pair for b in batches for pair in zip(b["key"], b["frame_indices"].tolist(), strict=True)
    ] == expected


@pytest.mark.parametrize("options", [{}, {"transcode": True, "short_side": 150}])
def test_coco_boxes_follow_the_crop(options, tmp_path):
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
        tmp_path / "in",
        tmp_path / "a.lmdb",
        annotations=write(tmp_path / "a.json", json.dumps(coco)),
        **options,
    ).path
    loader = coco_detection.loader(path)
    assert loader.dataset.classes[13] == "stop sign"
    for batch in (batch for _ in range(8) for batch in loader):
        for row, image in enumerate(batch["video"]):
            boxes = [lit_box(image[0])] if batch["image_id"][row] == 4 else []
            assert np.allclose(batch["boxes"][row], np.reshape(boxes, (-1, 4)), atol=1.5)
            assert batch["categories"][row] == [13] * len(boxes)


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
