"""The pictures of a plan, one at a time: of video, of image files, or of an animation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import cast

import numpy as np
from av import VideoFrame

from lmdbvid.errors import MediaError
from lmdbvid.format.blob import Bytes
from lmdbvid.media.pixels.convert import Band, Converter, Picture
from lmdbvid.media.track import extents

from . import images, jpeg
from .feed import GAP_BYTES, Feed
from .plain import PlainDecoder, decode_run
from .plan import Plan, without_shortcuts

ImageDecoder = Callable[[Bytes], Picture]


def decode_pictures(
    plan: Plan,
    uses: Sequence[Converter] = (),
    decoder: PlainDecoder | None = None,
    decode_image: ImageDecoder = images.decode,
) -> Iterator[tuple[int, Picture]]:
    """Yield (index, picture) once for each frame of the plan, or raise.

    Of a JPEG, only as much is decoded as `uses` need.
    """
    track, blob = plan.reader.track, plan.reader.blob
    if track["kind"] == "video":
        yield from decode_frames(plan, decoder or PlainDecoder(track["codec"]))
    elif track["kind"] == "images":  # each is a packet of its own
        files = blob.read(extents(plan.reader.table.take(np.array(plan.frames, np.int64))))
        for frame, data in zip(plan.frames, files, strict=True):
            yield frame, _decode_band(data, uses) or decode_image(data)
    else:
        for run in plan.runs():
            shown = images.animation(next(blob.read(run.extents)), max(run.wanted) + 1)
            yield from ((frame, pixels) for frame, (pixels, _) in enumerate(shown) if frame in run.wanted)


def _decode_band(data: Bytes, uses: Sequence[Converter]) -> Band | None:
    if uses and all(use.spec.may_approximate for use in uses):
        tops, bottoms, reductions = [], [], []
        for use in uses:
            top, _, height, width = use.stored_box
            tops.append(top)
            bottoms.append(top + height)
            reductions += [height / use.stored_size[0], width / use.stored_size[1]]
        return jpeg.decode_band(data, uses[0].stored_shape, min(tops), max(bottoms), min(reductions))
    return None


def decode_frames(plan: Plan, decoder: PlainDecoder) -> Iterator[tuple[int, VideoFrame]]:
    """`decode_pictures`, for a track of codec packets. What does not come out gets a second, slower try."""
    reader = plan.reader
    for run in plan.runs():
        missing = dict(run.wanted)
        data = list(reader.blob.read(run.extents, gap=GAP_BYTES))
        start = decoder.start_for(reader, run, data)
        for index, frame in decoder.frames(Feed(start, data, run.packets, run.flags, [*missing.items()], [])):
            del missing[cast(int, frame.pts)]
            yield index, frame
        if missing:
            again = without_shortcuts(reader.table, run, missing)
            for index, frame in decode_run(decoder.new_like(), reader.blob, again):
                del missing[cast(int, frame.pts)]
                yield index, frame
        if missing:
            raise MediaError(
                f"frame {min(missing.values())} did not come out of the {reader.track['codec']['name']} "
                "decoder. If FFmpeg has changed since packing, `lmdbvid verify --decode` shows what is "
                "affected"
            )
