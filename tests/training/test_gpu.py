"""The GPU paths: on the CPU with stand-ins wherever that is possible, and marked `gpu` where it is not."""

import contextlib
import gc
import os
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils.data import DataLoader, Subset

from lmdbvid import (
    CenterCrop,
    Clip,
    ClipLoader,
    Crop,
    InputError,
    Item,
    LMDBVideoDataset,
    RandomCrop,
    RandomResizedCrop,
    Resize,
    Store,
    Stream,
    pack,
)
from lmdbvid.media.decode.decoder import open_decoder
from lmdbvid.media.pixels import orientation
from lmdbvid.media.reading.canvas import Output
from lmdbvid.training.gpu import delivery
from lmdbvid.training.gpu.nvdec import Nvdec
from lmdbvid.training.loader import loader
from tools.support.colors import BT2020, HLG
from tools.support.commands import python
from tools.support.media import encode, image_bytes, psnr
from tools.support.values import LOSSLESS_HEVC, noise, video_file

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


class WithoutFloat64(TorchFunctionMode):
    """Makes the meta device refuse what mps does."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and result.is_meta and result.dtype == torch.float64:
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
        return result


@pytest.mark.parametrize(
    ("device_rules", "seconds"),
    [(contextlib.nullcontext, torch.float64), (WithoutFloat64, torch.float32)],
    ids=["with_float64", "without"],
)
def test_batches_arrive_on_any_device(device_rules, seconds, packed):
    dataset = LMDBVideoDataset(packed, frames=3, crop=32)
    plain = ClipLoader(dataset, 2, processes=0).peek()
    with device_rules():
        batch = ClipLoader(dataset, 2, processes=0, device="meta", dtype=torch.float16, mean=MEAN).peek()
    assert batch.pop("key") == plain.pop("key")
    changed = {"video": torch.float16, "timestamps": seconds}
    assert {name: (got.device.type, got.shape, got.dtype) for name, got in batch.items()} == {
        name: ("meta", tensor.shape, changed.get(name, tensor.dtype)) for name, tensor in plain.items()
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": torch.int32}, "floating"),
        ({"mean": (123.7, 116.3, 103.5)}, "Divide them by 255"),
        ({"std": (1, 2)}, "three for R, G and B"),
        ({"device": "tpu"}, "device must be"),
        ({"device": "ipu"}, "ipu is asked for, and this torch cannot use it"),
        ({"decoder": "cuda", "device": "meta"}, "leaves batches on the GPU"),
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
    for name in ("device", "set_device", "synchronize"):  # as where torch has a GPU, and no NVDEC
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


class Labelled(torch.Tensor):
    """As torchvision's BoundingBoxes is."""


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
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: None)
    monkeypatch.setattr(
        delivery, "pinned_bytes", lambda n: buffers.append(torch.empty(n, dtype=torch.uint8)) or buffers[-1]
    )
    upload = delivery.Uploader(torch.device("cpu"))
    pixels = [torch.full((2, 4, 5, 3), n, dtype=torch.uint8).permute(0, 3, 1, 2) for n in range(5)]
    more = (torch.tensor(1.5), torch.empty(0), torch.ones(2, 4).as_subclass(Labelled))
    batches = [upload({"video": video, "key": ["a"], "more": more}) for video in pixels]
    assert log == [(0, 0), (1, 1), (2, 2)]  # each still held its batch when it was awaited
    assert len(buffers) == 2
    assert [type(one) for one in batches[0]["more"]] == [torch.Tensor, torch.Tensor, Labelled]
    for batch, video in zip(batches, pixels, strict=True):
        assert torch.equal(batch["video"], video)
        assert (batch["video"].stride(), batch["key"], batch["more"][0].item()) == (
            video.stride(),
            ["a"],
            1.5,
        )


def test_the_model_waits_for_the_copy_and_keeps_its_memory(monkeypatch):
    log = []

    class Stream:
        def __init__(self, name):
            self.name = name

        def record_event(self):
            return f"the end of {self.name}"

        def wait_event(self, event):
            log.append(f"{self.name} waits for {event}")

        def wait_stream(self, other):
            log.append(f"{self.name} waits for {other.name}")

    for function, name in [
        ("Stream", "the copy"),
        ("current_stream", "the model"),
        ("default_stream", "NVDEC"),
    ]:
        monkeypatch.setattr(torch.cuda, function, lambda _, name=name: Stream(name))
    monkeypatch.setattr(torch.cuda, "stream", contextlib.nullcontext)
    monkeypatch.setattr(
        torch.Tensor, "record_stream", lambda _, stream: log.append(f"kept for {stream.name}")
    )
    monkeypatch.setattr(delivery, "pinned_bytes", lambda size: torch.empty(size, dtype=torch.uint8))
    delivery.Uploader(torch.device("cpu"))({"video": torch.zeros(4), "key": ["a"]})
    assert log == [
        "the model waits for NVDEC",
        "the model waits for the end of the copy",
        "kept for the model",
    ]


