"""The GPU paths: on the CPU with stand-ins wherever that is possible, and marked `gpu` where it is not."""

import contextlib

import av
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset

from lmdbvid import (
    CenterCrop,
    Clip,
    ClipLoader,
    InputError,
    Item,
    LMDBVideoDataset,
    RandomCrop,
    RandomResizedCrop,
    Resize,
    pack,
)
from lmdbvid.media import orientation
from lmdbvid.media.decode import open_decoder
from lmdbvid.training import delivery, loader
from lmdbvid.training.nvdec import Nvdec

from .commands import python
from .media import encode, image_bytes, psnr

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("layout", ["TCHW", "CTHW", "THWC"])
def test_normalising_on_the_device(layout, device, packed):
    dataset = Subset(LMDBVideoDataset(packed, frames=3, crop=64, layout=layout), range(10))
    kept = list(ClipLoader(dataset, 2, device=device, dtype=torch.bfloat16, mean=MEAN, std=STD))
    for got, plain in zip(kept, DataLoader(dataset, 2), strict=True):
        axis = 1 + layout.index("C")
        wanted = ((plain["video"].movedim(axis, -1) / 255 - torch.tensor(MEAN)) / torch.tensor(STD)).movedim(
            -1, axis
        )
        assert (got["video"].dtype, got["video"].device.type, got["label"].device.type) == (
            torch.bfloat16,
            device,
            device,
        )
        assert (got["video"].cpu() - wanted).abs().max() < 0.01
        assert (got["key"], got["video"].stride(axis)) == (plain["key"], 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": torch.int32}, "floating"),
        ({"mean": (123.7, 116.3, 103.5)}, "Divide them by 255"),
        ({"std": (1, 2)}, "three for R, G and B"),
        ({"device": "tpu"}, "device must be"),
        ({"device": "cuda:99"}, "Leave out device="),
        ({"decoder": "cuda", "processes": 1}, "training process"),
        ({"decoder": "cuda", "device": "cpu"}, "leaves batches on the GPU"),
    ],
)
def test_bad_options_raise_at_once(options, message, packed):
    with pytest.raises(InputError, match=message):
        ClipLoader(LMDBVideoDataset(packed), **options)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a driver")
def test_without_a_driver(packed, monkeypatch):
    with pytest.raises(InputError, match="no driver"):
        ClipLoader(LMDBVideoDataset(packed), decoder="cuda")
    for name in ("device", "synchronize"):  # as where torch has a GPU, and the container lacks NVDEC
        monkeypatch.setattr(torch.cuda, name, contextlib.nullcontext)
    with pytest.raises(InputError, match="cannot reach NVDEC"):
        Nvdec(torch.device("cuda:0")).check()
    monkeypatch.setattr(Nvdec, "_accelerator", lambda _: None)  # and where PyAV falls back to the CPU
    with pytest.raises(InputError, match="no CUDA decoder"):
        Nvdec(torch.device("cuda:0")).check()


class Nested(LMDBVideoDataset):
    def __getitem__(self, index):
        return ClipLoader(self, decoder="cuda")


def test_the_gpu_is_refused_in_a_worker(packed):
    for outer in (DataLoader(Nested(packed), num_workers=1), ClipLoader(Nested(packed))):
        with pytest.raises(InputError, match="inside a loader's worker"):
            next(iter(outer))


def test_a_dataset_never_touches_cuda(packed):
    script = """
import sys, torch, lmdbvid
torch.cuda._lazy_init = lambda: sys.exit("touched")
print(len(list(torch.utils.data.DataLoader(lmdbvid.LMDBVideoDataset(sys.argv[1]), 5, num_workers=1))))
"""
    assert python("-c", script, packed) == "2\n"


