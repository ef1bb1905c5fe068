"""Tracks from frames in memory. They travel as the bytes of an .npy file, like any other content."""

from __future__ import annotations

import dataclasses
import io
from typing import Any

import numpy as np

from lmdbvid.errors import InputError
from lmdbvid.format.spool import Spool
from lmdbvid.media.track import MAX_PIXELS, Raw, Track

from .files import StreamSource, open_file
from .images.common import frame_files_timeline
from .settings import Target
from .spans.frames import steady_frames_in
from .transcode import encode_thinned

_MOST_CHANNELS = 256


def as_file(frames: Any, *, raw: bool) -> bytes:
    """Checked, and shaped (T, H, W, C)."""
    array = np.asarray(frames)
    if raw:
        array = array[..., None] if array.ndim == 3 else array
        suits = array.dtype.kind in "biuf" and array.itemsize <= 8
        wanted = f"numbers shaped (T, H, W) or (T, H, W, C), with up to {_MOST_CHANNELS} channels"
    else:
        suits = array.dtype in (np.uint8, np.uint16) and array.shape[-1:] in ((1,), (3,))
        wanted = "uint8 or uint16, shaped (T, H, W, 3) or (T, H, W, 1). For other values, pass raw=True"
    if not (suits and array.ndim == 4 and array.size and array.shape[3] <= _MOST_CHANNELS):
        raise InputError(f"its frames are {array.dtype} shaped {array.shape}, and must be {wanted}.")
    if array.shape[1] * array.shape[2] > MAX_PIXELS:
        raise InputError(f"its frames are over the limit of {MAX_PIXELS:,} pixels. Scale them down first.")
    file = io.BytesIO()
    np.save(file, np.ascontiguousarray(array, array.dtype.newbyteorder("=")))
    return file.getvalue()


def ingest_array(stream: StreamSource, fps: float, spool: Spool, target: Target) -> Track:
    assert not isinstance(stream.media, list)
    with open_file(stream.media) as file:
        array = np.load(file, allow_pickle=False)
    array = array[steady_frames_in(len(array), fps, stream)]
    target = target if target.codec else dataclasses.replace(target, codec="lossless", short_side=None)
    track = encode_thinned(array, frame_files_timeline(len(array), fps), spool, target)
    if target.raw:
        track["raw"] = Raw(dtype=array.dtype.name, channels=array.shape[3], palette=None)
    else:
        track["deep"] = array.dtype == np.uint16 and target.is_lossless
    track["container"] = "folder"
    return track
