"""Views, coordinates, whole-sample transforms, and the marks on what a sample makes up."""

from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from lmdbvid import (
    Boxes,
    Buckets,
    Clip,
    ClipLoader,
    Crop,
    InputError,
    Item,
    LMDBVideoDataset,
    Points,
    RandomCrop,
    Segments,
    Store,
    Stream,
    View,
    Windows,
    annotate,
    merge,
    pack,
    verify,
)
from lmdbvid.packs.item import StoredItem
from tools.support.media import encode, image_bytes, numbered_frames, numbers_in, plain_decode, write
from tools.support.values import image_file, noise, video_file

LOADERS = {
    "ours": lambda dataset, size: ClipLoader(dataset, size, workers=1),
    "stock": lambda dataset, size: DataLoader(dataset, size, num_workers=1),
}


def packed_items(tmp_path, items, **options):
    return pack(items, tmp_path / "a.lmdb", workers=1, **options).path


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    """A pack of one video, and its frames."""
    folder = tmp_path_factory.mktemp("film")
    file = encode(folder / "a.mp4", frames=40, options={"g": "250"})
    return packed_items(folder, [Item("a", file)]), plain_decode(file)


def cut(frames, indices, crop, flip):
    top, left, height, width = map(int, crop)
    return frames[indices, top : top + height, left : left + width][:, :, :: -1 if flip else 1]


@pytest.mark.parametrize("dtype", [None, np.uint16, torch.uint16])
def test_views_share_what_they_leave_unset_and_decode_once(dtype, film, sent):
    path, frames = film
    views = {
        "plain": View("video"),
        "small": View("video", crop=RandomCrop(16, views=3, flip=0.5)),
        "slow": View("video", frames=Segments(5), dtype=dtype),
    }
    sample = LMDBVideoDataset(
        path, frames=Clip(4), crop=RandomCrop(32, flip=0.5), streams=views, layout="THWC"
    )[0]
    assert set(Counter(sent).values()) == {1}
    indices, shared = sample["frame_indices"], (sample["crop"], sample["flip"])
    assert np.array_equal(sample["plain"], cut(frames, indices, *shared))
    for view, crop, flip in zip(sample["small"], sample["small_crop"], sample["small_flip"], strict=True):
        assert np.array_equal(view, cut(frames, indices, crop, flip))
    slow = cut(frames, sample["slow_frame_indices"], *shared)
    assert np.array_equal(sample["slow"], slow * np.uint16(257) if dtype else slow)
    assert sample["slow_timestamps"].tolist() == pytest.approx((sample["slow_frame_indices"] / 30).tolist())
    assert not {"small_frame_indices", "slow_crop", "plain_crop"} & sample.keys()


def test_a_view_moves_no_other_choice(film):
    def first_batch(**views):
        streams = {"video": View(), **views}
        return ClipLoader(
            LMDBVideoDataset(film[0], frames=Clip(2), crop=RandomCrop(8), streams=streams), processes=0
        ).peek()

    own = View("video", frames=Clip(2), crop=RandomCrop(8))
    alone, two, three = first_batch(), first_batch(b=own), first_batch(a=own, b=own)
    assert torch.equal(alone["video"], three["video"])
    assert torch.equal(two["b"], three["b"])
    assert not torch.equal(three["a_crop"], three["b_crop"])


def test_views_with_their_own_frames_in_a_sweep(film):
    path, frames = film
    views = {
        "window": View("video"),
        "first": View("video", frames=Clip(6, from_start=True), crop=lambda *_: Crop((0, 0, 8, 8))),
    }
    for sample in LMDBVideoDataset(path, frames=Windows(4, step=2), streams=views, layout="THWC"):
        assert np.array_equal(sample["window"], frames[sample["frame_indices"]])
        assert np.array_equal(sample["first"], frames[:6, :8, :8])


@pytest.mark.parametrize("loader", LOADERS)
def test_sixteen_bits_reach_the_batch(loader, tmp_path):
    values = noise((3, 40, 48, 3), np.uint16)
    path = packed_items(
        tmp_path, [Item(key, video_file(values, "rgb48le", stored_as="gbrp16le")) for key in "ab"]
    )
    dataset = LMDBVideoDataset(path, frames=3, streams={"video": View(dtype=np.uint16)}, layout="THWC")
    assert np.array_equal(next(iter(LOADERS[loader](dataset, 2)))["video"], [values] * 2)
    assert np.allclose(
        ClipLoader(dataset, std=0.5, processes=0).peek()["video"][0], values / 65535 / 0.5, atol=1e-5
    )


