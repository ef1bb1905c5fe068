"""Decoding on the GPU, from the same plans as on the CPU. Experimental: it has not run on a GPU."""

from __future__ import annotations

import os
import threading
import warnings
import weakref
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import av
import numpy as np
import torch
from av.codec.hwaccel import HWAccel
from av.video.codeccontext import VideoCodecContext

from lmdbvid.compat import batched
from lmdbvid.errors import InputError, MediaError
from lmdbvid.media.decode.decoder import open_decoder, planes_hash
from lmdbvid.media.decode.plain import Opener, PlainDecoder, decode_frames
from lmdbvid.media.decode.plan import plan_frames
from lmdbvid.media.ingest.tracks import describe_codec
from lmdbvid.media.pixels.orientation import turn_shape
from lmdbvid.media.reading.canvas import Output
from lmdbvid.media.reading.tone_maps import tone_map_of
from lmdbvid.media.track import Codec, Track, TrackReader
from lmdbvid.packs.video import Video, read_into, reader_of

from . import nv12

# Only codecs whose standard fixes every bit, so that a frame's stored hash holds for any decoder.
_CODECS = ("h264", "hevc", "vp9", "av1")
_LAYOUTS = ("yuv420p", "yuvj420p")
_FRAMES_AT_ONCE = 8  # that are converted together
_FULL_RANGE = 2
_GREY = 128


class _Frames(NamedTuple):
    """A few decoded frames on the device, in NV12."""

    indices: list[int]
    luma: torch.Tensor  # (T, H, W)
    chroma: torch.Tensor  # (T, H/2, W/2, 2)
    matrix: int
    color_range: int


class _UnsuitableError(Exception):
    """This clip has to be decoded on the CPU."""


def _on_gpu(context: VideoCodecContext) -> VideoCodecContext:
    if not context.is_hwaccel:  # PyAV falls back to the CPU without a word
        raise _UnsuitableError(f"this FFmpeg has no CUDA decoder for {context.name}")
    return context


_open_decoders = weakref.WeakSet[PlainDecoder]()
_held_over_fork: list[PlainDecoder] = []

# A fork frees what other threads held, and a child has no CUDA context in which to free a decoder.
os.register_at_fork(
    before=lambda: _held_over_fork.extend(_open_decoders), after_in_parent=_held_over_fork.clear
)


class Nvdec:
    """Serves a ClipLoader's threads, each of which has one decoder."""

    def __init__(self, device: torch.device, opener: Opener | None = None) -> None:
        """`opener` stands in for the GPU's decoders where there is no GPU."""
        self.device, self._opener = device, opener or self._open
        self.counts = Counter(gpu_decoded=0, cpu_decoded=0)
        self._lock, self._thread = threading.Lock(), threading.local()

    def check(self) -> None:
        """Decode a tiny clip through to a tensor: FFmpeg loads NVDEC only at the first frame."""
        try:
            with torch.cuda.device(self.device):  # the caller's thread keeps its own GPU
                codec, packet = _grey_keyframe()
                decoder = self._opener(codec)
                frames = [*decoder.decode(packet), *decoder.decode(None)]
                if not frames or not (_luma_and_chroma(frames[0], self.device)[0] == _GREY).all():
                    raise _UnsuitableError("a test picture came out wrong")
        except (av.FFmpegError, MediaError, _UnsuitableError, ValueError) as error:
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

    def _decoder_for(self, codec: Codec) -> PlainDecoder:
        """This thread's last one, if it is for the same codec: making one is slow on a GPU."""
        decoder: PlainDecoder | None = getattr(self._thread, "decoder", None)
        if decoder is None or decoder.codec != codec:
            decoder = self._thread.decoder = PlainDecoder(codec, self._opener)
            _open_decoders.add(decoder)
        return decoder

    def read_into(self, video: Video, outputs: Sequence[Output]) -> None:
        """As on the CPU, but into tensors on the device. What NVDEC cannot decode exactly is left to that."""
        try:
            self._decode_into(reader_of(video), outputs)
            where, reason = "gpu_decoded", ""
        except (MediaError, av.FFmpegError, _UnsuitableError) as error:
            on_cpu = [output._replace(pixels=np.empty(output.pixels.shape, np.uint8)) for output in outputs]
            read_into(video, on_cpu)
            for output, decoded in zip(outputs, on_cpu, strict=True):
                output.pixels[...] = torch.from_numpy(decoded.pixels)
            where, reason = "cpu_decoded", str(error)
        with self._lock:
            self.counts[where] += 1
            is_first_fallback = where == "cpu_decoded" and self.counts[where] == 1
        if is_first_fallback:
            warnings.warn(
                f"{video.key!r} was decoded on the CPU, not by NVDEC: {reason}. The loader's stats() count "
                "such clips from now on.",
                stacklevel=1,
            )

    def _decode_into(self, reader: TrackReader, outputs: Sequence[Output]) -> None:
        track = reader.track
        plan = plan_frames(reader, (frame for output in outputs for frame in output.frames))
        specs = list(dict.fromkeys(output.spec for output in outputs))
        if not _suits(track):
            raise _UnsuitableError("it takes only whole 8-bit 4:2:0 H.264, HEVC, VP9 and AV1, at even sizes")
        if reader.shows and tone_map_of(reader):
            raise _UnsuitableError("it does no tone mapping")
        if not all(map(nv12.supports, specs)):
            raise _UnsuitableError("it does neither exact=True nor Lanczos")
        # FFmpeg's own hashing cannot see into a GPU. So where that would check every frame, this does.
        checked = set(plan.frames if "hash_prefix" in track else plan.frames[-1:])
        unchecked = TrackReader(track | {"hash_prefix": ""}, reader.blob)
        every = decode_frames(plan._replace(reader=unchecked), self._decoder_for(track["codec"]))
        for decoded in batched(every, _FRAMES_AT_ONCE):
            frames = _as_tensors(plan.reader, decoded, self.device)
            for index in checked.intersection(frames.indices):
                _check_hash(reader, frames, index)
            for spec in specs:
                pixels = nv12.convert(
                    frames.luma,
                    frames.chroma,
                    spec,
                    matrix=frames.matrix,
                    full_range=frames.color_range == _FULL_RANGE,
                    orientation=track["orientation"],
                )
                by_frame: dict[int, Any] = dict(zip(frames.indices, pixels, strict=True))
                for output in (output for output in outputs if output.spec == spec):
                    for position, frame in enumerate(output.frames):
                        if frame in by_frame:
                            output.pixels[position] = by_frame[frame]


