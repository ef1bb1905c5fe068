"""The peers with a decoder that stays open, as sweeps and timesteps allow. Each has a few settings.

An opener takes a path and a request that shows the crop. It returns a reader of requests for that file.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import av

from . import peers
from .workloads import Request

Reader = Callable[[Request], Any]  # gives (T, H, W, 3) uint8
Opener = Callable[[str, Request], Reader]


def pyav(path: str, first: Request, *, scale: bool = False) -> Reader:
    seeker, convert = peers.Seeker(av.open(path)), peers.Converter(scale=scale)
    return lambda request: convert(seeker.frames(request.indices), request)


def spdl_at_random(path: str, first: Request) -> Reader:
    """It has no decoder that seeks, but its packets can be kept."""
    import spdl.io

    packets, chain = spdl.io.demux_video(path), peers.spdl_filters(first)

    def read(request: Request) -> Any:
        frames = spdl.io.sample_decode_video(packets.clone(), request.indices, filter_desc=chain)
        return spdl.io.to_numpy(spdl.io.convert_frames(frames))

    return read


def spdl_in_order(path: str, first: Request) -> Reader:
    import spdl.io

    frames = spdl.io.decode_packets(spdl.io.demux_video(path), filter_desc=peers.spdl_filters(first))
    return lambda request: spdl.io.to_numpy(spdl.io.convert_frames(frames[request.indices]))


def video_reader_in_order(path: str, first: Request) -> Reader:
    from video_reader import PyVideoReader

    frames = PyVideoReader(path, threads=1)  # it is an iterator
    return lambda request: peers.finish((next(frames) for _ in request.indices), request)


def _installed(openers: dict[tuple[str, str], Opener]) -> dict[tuple[str, str], Opener]:
    return {key: opener for key, opener in openers.items() if peers.installed(peers.MODULES[key[0]])}


def sweep_peers() -> dict[tuple[str, str], Opener]:
    return _installed(
        {
            ("torchcodec", "OpenCV"): peers.open_torchcodec,
            ("torchcodec", "OpenCV, exact seeks"): partial(peers.open_torchcodec, seek_mode="exact"),
            ("torchcodec", "transforms"): partial(peers.open_torchcodec, filters=True),
            ("decord", "OpenCV"): peers.open_decord,
            ("SPDL", "whole file"): spdl_in_order,
            ("PyAV", "OpenCV"): pyav,
            ("video_reader-rs", "whole file"): video_reader_in_order,
        }
    )


def timestep_peers() -> dict[tuple[str, str], Opener]:
    return _installed(
        {
            ("torchcodec", "approximate seeks"): peers.open_torchcodec,
            ("torchcodec", "exact seeks"): partial(peers.open_torchcodec, seek_mode="exact"),
            ("decord", "plain"): peers.open_decord,
            ("SPDL", "sampling"): spdl_at_random,
            ("PyAV", "plain"): pyav,
            ("video_reader-rs", "seeking"): partial(peers.open_video_reader, with_fallback=False),
        }
    )
