"""Decoding on the GPU, from the same plans as on the CPU. Experimental: it has not run on a GPU."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterator, Sequence

import av
import numpy as np
import torch
from av.codec.hwaccel import HWAccel
from av.video.codeccontext import VideoCodecContext
from numpy.typing import NDArray
from torch.utils.dlpack import from_dlpack

from ..compat import batched
from ..errors import InputError, MediaError
from ..media.decode import open_decoder, planes_hash
from ..media.orientation import turn_shape
from ..media.read import frames
from ..media.track import Codec
from ..store.video import Video
from . import nv12
from .crops import Crop
from .render import render

# Only codecs whose standard fixes every bit, so that a frame's stored hash holds for any decoder.
_CODECS = ("h264", "hevc", "vp9", "av1")
_LAYOUTS = ("yuv420p", "yuvj420p")
_GROUP = 8  # frames that are converted together


def _on_gpu(context: VideoCodecContext) -> VideoCodecContext:
    if not context.is_hwaccel:  # PyAV falls back to the CPU without a word
        raise NotImplementedError(f"this FFmpeg has no CUDA decoder for {context.name}")
    return context


class Nvdec:
    """Serves a ClipLoader's threads, each of which has at most one decoder in use and one idle."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.counts = Counter(gpu_decoded=0, cpu_decoded=0)
        self._lock, self._thread = threading.Lock(), threading.local()

    def check(self) -> None:
        try:
            with torch.cuda.device(self.device):  # the caller's thread keeps its own GPU
                torch.cuda.synchronize()
                _on_gpu(av.CodecContext.create("h264", "r", self._accelerator()))
        except (av.FFmpegError, NotImplementedError, ValueError) as error:
            raise InputError(
                f"decoder='cuda' cannot reach NVDEC ({error}). In a container, add `video` to "
                "NVIDIA_DRIVER_CAPABILITIES. Or leave decoder= out: device='cuda' decodes on the CPU."
            ) from None

    def _accelerator(self) -> HWAccel:
        # FFmpeg would otherwise make a context of its own, or refuse torch's for its flags.
        options: dict[str, object] = {"primary_ctx": "0", "current_ctx": "1"}
        return HWAccel("cuda", str(self.device.index), False, options, is_hw_owned=True)

    def _open(self, codec: Codec) -> VideoCodecContext:
        if not hasattr(self._thread, "bound"):
            torch.cuda.set_device(self.device)
            torch.cuda.synchronize()  # makes torch's context this thread's current one
            self._thread.bound = True
        return _on_gpu(open_decoder(codec | {"decoder": codec["name"], "options": {}}, self._accelerator()))

    def render(self, video: Video, clips: NDArray[np.int64], crops: Sequence[Crop]) -> torch.Tensor:
        """Every crop of every clip, on the device: uint8 (clips x crops, T, H, W, 3)."""
        shape = (len(clips) * len(crops), clips.shape[1], *crops[0].shape, 3)
        for crop in crops:
            video._view(crop.box, crop.size, crop.flip, crop.interpolation, crop.exact)  # checks it
        out = torch.empty(shape, dtype=torch.uint8, device=self.device)
        try:
            self._fill(video, clips + video.first_frame, crops, out)
            how = "gpu_decoded"
        except (MediaError, av.FFmpegError, NotImplementedError):
            render(video, clips, crops, pixels := np.empty(shape, np.uint8))
            out.copy_(torch.from_numpy(pixels))
            how = "cpu_decoded"
        with self._lock:
            self.counts[how] += 1
        return out

    def _fill(self, video: Video, clips: NDArray[np.int64], crops: Sequence[Crop], out: torch.Tensor) -> None:
        track, codec = video._track, video._track["codec"]
        takes = codec["name"] in _CODECS and codec["pixel_format"] in _LAYOUTS and not track["damage"]
        if not takes or video.height % 2 or video.width % 2 or not all(map(nv12.supports, crops)):
            raise NotImplementedError
        for indices, luma, chroma, (matrix, color_range) in self._groups(video, np.unique(clips)):
            for number, crop in enumerate(crops):
                pixels = nv12.convert(
                    luma,
                    chroma,
                    crop,
                    matrix=matrix,
                    full_range=color_range == 2,
                    orientation=track["orientation"],
                )
                for index, frame in zip(indices, pixels, strict=True):
                    for clip, position in np.argwhere(clips == index).tolist():
                        out[clip * len(crops) + number, position] = frame

    def _groups(
        self, video: Video, wanted: NDArray[np.int64]
    ) -> Iterator[tuple[list[int], torch.Tensor, torch.Tensor, tuple[int, int]]]:
        """(indices, luma, chroma, colour tags) of a few frames at a time."""
        track = video._track
        shape = turn_shape((video.height, video.width), track["orientation"])
        for group in batched(frames(track, video._table, video._blob, wanted, self._open), _GROUP):
            indices = [index for index, _ in group]
            kinds = {(f.height, f.width, f.interlaced_frame, f.colorspace, f.color_range) for _, f in group}
            *layout, matrix, color_range = kinds.pop()
            if kinds or layout != [*shape, False] or matrix not in nv12.MATRICES:
                raise NotImplementedError
            # FFmpeg writes frames on the default stream, where these copies then queue.
            luma, chroma = (
                torch.stack([from_dlpack(frame.planes[n].__dlpack__()) for _, frame in group]) for n in (0, 1)
            )
            if wanted[-1] in indices:
                # The packer proved the plan for FFmpeg's decoder. Each read's last frame checks this one.
                last = indices.index(wanted[-1])
                planes = [luma[last].cpu().numpy(), *chroma[last].cpu().numpy().transpose(2, 0, 1)]
                found = planes_hash(track["codec"]["pixel_format"], matrix, color_range, planes)
                if found != video._table.take(wanted[-1:])["hash"][0]:
                    raise NotImplementedError
            yield indices, luma, chroma, (matrix, color_range)
