"""Pictures, masks, boxes and points land on each other, whatever is done to them."""

import random
from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, Phase, assume, given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import DataLoader

from lmdbvid import (
    Boxes,
    CenterCrop,
    Clip,
    ClipLoader,
    InputError,
    Item,
    LMDBVideoDataset,
    MediaError,
    Points,
    RandomCrop,
    RandomResizedCrop,
    Resize,
    Store,
    Stream,
    View,
    import_dataset,
    pack,
    unpack,
)
from tools.support.media import leave_real_time
from tools.support.values import image_file, noise

FRAMES, SIDE = 4, 24  # of the square marker


def marker_box(frame, shape):
    """Off the centre, so that a flip shows. It moves, so that a wrong frame does."""
    left, top = shape[1] // 2 - 20 + 4 * frame, shape[0] // 2 - 16
    return [left, top, left + SIDE, top + SIDE]


def marked(shape, scale=1):
    frames = np.zeros((FRAMES, *shape, 1), np.uint8)
    for number, frame in enumerate(frames):
        left, top, right, bottom = marker_box(number, shape)
        frame[top:bottom, left:right] = 255
    return frames.repeat(scale, 1).repeat(scale, 2)


def video_of(frames, path, turns, pixel_aspect):
    """Stored on its side, with the tag that sets it upright."""
    stored = np.rot90(frames.repeat(3, 3), -turns, (1, 2))
    with av.open(str(path), "w") as output:
        stream = output.add_stream(
            "libx264", 30, {"qp": "0"}, height=stored.shape[1], width=stored.shape[2], thread_count=1
        )
        stream.codec_context.sample_aspect_ratio = pixel_aspect
        stream.set_display_rotation(90 * turns)
        for pixels in stored:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")))
        output.mux(stream.encode(None))
    leave_real_time()
    return path


def marked_item(folder, shape, wrist_shape, turns=0, pixel_aspect=Fraction(1)):
    streams = {
        "top": video_of(marked(shape), folder / "top.mp4", turns, pixel_aspect),
        "large": [image_file(frame) for frame in marked(shape, 2)],
        "mask": Stream([image_file(frame) for frame in marked(shape)], raw=True),
        "wrist": [image_file(frame) for frame in marked(wrist_shape)],
        "wrist_mask": Stream([image_file(frame) for frame in marked(wrist_shape)], raw=True),
    }
    boxes, wrist_boxes = (
        np.array([marker_box(n, one) for n in range(FRAMES)]) for one in (shape, wrist_shape)
    )
    arrays = {
        "boxes": [np.tile(box, (1 + number % 2, 1)) for number, box in enumerate(boxes)],
        "centres": (boxes[:, None, :2] + boxes[:, None, 2:]) / 2,
        "wrist_boxes": wrist_boxes[:, None],
    }
    return Item("a", streams, arrays=arrays)


def lit_box(plane):
    """As left, top, right and bottom, between 0 and 1. None if nothing of the marker is left."""
    ys, xs = torch.nonzero(plane > 127).T
    return (
        np.array([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]) / (plane.shape[::-1] * 2)
        if len(xs)
        else None
    )


def assert_lands(plane, box, shape, slack):
    """`box` is in a clip of this shape, and `slack` in its pixels."""
    box, found = np.asarray(box, float), lit_box(plane)
    if found is None:
        assert (box[2:] - box[:2]).min() <= 2 * slack
    else:
        assert np.abs(found * (shape[::-1] * 2) - box).max() <= slack


def flips(clip, rng, raw=False):
    clip = clip.flip(-1) if rng.random() < 0.5 else clip
    return clip.flip(-2) if random.random() < 0.5 else clip


def dim(clip, rng):
    return clip * rng.uniform(0.9, 1)


CROPS = [
    None,
    Resize(50, flip=0.5),
    CenterCrop((48, 64), views=2),
    CenterCrop(56, short_side=61, exact=True, flip=0.5),
    RandomCrop(48, flip=0.5),
    RandomCrop((40, 56), short_side=(60, 90), antialias=False, views=2, flip=0.5),
    RandomResizedCrop(60, scale=(0.4, 1), ratio=(1, 1), flip=0.5),
]
SHAPES = st.tuples(*[st.sampled_from([64, 72, 96, 120])] * 2)


