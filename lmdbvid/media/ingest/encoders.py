"""The encoders, and how each is set up: H.264 and MPEG-2 for random access, and FFV1 to lose nothing."""

from __future__ import annotations

from fractions import Fraction
from typing import Literal, NamedTuple

import av
from av.codec.context import Flags
from av.video.codeccontext import VideoCodecContext

CodecChoice = Literal["h264", "mpeg2", "lossless"]

DEFAULT_CODEC: CodecChoice = "h264"
DEFAULT_CRF = 25.0

_X264_PARAMS = ":".join(
    [
        # Closed GOPs of I, 11 B, P, 11 B, P. Nothing refers to a B-frame, so a frame costs about 3 decodes.
        "keyint=25:bframes=11:b-adapt=0:b-pyramid=none:ref=1:scenecut=0",
        # Whole macroblocks decode faster. So does `tune=fastdecode`, which drops CABAC and deblocking.
        "partitions=i8x8",
        # Bits go to being close to the source, not to looking sharp: a decibel more at the same size.
        "psy=0:aq-mode=0:chroma-qp-offset=2",
        # Below x264's 0.6, B-frames get fewer bits. They are most of the bytes, and of a clip's decoding.
        "qcomp=0.51",
        # Every read starts at a keyframe, so those get fewer bits than with the usual 1.4.
        "ipratio=0.85",
        # Refine motion by its bits and its error, which wins some of that quality back.
        "subme=8",
        # Otherwise its AVX-512 code gives other bytes from run to run, for the same small frames.
        "cpu-independent=1",
        "annexb=0",
    ]
)

_MPEG2_OPTIONS = {
    # The same GOPs as above. FFmpeg closes them only if it never looks for a change of scene.
    "g": "25",
    "bf": "11",
    "sc_threshold": "1000000000",
    # Nothing inherits a B-frame's errors, so it is quantised about twice as coarsely.
    "b_qfactor": "2",
    "b_qoffset": "0.5",
    "qmin": "1",
    # Weigh each choice by its bits and its error: slower to pack, but smaller and faster to read.
    "mbd": "rd",
    "trellis": "1",
    "mpv_flags": "+mv0+cbp_rd",
    "intra_vlc": "1",
    # Take any frame rate. The stream names the nearest that it can, and the frame table has the real times.
    "strict": "experimental",
}
_MPEG2_DEFAULT_QUANTISER = 4.5  # of P-frames, at DEFAULT_CRF
# MPEG-2 does not fix every bit of a decoded frame, and FFmpeg is free to choose routines that round
# differently on another processor. These options ask for the results of its portable C on all of them.
_MPEG2_ROUNDING = {"idct": "simple", "flags": "+bitexact"}
_MPEG2_FORBIDDEN_MULTIPLE = 4096  # the low 12 bits of a side may not all be zero
_LAMBDA_PER_QUANTISER = 118  # FFmpeg's FF_QP2LAMBDA


class EncoderSetup(NamedTuple):
    name: str
    pixel_format: str
    options: dict[str, str]
    decoder_options: dict[str, str]
    has_full_range: bool = True  # whether its stream can say that pixels use all of 0 to 255


def ffv1_setup(pixel_format: str | None) -> EncoderSetup:
    """For the samples of this format, as FFV1 has them, or else for 8-bit RGB."""
    name = (pixel_format or "bgr0").replace("yuvj", "yuv").replace("be", "le")
    formats = [known.name for known in av.Codec("ffv1", "w").video_formats or ()]
    return EncoderSetup("ffv1", name if name in formats else "rgba64le", {"g": "1"}, {})


def lossy_setup(
    codec: CodecChoice, crf: float, shape: tuple[int, int], *, has_fields: bool = False
) -> EncoderSetup:
    """H.264 stands in where MPEG-2 cannot hold frames of this shape. Neither takes a side over 16,384."""
    # Neighbouring rows of an interlaced frame show different moments, so they cannot share their chroma.
    pixel_format = "yuv422p" if has_fields else "yuv420p"
    fits_mpeg2 = all(side % _MPEG2_FORBIDDEN_MULTIPLE != 0 for side in shape)
    if codec == "mpeg2" and fits_mpeg2:
        return _mpeg2_setup(crf, pixel_format)
    # H.264 has no odd sizes with halved chroma, and the size is not ours to change.
    if any(side % 2 for side in shape):
        pixel_format = "yuv444p"
    options = {"crf": str(crf), "tune": "fastdecode", "x264-params": _X264_PARAMS}
    return EncoderSetup("libx264", pixel_format, options, {})


def _mpeg2_setup(crf: float, pixel_format: str) -> EncoderSetup:
    """As in x264, 6 more of `crf` doubles the quantiser. MPEG-2 has quantisers from 1 to 31."""
    quantiser = min(max(_MPEG2_DEFAULT_QUANTISER * 2 ** ((crf - DEFAULT_CRF) / 6), 1), 31)
    fixed_lambda = str(round(quantiser * _LAMBDA_PER_QUANTISER))  # equal limits leave rate control no choice
    options = _MPEG2_OPTIONS | _MPEG2_ROUNDING | {"lmin": fixed_lambda, "lmax": fixed_lambda}
    options["flags"] += "+cgop"
    return EncoderSetup("mpeg2video", pixel_format, options, _MPEG2_ROUNDING, has_full_range=False)


def new_encoder(setup: EncoderSetup, shape: tuple[int, int], fps: Fraction) -> VideoCodecContext:
    """Not yet open, so that it can still be given its colours."""
    context = av.CodecContext.create(setup.name, "w")
    assert isinstance(context, VideoCodecContext)
    context.height, context.width = shape
    context.pix_fmt = setup.pixel_format
    fps = fps.limit_denominator(1001) or Fraction(1)
    context.framerate = fps
    context.time_base = 1 / fps
    context.thread_count = 1
    context.flags |= Flags.global_header
    context.options = dict(setup.options)
    return context