@pytest.mark.gpu
def test_a_slow_copy_and_a_slow_model_see_the_right_batches():
    upload, sums = delivery.Uploader(torch.device("cuda:0")), []
    for n in range(12):
        if n % 2:
            with torch.cuda.stream(upload.stream):
                torch.cuda._sleep(100_000_000)  # the model must not read before this copy
        batch = upload(torch.full((1 << 20,), n, dtype=torch.uint8))
        if not n % 2:
            torch.cuda._sleep(400_000_000)  # nor may the next copy overwrite what the model has yet to read
        sums.append(batch.sum())
        del batch
    assert torch.stack(sums).tolist() == [n << 20 for n in range(12)]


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
                nvdec = Nvdec(torch.device("cpu"), lambda codec: SoftwareDecoder(codec, spoil))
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
@pytest.mark.filterwarnings("ignore:.*was decoded on the CPU")
def test_nv12_agrees_with_the_cpu(crop, kinds, gpu_loader):
    dataset = LMDBVideoDataset(kinds, frames=Clip(10, stride=2, views=2), crop=crop)
    ours, plain = gpu_loader(dataset), ClipLoader(dataset, processes=0)
    for got, wanted in zip(ours, plain, strict=True):
        assert got["video"].shape == wanted["video"].shape
        assert psnr(got["video"].cpu(), wanted["video"]) > 37, got["key"]
        assert torch.equal(got["frame_indices"].cpu(), wanted["frame_indices"])
    assert (ours.stats()["cpu_decoded"], ours.stats()["gpu_decoded"] >= 8) == (2, True)


@pytest.mark.filterwarnings("ignore:.*was decoded on the CPU")
def test_hdr_is_left_to_the_cpu(tmp_path, gpu_loader):
    def prepare(stream):
        context = stream.codec_context
        context.color_primaries, context.color_trc, context.colorspace = BT2020, HLG, BT2020

    video = encode(
        tmp_path / "a.mp4", frames=6, size=(160, 192), prepare=prepare
    )  # of 8 bits, which NVDEC takes
    path = pack([Item("a", video)], tmp_path / "a.lmdb", workers=1).path
    for colors, on_cpu in (("stored", 0), ("shown", 1)):
        dataset = LMDBVideoDataset(Store(path, colors=colors), frames=6)
        (batch,) = ours = gpu_loader(dataset)
        assert psnr(batch["video"][0].cpu(), dataset[0]["video"]) > 37
        assert min(1, ours.stats()["cpu_decoded"]) == on_cpu


def test_raw_streams_bypass_the_gpu(tmp_path, gpu_loader):
    depth = noise((6, 160, 192, 1), np.uint16, high=4096)
    media = {
        "video": encode(tmp_path / "a.mp4", frames=6, size=(160, 192)),
        "depth": Stream(video_file(depth, "gray12le", "libx265", LOSSLESS_HEVC), raw=True),
    }
    path = pack([Item("a", media)], tmp_path / "a.lmdb", workers=1).path
    ours = gpu_loader(LMDBVideoDataset(path, frames=6, crop=RandomCrop(64, flip=1), streams=list(media)))
    (batch,) = ours
    top, left, _, _ = batch["crop"][0].int().tolist()
    wanted = depth[:, top : top + 64, left : left + 64, 0][..., ::-1]
    assert np.array_equal(batch["depth"][0, :, 0].cpu(), wanted)
    assert ours.stats()["gpu_decoded"] > 0
    assert ours.stats()["cpu_decoded"] == 0  # which counts what NVDEC was asked for, and refused


def test_a_decoder_that_errs_is_not_believed(kinds, gpu_loader):
    dataset = LMDBVideoDataset(kinds, frames=4, crop=64)
    ours = gpu_loader(dataset, spoil=1)
    with pytest.warns(UserWarning, match="on the CPU, not by NVDEC: a frame differs") as said:
        assert all(torch.equal(batch["video"][0], dataset[n]["video"]) for n, batch in enumerate(ours))
    assert len(said) == 1
    assert ours.stats()["gpu_decoded"] == 0


def test_the_first_check_decodes_through_to_a_tensor(monkeypatch):
    class WithoutLibrary(SoftwareDecoder):
        def decode(self, packet):  # as FFmpeg is without libnvcuvid: it opens, and fails at the first frame
            raise av.error.PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    Nvdec(torch.device("cpu"), lambda codec: SoftwareDecoder(codec, 0)).check()
    for opener in (lambda codec: WithoutLibrary(codec, 0), lambda codec: SoftwareDecoder(codec, 1)):
        with pytest.raises(InputError, match="cannot reach NVDEC"):
            Nvdec(torch.device("cpu"), opener).check()


def test_a_thread_opens_one_decoder_for_many_reads(kinds):
    opened = []
    nvdec = Nvdec(torch.device("cpu"), lambda codec: opened.append(1) or SoftwareDecoder(codec, 0))
    for frames in ([25], [3, 14], [20]):
        pixels = torch.empty((len(frames), 64, 64, 3), dtype=torch.uint8)
        nvdec.read_into(Store(kinds)[0], [Output(frames, Crop((0, 0, 64, 64)), pixels)])
    assert (len(opened), nvdec.counts["gpu_decoded"]) == (1, 3)


def test_a_fork_frees_no_decoder_in_the_child(kinds, tmp_path):
    class Marking(SoftwareDecoder):
        def __del__(self):
            (tmp_path / str(os.getpid())).touch()

    nvdec = Nvdec(torch.device("cpu"), lambda codec: Marking(codec, 0))
    output = Output([3], Crop((0, 0, 64, 64)), torch.empty((1, 64, 64, 3), dtype=torch.uint8))
    with ThreadPoolExecutor(1) as thread:
        thread.submit(nvdec.read_into, Store(kinds)[0], [output]).result()
        child = os.fork()
        if not child:
            os._exit(0)
        os.waitpid(child, 0)
    gc.collect()
    assert [path.name for path in tmp_path.iterdir()] == [str(os.getpid())]