@settings(
    max_examples=30,
    derandomize=True,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.too_slow],
)
@given(
    shapes=st.tuples(SHAPES, SHAPES),
    turns=st.integers(0, 3),
    pixel_aspect=st.sampled_from([Fraction(1), Fraction(4)]),  # so that no wrist has the shape that it shows
    short_side=st.sampled_from([None, 56]),
    names=st.permutations(["top", "large", "mask", "wrist", "wrist_mask"]),
    crops=st.tuples(st.sampled_from(CROPS), st.sampled_from(CROPS[1:])),
    frames=st.sampled_from([Clip(2), Clip(2, views=2)]),
    kind=st.sampled_from(["none", "v2", "function", "colours"]),
    layout=st.sampled_from(["TCHW", "CTHW", "THWC"]),
)
def test_all_markers_land_on_each_other(
    shapes, turns, pixel_aspect, short_side, names, crops, frames, kind, layout, v2, tmp_path_factory
):
    (height, width), (wrist_height, wrist_width) = shapes
    is_rescaled = short_side or (height * wrist_width == width * wrist_height and height != wrist_height)
    assume(not (is_rescaled and crops[0] == RandomCrop(48, flip=0.5)))  # it would cut through pixels
    folder = tmp_path_factory.mktemp("marked")
    options = {"transcode": True, "short_side": short_side, "crf": 1} if short_side else {}
    path = pack([marked_item(folder, *shapes, turns, pixel_aspect)], folder / "a", workers=1, **options).path
    views = {
        name: View(transform=dim if kind == "colours" and "mask" not in name else None) for name in names
    }
    views["own"] = View("top", crop=crops[1], frames=Clip(3), transform=views["top"].transform)
    fields = [Boxes("boxes", view="top"), Points("centres", view="own"), Boxes("wrist_boxes", view="wrist")]
    transform = v2.Compose([v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()]) if kind == "v2" else None
    if kind == "function":
        transform, fields, layout = flips, [], layout.replace("THWC", "TCHW")
    dataset = LMDBVideoDataset(
        path, frames=frames, crop=crops[0], streams=views, fields=fields, transform=transform, layout=layout
    )
    for sample in ClipLoader(dataset, sampler=[0, 0], collate_fn=lambda samples: samples[0], processes=0):
        planes = {name: sample[name].movedim(layout.index("C") - 4, 0)[0].flatten(0, -3) for name in views}
        for mask, pictures, boxes in (
            ("mask", ["top", "large"], "boxes"),
            ("wrist_mask", ["wrist"], "wrist_boxes"),
        ):
            for number, plane in enumerate(planes[mask]):
                shape, found = planes[pictures[0]].shape[1:], lit_box(plane)
                slack = 1.5 + max(shape) / 40  # a pixel of a shrunk source may have become several
                box = np.zeros(4) if found is None else found * (shape[::-1] * 2)
                for name in pictures if found is not None else ():
                    assert_lands(planes[name][number], box, shape, slack)
                if found is not None and found.min() > 0 and found.max() < 1:  # it is whole
                    is_square = abs(box[2] - box[0] - box[3] + box[1]) <= slack
                    assert is_square or (mask == "mask" and pixel_aspect != 1)
                for given_box in by_frame(sample[boxes])[number] if fields else ():
                    assert_lands(planes[pictures[0]][number], given_box, shape, slack)
        for plane, centre in zip(planes["own"], by_frame(sample["centres"]), strict=True) if fields else ():
            found = lit_box(plane)
            if found is not None and found.min() > 0 and found.max() < 1:
                assert np.allclose((found[:2] + found[2:]) / 2 * plane.shape[::-1], centre[0], atol=2)


def by_frame(value):
    return [frame for view in value for frame in view] if isinstance(value[0], list) else value


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    return pack([marked_item(folder, (72, 96), (64, 64))], folder / "a", workers=1).path


