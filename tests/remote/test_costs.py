"""What a first sample costs, from a large pack or a long video. `benchmarks.remote` has a million items."""

import numpy as np
import torch

from lmdbvid import Item, LMDBVideoDataset, Segments, Store, pack, verify
from lmdbvid.media.track import ROW
from tools.sample_media import loop_video, panning, write_video
from tools.support.media import image_bytes
from tools.support.multiply import multiplied
from tools.support.web import serving


def first_sample(path, index, **options):
    """The requests and bytes of opening the pack and reading one sample."""
    with serving(path.parent) as server:
        dataset = LMDBVideoDataset(f"{server.url}/{path.name}", **options)
        torch.manual_seed(0)
        frames = dataset[index]["video"]
    torch.manual_seed(0)
    assert np.array_equal(frames, LMDBVideoDataset(path, **options)[index]["video"])
    return dataset.store.stats()


def test_a_large_pack_gives_a_sample_in_twelve_requests(tmp_path, forget):
    few = pack(
        [Item("a.png", image_bytes(size=(8, 8)), "cat")], tmp_path / "few", workers=1, progress=False
    ).path
    assert verify(multiplied(Store(few), tmp_path / "some", 3), decode=True).problems == {}
    path = multiplied(Store(few), tmp_path / "many", 50_000)
    for index in (0, 23_456, 49_999):
        forget()
        traffic = first_sample(path, index)
        assert traffic["requests"] <= 12
        assert traffic["bytes"] < 1_000_000


def test_sixteen_frames_of_an_hour_fetch_under_a_hundredth(tmp_path, forget):
    # Few, tiny frames are quick to pack. The encoder pads them to 250 kbit/s; each second has a keyframe.
    padded = {"x264-params": "nal-hrd=cbr:bitrate=250:vbv-maxrate=250:vbv-bufsize=250:keyint=2"}
    minute = write_video(tmp_path / "minute.mp4", panning(120, (32, 32)), fps=2, options=padded)
    hour = loop_video(minute, tmp_path / "hour.mp4", 60)
    path = pack([Item("hour", hour)], tmp_path / "pack", workers=1, progress=False).path
    assert round(Store(path)[0].duration) == 3600
    assert first_sample(path, 0, frames=Segments(16))["bytes"] < hour.stat().st_size / 100
    forget()
    frame_table_bytes = Store(path)[0].num_frames * ROW.itemsize
    with serving(tmp_path) as server:
        store = Store(f"{server.url}/pack")
        video, before = store[0], store.stats()["bytes"]
        video.read([0, 3600, 7199])
        assert store.stats()["bytes"] - before < frame_table_bytes
