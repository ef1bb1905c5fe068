"""Reading any span of a stored sound."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from lmdbvid.format.blob import Blob, ByteRange
from lmdbvid.media.packet import make_packet
from lmdbvid.media.track import MARK_EVERY, byte_span, extents

from .decoder import decode_packet, open_decoder, to_samples
from .samples import Samples, num_channels, plain_layout, resample
from .track import RUN_UP_PACKETS, RUN_UP_SECONDS, AudioTrack, packet_table


def read(
    track: AudioTrack, blob: Blob, start_seconds: float, num_samples: int, rate: int, channels: int
) -> NDArray[np.float32]:
    """The sound from `start_seconds` after frame 0, as (channels, num_samples). Silence outside it."""
    out = np.zeros((channels, num_samples), np.float32)
    first_sample = round((start_seconds - track["start"]) * rate)
    span = _stored_span(track, range(first_sample, first_sample + num_samples), rate)
    if not span:
        return out
    samples = _decode(track, blob, span)
    stored_rate, stored_layout = track["codec"]["rate"], track["codec"]["layout"]
    same_channels = channels == samples.shape[1]
    if rate != stored_rate or not same_channels:
        layout = stored_layout if same_channels else plain_layout(channels)
        samples = resample(samples, stored_rate, stored_layout, rate, layout)
    _paste(out.T, samples, span.start * rate // stored_rate - first_sample)
    return out


def ranges_to_read(
    track: AudioTrack, blob: Blob, start_seconds: float, num_samples: int, rate: int
) -> list[ByteRange]:
    """Where the packets lie that `read` asks for."""
    first_sample = round((start_seconds - track["start"]) * rate)
    span = _stored_span(track, range(first_sample, first_sample + num_samples), rate)
    return [byte_span(_packet_rows(track, blob, span))] if span else []


def _stored_span(track: AudioTrack, wanted: range, rate: int) -> range:
    """The samples to decode, at the stored rate, for those `wanted` at `rate`.

    The span has a run-up, and a quarter as much after its end. It starts at a moment when both rates have a
    sample, which puts the result on the same grid as a resampling of the whole sound.

    From 44,100 Hz to 16,000 Hz, such moments are 441 stored samples apart. Sample 16,100 is stored sample
    44,375. The run-up of 13,230 leads back to 31,145, and the span starts at 70 * 441 = 30,870.
    """
    stored_rate = track["codec"]["rate"]
    grid_samples = stored_rate // math.gcd(stored_rate, rate)
    run_up_samples = round(RUN_UP_SECONDS * stored_rate)
    start = wanted.start * stored_rate // rate - run_up_samples
    start -= start % grid_samples
    stop = wanted.stop * stored_rate // rate + run_up_samples // 4
    return range(max(0, start), min(track["samples"], stop))


def _decode(track: AudioTrack, blob: Blob, span: range) -> Samples:
    codec, rows = track["codec"], _packet_rows(track, blob, span)
    decoder = open_decoder(codec)
    out = np.zeros((len(span), num_channels(codec["layout"])), np.float32)
    for end_sample, data in zip(rows["end"].tolist(), blob.read(extents(rows)), strict=True):
        samples = to_samples(decode_packet(decoder, make_packet(data)), codec)
        # Placed by their end, since a decoder that has only just started may give fewer.
        _paste(out, samples, end_sample - len(samples) - span.start)
    return out


def _packet_rows(track: AudioTrack, blob: Blob, span: range) -> NDArray[np.void]:
    """The packets that hold these samples. The marks narrow the search, so that few pages are read."""
    table = packet_table(track, blob)
    marks = np.frombuffer(track["marks"], "<i8")
    mark_after_start, mark_after_stop = np.searchsorted(marks, [span.start, span.stop]).tolist()
    nearby = table.slice(
        max(0, (mark_after_start - 1) * MARK_EVERY - RUN_UP_PACKETS),
        min(len(table), mark_after_stop * MARK_EVERY + 1),
    )
    first, last = np.searchsorted(nearby["end"], [span.start, span.stop]).tolist()
    return nearby[max(0, first - RUN_UP_PACKETS) : last + 1]


def _paste(out: Samples, samples: Samples, position: int) -> None:
    """Put `samples[0]` at `out[position]`, leaving out whatever falls before or after `out`."""
    start, stop = max(position, 0), min(position + len(samples), len(out))
    if start < stop:
        out[start:stop] = samples[start - position : stop - position]