class WithItsOwnGenerator:
    def __init__(self):
        self.generator = random.Random(0)

    def __call__(self, clip, raw=False):
        return clip.flip(-1) if self.generator.random() < 0.2 else clip


def mirrored_pictures(clip, raw=False):
    return clip if raw else clip.flip(-1)


@pytest.mark.parametrize(
    "options",
    [
        lambda v2: {"streams": {"a": View("top"), "b": View("top")}, "transform": WithItsOwnGenerator()},
        lambda v2: {"streams": ["top", "mask"], "transform": WithItsOwnGenerator()},
        lambda v2: {"streams": ["top", "mask"], "transform": mirrored_pictures},
        lambda v2: {"streams": ["top", "mask"], "transform": lambda clip: clip},
        lambda v2: {"streams": ["top", "large"], "transform": v2.RandomCrop(64)},
        lambda v2: {"streams": ["top", "large"], "transform": v2.RandomResizedCrop(32)},
        lambda v2: {"streams": ["top", "large"], "transform": v2.CenterCrop(48)},
        lambda v2: {"streams": ["top", "large"], "transform": lambda clip: clip.roll(4, -1)},
        lambda v2: {"streams": {"top": View(transform=v2.RandomHorizontalFlip(0.3)), "mask": View()}},
        lambda v2: {
            "streams": {"top": View(transform=lambda clip: clip.flip(0))},
            "fields": [Boxes("boxes")],
        },
        lambda v2: {
            "streams": {"top": View(transform=lambda clip: clip[..., ::2, ::2])},
            "fields": [Boxes("boxes")],
        },
        lambda v2: {"streams": ["top"], "transform": lambda clip: clip, "fields": [Points("centres")]},
        lambda v2: {
            "streams": ["top"],
            "transform": v2.Lambda(lambda clip: clip / 255),
            "fields": [Boxes("boxes")],
        },
    ],
)
def test_what_would_part_them_is_refused(options, whole, v2):
    with pytest.raises(InputError, match="sample_transform"):
        LMDBVideoDataset(whole, frames=2, **options(v2))[0]