def test_a_pinned_buffer_is_reused_only_after_its_copy(monkeypatch):
    log = []

    class Event:
        def synchronize(self):
            log.append((events.index(self), buffers[events.index(self) % 2][0].item()))

    class Stream:
        __init__ = wait_stream = wait_event = lambda *_: None

        def record_event(self):
            events.append(Event())
            return events[-1]

    events, buffers = [], []
    for name in ("Stream", "current_stream", "default_stream"):
        monkeypatch.setattr(torch.cuda, name, Stream)
    monkeypatch.setattr(torch.cuda, "stream", contextlib.nullcontext)
    monkeypatch.setattr(
        delivery, "pinned_bytes", lambda n: buffers.append(torch.empty(n, dtype=torch.uint8)) or buffers[-1]
    )
    upload = delivery.Uploader(torch.device("cpu"))
    pixels = [torch.full((2, 4, 5, 3), n, dtype=torch.uint8).permute(0, 3, 1, 2) for n in range(5)]
    batches = [
        upload({"video": video, "key": ["a"], "more": (torch.tensor(1.5), torch.empty(0))})
        for video in pixels
    ]
    assert (log, len(buffers)) == (
        [(0, 0), (1, 1), (2, 2)],
        2,
    )  # each still held its batch when it was awaited
    for batch, video in zip(batches, pixels, strict=True):
        assert torch.equal(batch["video"], video)
        assert (batch["video"].stride(), batch["key"], batch["more"][0].item()) == (
            video.stride(),
            ["a"],
            1.5,
        )


class SoftwareDecoder:
    """Gives NV12 frames, as NVDEC does."""

    def __init__(self, codec, spoil):
        self._context, self._spoil = open_decoder(codec), spoil
        self.flush_buffers = self._context.flush_buffers

    def decode(self, packet):
        return [self._nv12(frame) for frame in self._context.decode(packet)]

    def _nv12(self, frame):
        planes = frame.to_ndarray().reshape(-1)
        luma, chroma = np.split(planes, [frame.height * frame.width])
        pixels = np.concatenate([luma ^ self._spoil, chroma.reshape(2, -1).T.ravel()]).reshape(
            -1, frame.width
        )
        result = av.VideoFrame.from_ndarray(pixels, "nv12")
        result.pts, result.colorspace, result.color_range = frame.pts, frame.colorspace, frame.color_range
        return result


@pytest.fixture(params=DEVICES)
def gpu_loader(request, monkeypatch):
    def make(dataset, spoil=0):
        with monkeypatch.context() as patch:
            if request.param == "cpu":
                nvdec = Nvdec(torch.device("cpu"))
                nvdec._open = lambda codec: SoftwareDecoder(codec, spoil)
                patch.setattr(loader, "_devices", lambda *_: (nvdec.device, nvdec))
            elif spoil:
                pytest.skip("a real decoder cannot be made to err")
            return ClipLoader(dataset, workers=2, decoder="cuda")

    return make


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    """Videos that NVDEC takes, in each orientation and colour, and then two items that it does not."""
    root, files = tmp_path_factory.mktemp("kinds"), []
    for turn in range(8):

        def prepare(stream, turn=turn):
            stream.set_display_matrix(orientation.to_matrix(turn))
            stream.codec_context.colorspace, stream.codec_context.color_range = (
                (1, 6)[turn % 2],
                1 + turn // 4,
            )

        files.append(
            encode(root / f"{turn}.mp4", frames=30, size=(160, 192), options={"g": "12"}, prepare=prepare)
        )
    files += [encode(root / "old.avi", "mpeg4", frames=30, size=(160, 192)), image_bytes(size=(160, 192))]
    return pack([Item(str(n), file) for n, file in enumerate(files)], root / "a.lmdb").path


@pytest.mark.parametrize(
    "crop",
    [
        RandomCrop((77, 91), flip=0.5),
        RandomResizedCrop(96, flip=0.5, views=2),
        RandomResizedCrop(96, interpolation="bicubic"),
        CenterCrop(100, views=3, antialias=False),
        Resize((50, 70), interpolation="nearest"),
    ],
)
def test_nv12_agrees_with_the_cpu(crop, kinds, gpu_loader):
    dataset = LMDBVideoDataset(kinds, frames=Clip(10, stride=2, views=2), crop=crop)
    ours, plain = gpu_loader(dataset), ClipLoader(dataset, processes=0)
    for got, wanted in zip(ours, plain, strict=True):
        assert got["video"].shape == wanted["video"].shape
        assert psnr(got["video"].cpu(), wanted["video"]) > 37, got["key"]
        assert torch.equal(got["frame_indices"].cpu(), wanted["frame_indices"])
    assert (ours.stats()["cpu_decoded"], ours.stats()["gpu_decoded"] >= 8) == (2, True)


def test_a_decoder_that_errs_is_not_believed(kinds, gpu_loader):
    dataset = LMDBVideoDataset(kinds, frames=4, crop=64)
    ours = gpu_loader(dataset, spoil=1)
    assert all(torch.equal(batch["video"][0], dataset[n]["video"]) for n, batch in enumerate(ours))
    assert ours.stats()["gpu_decoded"] == 0
