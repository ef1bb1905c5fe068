"""A row's sound as a WAV file that is never held whole: any range of its bytes is decoded when asked for."""

from __future__ import annotations

import struct

import numpy as np

from lmdbvid.errors import InputError
from lmdbvid.packs.video import Video

_RATE = 48_000
_CHANNELS = 2
_SAMPLE_BYTES = 2 * _CHANNELS
_HEADER = struct.Struct("<4s I 4s 4s I H H I I H H 4s I")
_PCM = 1
_MAX_SAMPLES = 6 * 3600 * _RATE  # a WAV file's size has 32 bits


class Wav:
    def __init__(self, video: Video) -> None:
        if not video.has_audio:
            raise InputError(f"{video.key!r} has no sound.")
        self._video = video
        self.size = _HEADER.size + min(round(video.duration * _RATE), _MAX_SAMPLES) * _SAMPLE_BYTES

    def read(self, start: int, stop: int) -> bytes:
        header = self._header()[start:stop]
        start, stop = max(0, start - _HEADER.size), max(0, stop - _HEADER.size)
        first, skipped_bytes = divmod(start, _SAMPLE_BYTES)
        count = stop // _SAMPLE_BYTES + 1 - first
        sound = self._video.read_audio(first / _RATE, seconds=count / _RATE, rate=_RATE, channels=_CHANNELS)
        data: bytes = np.rint(sound.T.clip(-1, 1) * 32767).astype("<i2").tobytes()
        return header + data[skipped_bytes : skipped_bytes + stop - start]

    def _header(self) -> bytes:
        layout = (_PCM, _CHANNELS, _RATE, _RATE * _SAMPLE_BYTES, _SAMPLE_BYTES, 16)
        data_bytes = self.size - _HEADER.size
        return _HEADER.pack(b"RIFF", self.size - 8, b"WAVE", b"fmt ", 16, *layout, b"data", data_bytes)