@pytest.mark.parametrize(
    "make",
    [
        lambda v2: v2.ColorJitter(0.8, 0.8, 0.8, 0.4),
        lambda v2: v2.Compose([v2.GaussianBlur(9, (0.1, 2)), v2.RandomSolarize(128), v2.RandomGrayscale()]),
        lambda v2: v2.Compose([v2.RandomInvert(), v2.RandomEqualize(), v2.RandomPosterize(2)]),
        lambda v2: v2.Compose(
            [v2.ToDtype(torch.float32, scale=True), v2.GaussianNoise(sigma=0.3), v2.RandomErasing()]
        ),
        lambda v2: lambda clip: [clip[::2].permute(1, 0, 2, 3) / 255, clip],
        lambda v2: lambda clip: clip + np.random.default_rng().normal(0, 5, clip.shape),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:RandomErasing")
def test_changes_of_colour_are_accepted(make, whole, v2):
    LMDBVideoDataset(whole, frames=2, streams=["top", "large"], transform=make(v2))[0]
    views = {"top": View(transform=make(v2)), "mask": View()}
    sample = LMDBVideoDataset(whole, frames=2, streams=views, fields=[Boxes("boxes")])[0]
    assert_lands(sample["mask"][0, 0], sample["boxes"][0][0], (72, 96), 0.001)


@pytest.mark.parametrize("make", [lambda v2: v2.Resize((30, 30)), lambda v2: v2.RandomRotation(40)])
def test_geometry_that_suits_any_scale_is_accepted(make, whole, v2):
    sample = LMDBVideoDataset(whole, frames=1, streams=["top", "large"], transform=make(v2))[0]
    assert np.allclose(lit_box(sample["top"][0, 0]), lit_box(sample["large"][0, 0]), atol=0.04)


def test_torchvision_moves_boxes_and_points(whole, v2):
    transform = v2.Compose(
        [v2.RandomCrop(64), v2.Resize(96), v2.RandomAffine(0, (0.1, 0.1)), v2.RandomHorizontalFlip()]
    )
    fields = [Boxes("boxes"), Points("centres")]
    dataset = LMDBVideoDataset(whole, frames=4, streams=["top", "mask"], fields=fields, transform=transform)
    for sample in DataLoader(dataset, None, sampler=[0] * 6):
        for name in ("top", "mask"):
            assert_lands(sample[name][3, 0], sample["boxes"][3][1], (96, 96), 1.5)
    sample = LMDBVideoDataset(whole, frames=4, streams=["top"], fields=fields, transform=v2.CenterCrop(4))[0]
    assert (sample["centres"][0].tolist(), sample["boxes"][0].tolist()) == ([[-6, -2]], [[0, 0, 4, 4]])


@pytest.mark.parametrize("layout", ["THWC", "CTHW"])
def test_torchvision_gets_the_axes_that_it_expects(layout, whole, v2):
    steps = v2.Compose(
        [v2.RandomHorizontalFlip(1), v2.ToDtype(torch.float32), v2.Normalize([1, 2, 3], [1] * 3)]
    )
    plain, other = (
        LMDBVideoDataset(whole, frames=2, transform=steps, layout=one)[0]["video"] for one in ("TCHW", layout)
    )
    assert torch.equal(other, plain.permute(["TCHW".index(axis) for axis in layout]))


def test_torchvision_within_a_function_is_refused_channels_last(whole, v2):
    flip = v2.RandomHorizontalFlip(1)
    with pytest.raises(InputError, match="layout 'THWC'"):
        LMDBVideoDataset(whole, frames=2, layout="THWC", transform=lambda clip: flip(clip))[0]
    permuted = LMDBVideoDataset(
        whole, frames=2, layout="THWC", transform=lambda clip: flip(clip.permute(0, 3, 1, 2))
    )
    assert permuted[0]["video"].shape == (2, 3, 72, 96)


@pytest.mark.parametrize("size", [(375, 500), (500, 375), (333, 500), (257, 259)])
def test_an_exact_centre_crop_is_torchvisions(size, v2, tmp_path):
    pixels = noise((*size, 3))
    path = pack([Item("a", image_file(pixels))], tmp_path / "a", workers=1).path
    theirs = v2.Compose([v2.Resize(256), v2.CenterCrop(224), v2.PILToTensor()])(Image.fromarray(pixels))
    assert torch.equal(
        LMDBVideoDataset(path, crop=CenterCrop(224, short_side=256, exact=True))[0]["video"][0], theirs
    )


def test_a_crop_that_only_cuts_works_for_every_draw_or_for_none(whole):
    dataset = LMDBVideoDataset(whole, frames=1, streams=["large", "top", "wrist"], crop=RandomCrop(56))
    for sample in DataLoader(dataset, None, sampler=[0] * 20):
        assert (sample["top"].shape[2:], sample["wrist"].shape[2:]) == ((28, 28), (56, 56))
        assert torch.equal(sample["large"][..., ::2, ::2] > 127, sample["top"] > 127)
    dataset.crop = RandomCrop(55)
    for _ in range(20):
        with pytest.raises(MediaError, match="would cut through the pixels"):
            dataset[0]


def test_boxes_keep_their_place_through_every_copy(tmp_path):
    item = marked_item(tmp_path, (96, 120), (64, 64), turns=1)
    first = pack([item], tmp_path / "first", workers=1, transcode=True, short_side=64, crf=1).path
    again = import_dataset(first, tmp_path / "again", workers=1, transcode=True, short_side=48, crf=1).path
    unpack(again, tmp_path / "files")
    for path in (first, again, import_dataset(tmp_path / "files", tmp_path / "restored", workers=1).path):
        assert [rows.tolist() for rows in Store(path)[0].read_array("boxes")] == [
            rows.tolist() for rows in item.arrays["boxes"]
        ]
        sample = LMDBVideoDataset(path, frames=4, fields=[Boxes("boxes")])[0]
        assert_lands(sample["video"][3, 0], sample["boxes"][3][0], sample["video"].shape[2:], 1)