@pytest.mark.parametrize("loader", LOADERS)
def test_each_medium_of_a_column_has_its_own_clip(loader, tmp_path):
    items = [
        Item("long", numbered_frames(30)),
        Item("short", numbered_frames(3)),
        Item("still", image_bytes()),
    ]
    path = packed_items(tmp_path, items)
    rows = [{"video": "long", "images": ["still", "short"]}, {"video": "short", "images": []}]
    annotate(path, rows, split="chats")
    dataset = LMDBVideoDataset(path, split="chats", frames=Clip(4), crop=8, streams=["video", "images"])
    batch = next(iter(LOADERS[loader](dataset, 2)))
    assert [numbers_in(clip) for clip in batch["video"]] == batch["video_frame_indices"].tolist()
    assert batch["video_is_pad"].tolist() == [[False] * 4, [False, False, False, True]]
    assert [[len(clip) for clip in clips] for clips in batch["images"]] == [[1, 4], []]
    assert [[one.tolist() for one in row] for row in batch["images_frame_indices"]] == [
        [[0], [0, 1, 2, 2]],
        [],
    ]
    assert "frame_indices" not in batch


def test_buckets_give_a_second_camera_the_first_ones_shape(tmp_path):
    path = packed_items(
        tmp_path, [Item("a", {"wide": image_bytes(size=(32, 64)), "tall": image_bytes(size=(64, 32))})]
    )
    buckets = Buckets({(1, 8, 16): 1, (1, 16, 8): 1})
    sample = LMDBVideoDataset(path, frames=buckets.frames, crop=buckets.crop, streams=["wide", "tall"])[0]
    assert sample["wide"].shape == sample["tall"].shape == (1, 3, 8, 16)


def mirrored_corner(video, rng):
    return Crop((10, 20, 20, 40), (40, 20), flip=True)


@pytest.mark.parametrize(
    ("field", "stored", "expected"),
    [
        (Boxes("it"), [[30, 15, 40, 45], [0, 0, 5, 5]], [[10, 10, 15, 40], [20, 0, 20, 0]]),
        (Boxes("it", format="xywh"), [30, 15, 10, 5], [10, 10, 5, 10]),
        (Boxes("it", format="cxcywh", size=(1, 1)), [[0.625, 0.5, 0.125, 0.125]], [[10, 28, 4, 12]]),
        (Points("it"), [[[30, 15, 2], [0, 0, 0]]], [[[15, 10, 2], [30, -20, 0]]]),
        (Boxes("it"), [], []),
    ],
)
def test_coordinates_come_in_the_clips_pixels(field, stored, expected, tmp_path):
    path = packed_items(tmp_path, [Item("a", image_bytes(size=(48, 64)), meta={"it": stored})])
    found = LMDBVideoDataset(path, crop=mirrored_corner, fields=[field])[0]["it"]
    assert (found.dtype, found.tolist()) == (torch.float32, expected)
    assert LMDBVideoDataset(path, crop=mirrored_corner, fields=["it"])[0]["it"] == stored


def test_a_video_that_was_shrunk_from_an_unknown_size_needs_it(tmp_path, monkeypatch):
    item = Item("a", encode(tmp_path / "a.mp4", frames=2), meta={"it": [[0, 0, 64, 48]]})
    path, start = packed_items(tmp_path, [item], transcode=True, short_side=48), StoredItem.__init__

    def as_released(self, *arguments, **options):
        start(self, *arguments, **options)
        track = self.record["streams"]["video"]
        track["shrunk"] = bool(track.pop("source_size"))

    monkeypatch.setattr(StoredItem, "__init__", as_released)
    with pytest.raises(InputError, match=r"size=\(height, width\)"):
        LMDBVideoDataset(path, fields=[Boxes("it")])[0]
    assert LMDBVideoDataset(path, fields=[Boxes("it", size=(96, 128))])[0]["it"].tolist() == [[0, 0, 32, 24]]


@pytest.mark.parametrize("loader", LOADERS)
def test_frames_may_have_any_number_of_rows(loader, tmp_path):
    many = noise((3000, 2), np.int32)  # more than a record holds
    given = {
        "uneven": [[], many, many[:1]],
        "even": [many[:2]] * 3,
        "empty": [np.zeros((0, 2), np.int32)] * 3,
    }
    items = [
        Item(key, numbered_frames(3), arrays={"ids": rows}, meta={"it": [[0, 0, 1, 1]] * n})
        for n, (key, rows) in enumerate(given.items())
    ]
    path = merge([packed_items(tmp_path, items)], tmp_path / "merged").path
    assert not verify(path).problems
    batch = next(
        iter(LOADERS[loader](LMDBVideoDataset(path, frames=Clip(3), fields=["ids", Boxes("it")]), 3))
    )
    assert [(type(boxes), boxes.shape) for boxes in batch["it"]] == [(torch.Tensor, (n, 4)) for n in range(3)]
    for found, rows in zip(batch["ids"], given.values(), strict=True):
        assert [one.tolist() for one in found] == [np.asarray(one).tolist() for one in rows]
        assert {(one.dtype, one.shape[1]) for one in found} == {(torch.int32, 2)}
    assert [len(rows) for rows in Store(path)["uneven"].cut(1, 3).read_array("ids", [1, 0, 1])] == [
        1,
        3000,
        1,
    ]


def test_thinning_keeps_each_frames_own_rows(tmp_path):
    item = Item("a", encode(tmp_path / "a.mp4", frames=6), arrays={"ids": [[n] * n for n in range(6)]})
    video = Store(packed_items(tmp_path, [item], transcode=True, fps=15))[0]
    assert [rows.tolist() for rows in video.read_array("ids")] == [[], [2] * 2, [4] * 4]