def _suits(track: Track) -> bool:
    codec = track["codec"]
    if codec["name"] not in _CODECS or codec["pixel_format"] not in _LAYOUTS or track["damage"]:
        return False
    return track["height"] % 2 == 0 and track["width"] % 2 == 0 and "container_crop" not in track


def _as_tensors(
    reader: TrackReader, decoded: list[tuple[int, av.VideoFrame]], device: torch.device
) -> _Frames:
    indices, frames = zip(*decoded, strict=True)
    shape = turn_shape(reader.shape, reader.track["orientation"])
    matrix, color_range = frames[0].colorspace, frames[0].color_range
    for frame in frames:
        alike = (frame.colorspace, frame.color_range) == (matrix, color_range)
        if not alike or matrix not in nv12.MATRICES:
            raise _UnsuitableError("its colours are unusual, or change")
        if (frame.height, frame.width) != shape or frame.interlaced_frame:
            raise _UnsuitableError("it is interlaced, or changes its size")
    # FFmpeg writes frames on the default stream, where these copies then queue.
    lumas, chromas = zip(*(_luma_and_chroma(frame, device) for frame in frames), strict=True)
    return _Frames(list(indices), torch.stack(lumas), torch.stack(chromas), matrix, color_range)


class _PlaneMemory:
    """A plane, described by its address. PyAV's own DLPack export fails on a GPU in version 19.1."""

    def __init__(self, plane: av.video.plane.VideoPlane, rows: int, row_bytes: int) -> None:
        self._plane = plane  # which keeps its frame alive
        self.__cuda_array_interface__ = self.__array_interface__ = {
            "data": (plane.buffer_ptr, False),
            "shape": (rows, row_bytes),
            "strides": (plane.line_size, 1),
            "typestr": "|u1",
            "version": 3,
        }


def _luma_and_chroma(frame: av.VideoFrame, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Views of an NV12 frame, shaped (H, W) and (H/2, W/2, 2)."""
    if (frame.format.name == "cuda") != (device.type == "cuda"):
        raise _UnsuitableError(f"FFmpeg gave a frame in {frame.format.name}")
    tensors = []
    for plane, rows in zip(frame.planes, (frame.height, frame.height // 2), strict=True):
        memory = _PlaneMemory(plane, rows, frame.width)
        array = memory if device.type == "cuda" else np.asarray(memory)
        tensors.append(torch.as_tensor(array, device=device))
    luma, chroma = tensors
    return luma, chroma.unflatten(1, (-1, 2))


def _grey_keyframe() -> tuple[Codec, av.Packet[av.VideoStream]]:
    side = 192  # NVDEC has a least size
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width = side
    encoder.height = side
    encoder.pix_fmt = "yuv420p"
    encoder.time_base = Fraction(1)
    encoder.thread_count = 1
    frame = av.VideoFrame.from_ndarray(np.full((side * 3 // 2, side), _GREY, np.uint8), "yuv420p")
    (packet,) = [*encoder.encode(frame), *encoder.encode(None)]
    return describe_codec(encoder, "h264"), packet


def _check_hash(reader: TrackReader, frames: _Frames, index: int) -> None:
    """What the packer has proved, it proved for FFmpeg's own decoder."""
    place = frames.indices.index(index)
    u, v = frames.chroma[place].cpu().numpy().transpose(2, 0, 1)
    planes = [frames.luma[place].cpu().numpy(), u, v]
    prefix = f"{reader.track['codec']['pixel_format']} {frames.matrix} {frames.color_range}"
    found = planes_hash(reader.track.get("hash_prefix", prefix), planes)
    if found != reader.table.slice(index, index + 1)["hash"][0]:
        raise _UnsuitableError("a frame differs from the packer's")
