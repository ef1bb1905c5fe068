"""Encoding frames anew: laid out for random access, or without loss."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.video.frame import PictureType

from lmdbvid.errors import MediaError
from lmdbvid.format.spool import Spool
from lmdbvid.media.decode.decoder import open_decoder
from lmdbvid.media.packet import make_packet
from lmdbvid.media.pixels.colors import as_shown, has_alpha
from lmdbvid.media.pixels.reference import reformat
from lmdbvid.media.pixels.tone_map import ToneMap, of_frame
from lmdbvid.media.tiles.planes import as_8_bit_rgb, planes_of_frame
from lmdbvid.media.track import Track, add_note

from .encoders import ffv1_setup, lossy_setup, new_encoder
from .indexer import Indexer
from .settings import Target
from .thinning import describe_thinning
from .tiles import Frame, TileEncoder, bits_of, shape_of
from .timeline import Timeline
from .tracks import describe_codec, set_tone_map

# FFmpeg's AVColorSpace and AVColorRange.
_MATRIX_RGB = 0
_MATRIX_UNSPECIFIED = 2
_MATRIX_RESERVED = 3
_MATRIX_BT601 = 6
_RANGE_LIMITED = 1
_RANGE_FULL = 2

BITS_DROPPED = "pictures of more than 8 bits were stored with 8; --transcode --codec lossless keeps all bits"
_FIELDS_BLENDED = (
    "a video turns interlaced after its start, and transcoding blended the colours of those frames' fields; "
    "pack it without --transcode to keep them"
)


def encode_thinned(
    frames: Iterable[Frame], whole: Timeline, spool: Spool, target: Target, tone_map: ToneMap | None = None
) -> Track:
    """Encode frames whose times are known beforehand, without those that --fps leaves out."""
    kept, thinned = target.thin(whole)
    kept_frames = itertools.compress(frames, np.isin(np.arange(kept[-1] + 1), kept))
    track = encode(kept_frames, Fraction(thinned.fps), lambda: thinned, spool, target, tone_map)
    describe_thinning(track, whole)
    return track


def encode(
    frames: Iterable[Frame],
    fps: Fraction,
    get_timeline: Callable[[], Timeline],
    spool: Spool,
    target: Target,
    tone_map: ToneMap | None = None,
) -> Track:
    """Encode as `target` says, or as FFV1 if it has no codec. `get_timeline` is called at the end.

    A lossy codec stores what a viewer shows. The others leave tone mapping to readers. `tone_map` is that of
    a stored track, whose frames may no longer say all that it depends on.
    """
    encoder: _Encoder | TileEncoder | None = None
    is_lossy = bool(target.codec) and not target.is_lossless
    for frame in frames:
        if encoder is None:
            source_shape, has_more_bits = shape_of(frame), bits_of(frame) > 8
            shape = target.shrunk(source_shape, multiple=2) if target.codec else source_shape
            if tone_map is None and isinstance(frame, av.VideoFrame) and not target.raw:
                tone_map = of_frame(frame)
        if is_lossy:
            frame = _as_shown(frame, shape, tone_map)
        if encoder is None and target.is_lossless:
            encoder = TileEncoder(frame, shape, spool, raw=target.raw)
        elif encoder is None:
            encoder = _Encoder(_as_video_frame(frame), shape, fps, spool, target if is_lossy else None)
        encoder.add(frame)
    assert encoder  # sources without frames have raised
    track = encoder.finish(get_timeline())
    track["origin"] = "transcoded" if target.codec else "expanded"
    if shape != source_shape:
        track["source_size"] = list(source_shape)
    if has_more_bits and not target.is_lossless and not tone_map:
        add_note(track, BITS_DROPPED)
    if not is_lossy:
        set_tone_map(track, tone_map, spool)
    return track


def _as_shown(frame: Frame, shape: tuple[int, int], tone_map: ToneMap | None) -> Frame:
    if isinstance(frame, av.VideoFrame):
        return as_shown(frame, shape, tone_map) if tone_map or has_alpha(frame.format.name) else frame
    if tone_map:  # a frame that the lossless codec had to store as RGB
        frame = frame.copy()
        tone_map(frame)
    return frame


def encode_as_ffv1(
    frames: Iterable[Frame], timeline: Timeline, spool: Spool, pixel_format: str | None
) -> Track:
    """Frames of this format keep their planes. Without one, they become the RGB that reading them gives."""
    encoder: _Encoder | None = None
    for frame in map(_as_video_frame, frames):
        if encoder is None:
            encoder = _Encoder(frame, shape_of(frame), Fraction(timeline.fps), spool, None, pixel_format)
        encoder.add(frame)
    assert encoder
    return encoder.finish(timeline) | {"origin": "expanded"}


def _as_video_frame(frame: Frame) -> av.VideoFrame:
    if isinstance(frame, av.VideoFrame):
        return frame
    return av.VideoFrame.from_ndarray(np.ascontiguousarray(as_8_bit_rgb(frame)), "rgb24")


class _Encoder:
    """Decodes each packet again as it is made, since the frame table holds the decoded frames' hashes."""

    def __init__(
        self,
        first: av.VideoFrame,
        shape: tuple[int, int],
        fps: Fraction,
        spool: Spool,
        lossy: Target | None,
        pixel_format: str | None = None,
    ) -> None:
        """Unless it is `lossy`, it writes FFV1: the planes of `pixel_format`, or else RGB."""
        self._shape = shape
        self._as_rgb = not (lossy or pixel_format)
        self._color_options: dict[str, Any] = {}  # for converting frames to the encoder's colours
        self._num_frames = 0
        self._num_packets = 0
        self._num_blended_frames = 0
        self._shrinks = shape != shape_of(first)

        setup = ffv1_setup(pixel_format)
        if lossy and lossy.codec:
            has_fields = first.interlaced_frame and not self._shrinks  # shrinking blends them, as in reading
            setup = lossy_setup(lossy.codec, lossy.crf, self._shape, has_fields=has_fields)
        self._context = context = new_encoder(setup, self._shape, fps)
        if lossy:
            self._keep_color(first, allow_full_range=setup.has_full_range)
        elif pixel_format:
            context.colorspace = first.colorspace
            context.color_range = _range_of(first)
            context.color_primaries, context.color_trc = first.color_primaries, first.color_trc
        try:
            context.open()
        except av.FFmpegError:
            raise MediaError(
                f"it cannot be encoded at {context.width}x{context.height}; use --short-side"
            ) from None
        codec = describe_codec(context, context.codec.canonical_name)
        codec["options"] = dict(setup.decoder_options)
        self._indexer = Indexer(spool, codec)
        self._decoder = open_decoder(codec)

    def _keep_color(self, first: av.VideoFrame, *, allow_full_range: bool) -> None:
        """YUV keeps its matrix and, if allowed, its range. Anything else becomes BT.601 of limited range."""
        context, pixel_format = self._context, first.format
        context.color_primaries = first.color_primaries
        context.color_trc = first.color_trc
        if pixel_format.is_rgb or pixel_format.has_palette or len(pixel_format.components) < 3:
            context.colorspace = _MATRIX_BT601
            context.color_range = _RANGE_LIMITED
            self._color_options["dst_colorspace"] = "ITU601"
        else:
            has_yuv_matrix = first.colorspace not in (_MATRIX_RGB, _MATRIX_RESERVED)
            context.colorspace = first.colorspace if has_yuv_matrix else _MATRIX_UNSPECIFIED
            is_full = allow_full_range and _range_of(first) == _RANGE_FULL
            context.color_range = _RANGE_FULL if is_full else _RANGE_LIMITED
        self._color_options["dst_color_range"] = context.color_range

    def add(self, frame: Frame) -> None:
        frame = self._convert(_as_video_frame(frame))
        # The frame table holds the real times, and the source's frame types must not steer the encoder.
        frame.pts = self._num_frames
        frame.time_base = self._context.time_base
        frame.pict_type = PictureType.NONE
        self._num_frames += 1
        self._index(self._context.encode(frame))

    def _convert(self, frame: av.VideoFrame) -> av.VideoFrame:
        pixel_format = str(self._context.pix_fmt)
        if self._as_rgb:  # by way of the very RGB that reading the source would give
            return reformat(_as_video_frame(as_shown(frame, self._shape, None)), self._shape, pixel_format)
        if self._context.name == "ffv1":
            ranges = {"src_color_range": _range_of(frame), "dst_color_range": _range_of(frame)}
            return reformat(frame, self._shape, pixel_format, **ranges)
        if frame.interlaced_frame and (self._shrinks or pixel_format == "yuv420p"):
            frame = _as_progressive(self._scale(frame, (frame.height, frame.width), "yuv422p"))
            if not self._shrinks:
                self._num_blended_frames += 1
        return self._scale(frame, self._shape, pixel_format)

    def _scale(self, frame: av.VideoFrame, shape: tuple[int, int], pixel_format: str) -> av.VideoFrame:
        options = dict(self._color_options)
        adds_chroma_rows = pixel_format == "yuv422p" and frame.format.name in ("yuv420p", "yuvj420p")
        if adds_chroma_rows and shape == (frame.height, frame.width):
            options["interpolation"] = "POINT"  # repeat them, as reading does
        return reformat(frame, shape, pixel_format, src_color_range=frame.color_range, **options)

    def _index(self, packets: list[av.Packet[Any]]) -> None:
        for packet in packets:
            self._indexer.add_packet(packet)
            numbered = make_packet(bytes(packet))
            numbered.pts = self._num_packets
            self._num_packets += 1
            for frame in self._decoder.decode(numbered):
                self._indexer.add_frame(frame)

    def finish(self, timeline: Timeline) -> Track:
        self._index(self._context.encode(None))
        for frame in self._decoder.decode(None):
            self._indexer.add_frame(frame)
        track = self._indexer.finish(timeline, self._shape)
        if track is None:
            raise MediaError("its re-encoded frames do not decode the same way twice; please report this")
        if self._num_blended_frames:
            add_note(track, _FIELDS_BLENDED, self._num_blended_frames)
        return track


def _range_of(frame: av.VideoFrame) -> int:
    return _RANGE_FULL if frame.format.name.startswith("yuvj") else frame.color_range


def _as_progressive(frame: av.VideoFrame) -> av.VideoFrame:
    """A copy without the interlaced flag, which PyAV cannot clear. With it, each field is scaled apart."""
    copy = av.VideoFrame(frame.width, frame.height, frame.format.name)
    copy.colorspace = frame.colorspace
    copy.color_range = frame.color_range
    for source, target in zip(planes_of_frame(frame), planes_of_frame(copy), strict=True):
        target[...] = source
    return copy