def test_a_sample_transform_runs_last_and_once(film):
    seen = []

    def finish(sample, generator):
        seen.append(sample["video"].max())
        return {"noise": generator.random(), "row_id": sample["row_id"]}

    dataset = LMDBVideoDataset(
        film[0],
        crop=RandomCrop(8, views=2),
        transform=torch.zeros_like,
        fields=["row_id"],
        sample_transform=finish,
    )
    assert (set(dataset[0]), seen) == ({"noise", "row_id"}, [0])
    assert LMDBVideoDataset(film[0], frames=0, sample_transform=lambda sample: sample["key"])[0] == "a"
    with pytest.raises(InputError, match="must return the sample"):
        LMDBVideoDataset(film[0], sample_transform=lambda sample, rng: sample.clear())[0]


@pytest.mark.parametrize(
    ("frames", "num_real"),
    [
        (Clip(8, stride=2), 3),
        (Clip(8, short="loop"), 5),
        (Clip(8, fps=15), 3),
        (Clip(4), 4),
        (8, 5),
        (Segments(8), 5),
    ],
)
def test_frames_that_fill_up_a_short_video_are_marked(frames, num_real, tmp_path):
    sample = LMDBVideoDataset(packed_items(tmp_path, [Item("a", numbered_frames(5))]), frames=frames)[0]
    real = sample["frame_indices"][~sample["is_pad"]].tolist()
    assert len(real) == num_real
    assert real == sorted(set(real))


def test_masks_that_are_another_frames_are_marked(tmp_path):
    mask = image_file(np.ones((8, 8, 1), np.uint8))
    for number, frame in enumerate(numbered_frames(6)):
        write(tmp_path / f"frames/a/{number}.png", frame)
    write(tmp_path / "masks/a/2.png", mask)
    folders = pack(
        tmp_path / "frames",
        tmp_path / "b",
        frame_folders=True,
        streams={"mask": tmp_path / "masks"},
        raw=["mask"],
        workers=1,
    ).path
    masks = {
        "all": Stream([mask] * 6, raw=True),
        "third": Stream([mask] * 2, raw=True, fps=10),
        "first": Stream(mask, raw=True),
    }
    path = packed_items(
        tmp_path, [Item(key, {"video": numbered_frames(6), "mask": one}) for key, one in masks.items()]
    )
    for fields in ([], ["mask_is_held"]):
        sample = LMDBVideoDataset(folders, frames=6, streams=["video", "mask"], fields=fields)[0]
        assert (~sample["mask_is_held"]).nonzero().ravel().tolist() == [2]
    batch = next(iter(DataLoader(LMDBVideoDataset(path, frames=6, streams=["video", "mask"]), 3)))
    assert [(~held).nonzero().ravel().tolist() for held in batch["mask_is_held"]] == [
        [*range(6)],
        [0, 3],
        [0],
    ]


@pytest.mark.parametrize(("stored_fps", "read_fps"), [(16, 16), (24, 24), (12, 12), (16, 8), (16, 15)])
def test_a_thinned_video_neither_repeats_nor_skips(stored_fps, read_fps, tmp_path):
    for count in (61, 62, 64):
        file = encode(tmp_path / f"{count}.mp4", frames=count, size=(16, 16))
        video = Store(
            pack([Item("a", file)], tmp_path / str(count), transcode=True, fps=stored_fps, workers=1).path
        )[0]
        steps = set(np.diff(Clip(13, fps=read_fps, views=video.num_frames)(video, None)).ravel().tolist())
        assert steps <= {stored_fps // read_fps, -(-stored_fps // read_fps)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"streams": {"video": "video"}}, "must be an lmdbvid.View"),
        (lambda: {"streams": {"a": View(frames=Windows(2))}}, "Give Windows to the dataset"),
        (lambda: {"streams": {"a": View("video", frames=2)}, "frames": Windows(2)}, "No view takes"),
        (lambda: {"streams": {"a": View("video", crop=8), "a_crop": View("video")}}, "names 'a_crop'"),
        (lambda: {"streams": {"video": View(dtype=np.float32)}}, "uint8 or uint16"),
        (lambda: {"fields": [Boxes("row_id", view="other")]}, r"view= one of \['video'\]"),
        (lambda: {"fields": [Boxes("row_id")]}, "last axis of 4"),
        (lambda: {"fields": [Boxes("row_id", format="ltrb")]}, "format must be"),
        (lambda: {"fields": [Points("row_id")], "frames": 0}, "nothing to work on"),
    ],
)
def test_mistakes(options, message, film):
    with pytest.raises(InputError, match=message):
        LMDBVideoDataset(film[0], **options())[0]


def test_floats_that_count_to_255_are_not_normalised(film):
    def peek(transform):
        return ClipLoader(LMDBVideoDataset(film[0], transform=transform), mean=0.5, processes=0).peek()[
            "video"
        ]

    with pytest.raises(InputError, match="divide by 255"):
        peek(lambda clip: clip * 1.1)
    assert torch.allclose(peek(lambda clip: clip / 255), peek(None), atol=1e-6)
