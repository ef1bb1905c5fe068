"""Writing a track of the lossless codec."""

from __future__ import annotations

import av
import numpy as np

from lmdbvid.errors import MediaError
from lmdbvid.format.spool import Spool
from lmdbvid.media.pixels.colors import as_shown
from lmdbvid.media.pixels.painter import RGB24, Layout
from lmdbvid.media.pixels.reference import reformat, resize, to_rgb
from lmdbvid.media.pixels.values import Values, frame_values
from lmdbvid.media.raw import deep
from lmdbvid.media.row_buffer import RowBuffer
from lmdbvid.media.tiles import codec, planes
from lmdbvid.media.track import AS_RGB, INTERLACED, KEYFRAME, ROW, Codec, Tiles, Track

from .timeline import Timeline
from .tracks import new_track

Frame = av.VideoFrame | Values

_WAY_OUT = "pack it without --codec lossless"


class TileEncoder:
    """Frames keep their planes, and so give the pixels that reading their source would.

    A frame of 8 bits that is unlike the first, or whose planes cannot be kept, is stored as those pixels.
    """

    def __init__(self, first: Frame, shape: tuple[int, int], spool: Spool, *, raw: bool) -> None:
        """All frames are scaled to `shape`."""
        self._shape, self._spool, self._raw = shape, spool, raw
        self._shrinks = shape != shape_of(first)
        self._rows = RowBuffer(ROW)
        first = self._prepared(first)
        if isinstance(first, av.VideoFrame):
            tiles = planes.describe_frame(first)
        else:
            tiles = planes.describe_values(first)
        self._tiles: Tiles = tiles or planes.describe_values(np.empty((*shape, 3), np.uint8))
        self._layout = Layout(*self._tiles["layout"])
        self._look = _look_of(first) if tiles else None

    def _prepared(self, frame: Frame) -> Frame:
        if not isinstance(frame, av.VideoFrame):
            if self._raw:
                return frame
            if frame.dtype == np.uint16:
                return deep.resize(frame, self._shape, "bicubic")
            return resize(planes.with_three_channels(frame), self._shape, "bicubic")
        if self._raw:
            return frame_values(frame)
        if not self._shrinks:
            return frame
        if frame.format.has_palette:
            return as_shown(frame, self._shape, None)
        ranges = {"src_color_range": frame.color_range, "dst_color_range": frame.color_range}
        return reformat(frame, self._shape, frame.format.name, **ranges)

    def add(self, frame: Frame) -> None:
        frame, layout, flags = self._prepared(frame), self._layout, KEYFRAME
        if _look_of(frame) != self._look:
            layout, flags = RGB24, flags | AS_RGB
            own_planes = planes.planes_of_values(self._as_rgb(frame), layout)
        elif isinstance(frame, av.VideoFrame):
            own_planes = planes.planes_of_frame(frame)
            flags |= INTERLACED * frame.interlaced_frame
        else:
            own_planes = planes.planes_of_values(frame, layout)
        packet, directory_checksum = codec.encode(own_planes, layout)
        offset, size, checksum = self._spool.append(packet)
        number = len(self._rows)
        self._rows.append(
            time=0,
            packet=number,
            entry=number,
            last=number,
            hash=directory_checksum,
            offset=offset,
            size=size,
            checksum=checksum,
            pts=0,
            flags=flags,
        )

    def _as_rgb(self, frame: Frame) -> Values:
        bits = bits_of(frame)
        if self._look is None and bits > 8:
            raise MediaError(f"the lossless codec cannot hold its kind of pixels; {_WAY_OUT}")
        if self._raw or bits > 8:
            raise MediaError(
                f"frame {len(self._rows)} has another size or kind of pixels than the first; {_WAY_OUT}"
            )
        if isinstance(frame, av.VideoFrame):
            return as_shown(frame, self._shape, None)
        return to_rgb(frame, self._shape)

    def finish(self, timeline: Timeline) -> Track:
        rows = self._rows.to_array()
        rows["time"] = rows["pts"] = timeline.frame_ticks
        track = new_track(
            self._spool,
            rows,
            timeline,
            kind="tiles",
            codec=Codec(name="lossless"),
            num_packets=len(rows),
            shape=self._shape,
        )
        track["tiles"] = self._tiles
        return track


def shape_of(frame: Frame) -> tuple[int, int]:
    if isinstance(frame, av.VideoFrame):
        return frame.height, frame.width
    return frame.shape[0], frame.shape[1]


def bits_of(frame: Frame) -> int:
    return frame.format.components[0].bits if isinstance(frame, av.VideoFrame) else 8 * frame.itemsize


def _look_of(frame: Frame) -> tuple[object, ...]:
    if isinstance(frame, av.VideoFrame):
        return shape_of(frame), frame.format.name, frame.colorspace, frame.color_range
    return frame.shape, frame.dtype
