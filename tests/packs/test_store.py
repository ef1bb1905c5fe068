import multiprocessing
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from lmdbvid import InputError, LMDBVidError, Store
from tools.support.media import encode, pack_one, plain_decode, psnr


def test_lookup(packed):
    store = Store(packed)
    video = store["swim/7.mp4"]
    assert (len(store), video.index, video.label, video.num_frames, video.fps) == (10, 7, 1, 47, 30)
    assert store[-3].key == store[np.int64(7)].key == video.key
    assert ("run/0.mp4" in store, "0.mp4" in store) == (True, False)
    for which, kind in (("nope", KeyError), (10, IndexError)):
        with pytest.raises(kind, match=f"small.lmdb.*{which}") as caught:
            store[which]
        assert isinstance(caught.value, LMDBVidError)


def test_indices(packed, truth):
    video, frames = Store(packed)[0], truth["run/0.mp4"]
    for indices in ([39, 0, 0, 17, -1], np.array([3, 2], np.uint8), torch.tensor([5]), range(9, 1, -3), []):
        assert np.array_equal(video.read(indices), frames[[int(i) for i in indices]])
    assert np.array_equal(video.read(slice(None, None, -7)), frames[::-7])
    assert np.array_equal(video.read(3), frames[3:4])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"indices": [0.5]}, "integers"),
        ({"crop": (90, 0, 7, 7)}, "does not lie inside"),
        ({"crop": (0, 0, 0, 7)}, "does not lie inside"),
        ({"crop": (0.5, 0, 7, 7)}, "crop must be"),
        ({"size": (0, 3)}, "size must be"),
        ({"interpolation": "cubic"}, "'bicubic'"),
        ({"indices": [0], "out": np.empty((1, 96, 128, 3), np.float32)}, "out="),
        ({"indices": [0], "out": np.empty((1, 96, 256, 3), np.uint8)[:, :, ::2]}, "out="),
    ],
)
def test_bad_arguments(options, message, packed):
    with pytest.raises(InputError, match=message):
        Store(packed)[0].read(**options)


@pytest.fixture(scope="module")
def layouts(tmp_path_factory):
    root = tmp_path_factory.mktemp("layouts")
    kinds = [((96, 128), "yuv420p"), ((98, 130), "yuv420p"), ((75, 131), "yuv420p"), ((76, 131), "yuv420p")]
    kinds += [((75, 131), "yuv444p"), ((96, 128), "yuv422p10le"), ((96, 128), "bgr0")]
    paths = [encode(root / f"{n}.mkv", "ffv1", frames=2, size=s, pix_fmt=f) for n, (s, f) in enumerate(kinds)]
    return [(pack_one(path), plain_decode(path)) for path in paths]


@settings(max_examples=400)
@given(data=st.data())
def test_crops_and_resizes(layouts, data):
    video, frames = data.draw(st.sampled_from(layouts))
    top, left = data.draw(st.integers(0, video.height - 1)), data.draw(st.integers(0, video.width - 1))
    height, width = (
        data.draw(st.integers(1, video.height - top)),
        data.draw(st.integers(1, video.width - left)),
    )
    box, flip = (top, left, height, width), data.draw(st.booleans())
    cut, mirror = frames[:, top : top + height, left : left + width], -1 if flip else 1
    assert np.array_equal(video.read(crop=box, flip=flip), cut[:, :, ::mirror])

    size = data.draw(st.sampled_from([(1, 1), (7, 33), (32, 32), (176, 176), (170, 202), (171, 201)]))
    reference = np.stack([Image.fromarray(frame).resize(size[::-1], Image.BILINEAR) for frame in cut])
    assert np.array_equal(video.read(crop=box, size=size, flip=flip, exact=True), reference[:, :, ::mirror])
    fenced = np.full((4, *size, 3), 7, np.uint8)
    video.read(crop=box, size=size, flip=flip, out=fenced[1:3])
    assert (fenced[[0, 3]] == 7).all()
    assert psnr(fenced[1:3], reference[:, :, ::mirror]) > 30


def test_small_crops_of_an_odd_height_keep_their_colours(layouts):
    video, _ = layouts[2]
    for top in range(0, video.height - 9, 3):
        for left in range(0, video.width, 10):
            options = {"crop": (top, left, 9, 1), "size": (7, 33)}
            assert psnr(video.read(**options), video.read(**options, exact=True)) > 40


@pytest.mark.parametrize("interpolation", ["bicubic", "lanczos", "nearest"])
def test_interpolations(interpolation, packed, truth):
    reference = Image.fromarray(truth["run/0.mp4"][0]).resize(
        (50, 40), Image.Resampling[interpolation.upper()]
    )
    video, options = Store(packed)[0], {"size": (40, 50), "interpolation": interpolation}
    assert np.array_equal(video.read([0], **options, exact=True)[0], reference)
    assert psnr(video.read([0], **options)[0], reference) > 38


def test_out_takes_a_tensor(packed, truth):
    out = torch.zeros(2, 96, 128, 3, dtype=torch.uint8)
    assert Store(packed)[0].read([4, 2], out=out) is out
    assert np.array_equal(out, truth["run/0.mp4"][[4, 2]])


def open_files():
    return [os.path.realpath(f"/dev/fd/{name}") for name in os.listdir("/dev/fd")]


@pytest.mark.skipif(not os.path.exists("/proc/self/fd"), reason="needs /proc")
def test_one_lazy_environment_per_process(tmp_path):
    path = pack_one(encode(tmp_path / "a.mp4", frames=2)).row.table.pack.path
    stores = [Store(path), Store(path), pickle.loads(pickle.dumps(Store(path)))]
    assert open_files().count(str(path / "data.mdb")) == 0
    stores[0][0].read()
    one = open_files().count(str(path / "data.mdb"))
    assert [store[0].num_frames for store in stores] == [2, 2, 2]
    assert open_files().count(str(path / "data.mdb")) == one > 0
    del stores
    assert open_files().count(str(path / "data.mdb")) == 0


def read_in_child(store, video, queue):
    queue.put((store[1].read([7], size=50), video.read([9])))


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_processes_after_a_read_in_the_parent(method, packed, truth):
    store, context = Store(packed), multiprocessing.get_context(method)
    before, video, queue = store[1].read([7], size=50), store[2], context.Queue()
    assert len(pickle.dumps(store)) < 2048
    child = context.Process(target=read_in_child, args=(store, video, queue))
    child.start()
    resized, plain = queue.get(timeout=60)
    child.join()
    assert np.array_equal(resized, before)
    assert np.array_equal(plain, truth[video.key][[9]])
    assert np.array_equal(store[1].read([7], size=50), before)


def test_threads(packed, truth):
    store = Store(packed)

    def right(n):
        video, indices = store[n % 10], np.random.default_rng(n).integers(0, 40, 4)
        return np.array_equal(video.read(indices), truth[video.key][indices])

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(right, range(200)))
