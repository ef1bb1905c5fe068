"""A batch is read step by step, and has the samples that reading them one by one gives."""

import shutil

import pytest
import torch
from torch.utils.data import DataLoader

from lmdbvid import (
    Clip,
    ClipLoader,
    DamagedPackError,
    EpochSampler,
    LMDBVideoDataset,
    RandomResizedCrop,
    Store,
    Windows,
)
from lmdbvid.training.dataset import stock
from lmdbvid.training.loader import threads

CROP = RandomResizedCrop(24, flip=0.5)


class OneByOne(LMDBVideoDataset):
    def __getitem__(self, index):
        return super().__getitem__(index)


@pytest.fixture(autouse=True)
def largest(monkeypatch):
    """How many samples were read together."""
    counts, read_together = [0], LMDBVideoDataset.read_together
    monkeypatch.setattr(threads, "_TOGETHER_SECONDS", 100)
    monkeypatch.setattr(
        LMDBVideoDataset, "read_together", lambda *a: counts.append(len(a[1])) or read_together(*a)
    )
    return counts


LOADERS = {
    "stock": lambda dataset: DataLoader(dataset, 5, shuffle=True),
    "stock with our sampler": lambda dataset: DataLoader(dataset, 5, sampler=EpochSampler(dataset)),
    "ours": lambda dataset: ClipLoader(dataset, 5, shuffle=True, workers=1, processes=0, prefetch=1),
    "ours in order": lambda dataset: ClipLoader(dataset, 5, workers=2, processes=0, prefetch=1),
}


def epochs(kind, loader, path, **options):
    torch.manual_seed(0)
    batches = LOADERS[loader](kind(path, crop=CROP, **options))
    return [
        {name: value for name, value in batch.items() if name != "key"} for _ in range(3) for batch in batches
    ]


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("frames", [Clip(3, stride=2), Windows(4, step=15)])
def test_the_samples_are_the_same(frames, loader, packed, largest):
    expected = epochs(OneByOne, loader, packed, frames=frames)
    assert max(largest) == 0
    torch.testing.assert_close(
        epochs(LMDBVideoDataset, loader, packed, frames=frames), expected, rtol=0, atol=0
    )
    assert max(largest) > 1


@pytest.mark.filterwarnings("ignore:Using item")
@pytest.mark.parametrize("loader", LOADERS)
def test_also_around_one_that_cannot_be_read(loader, packed, tmp_path):
    path, video = shutil.copytree(packed, tmp_path / "a"), Store(packed)[7]
    body = video.item.blob.fetch(0, int(video.reader.packet_rows()["size"].sum()))
    (path / "data.mdb").write_bytes((path / "data.mdb").read_bytes().replace(body, bytes(len(body))))
    found, expected = (
        epochs(kind, loader, path, on_error="resample") for kind in (LMDBVideoDataset, OneByOne)
    )
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    with pytest.raises(DamagedPackError, match=video.key) as raised:
        epochs(LMDBVideoDataset, loader, path)
    assert raised.value.__notes__ == ["While loading sample 7."]


def test_a_finished_loader_leaves_later_reads_to_torchs_seed(packed):
    stock.stop_lending()  # for any index that an earlier test has kept
    dataset, crops = LMDBVideoDataset(packed, crop=CROP), []
    for loader in (DataLoader(dataset, 5), DataLoader(dataset, 5, sampler=EpochSampler(dataset))):
        list(loader)
        torch.manual_seed(0)
        crops.append(dataset[0]["crop"])
    assert torch.equal(*crops)
