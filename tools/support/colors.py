"""Media whose numbers are not the colours that a viewer shows, and what other programs show of them."""

import io
import struct

import av
import av.filter
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image, ImageCms

from tools.sample_media import leave_real_time, panning

PQ, HLG, BT2020 = 16, 18, 9
_SCREEN = "master-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,1)"
_D50 = (0.9642, 1.0, 0.8249)


def _hdr_signal(pixels, transfer):
    """An ordinary picture in BT.2020, with its white at about 400 cd/m2."""
    to_bt2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    light = (pixels / 255) ** 2.4 @ np.transpose(to_bt2020)
    if transfer == PQ:
        power = (light * 0.04) ** 0.1593
        return ((0.8359 + 18.8516 * power) / (1 + 18.6875 * power)) ** 78.8438
    light = light * 0.45
    return np.where(
        light <= 1 / 12, np.sqrt(3 * light), 0.1788 * np.log(np.maximum(12 * light - 0.2847, 1e-6)) + 0.5599
    )


def hdr_video(path, transfer, *, with_screen=False, frames=12, size=(144, 192)):
    """HEVC of 10 bits. The screen that it was made on has 1,000 cd/m2."""
    options = {"x265-params": "log-level=none:pools=none:keyint=6:" + (_SCREEN if with_screen else "")}
    with av.open(str(path), "w") as output:
        stream = output.add_stream(
            "libx265", 30, options, pix_fmt="yuv420p10le", height=size[0], width=size[1]
        )
        context, reformatter = stream.codec_context, VideoReformatter()
        context.color_primaries, context.color_trc, context.colorspace = BT2020, transfer, BT2020
        for pixels in panning(frames, size, seed=0):
            frame = av.VideoFrame.from_ndarray(
                np.rint(_hdr_signal(pixels, transfer) * 65535).astype(np.uint16), "rgb48le"
            )
            output.mux(
                stream.encode(
                    reformatter.reformat(frame, format="yuv420p10le", dst_colorspace="BT2020", threads=1)
                )
            )
        output.mux(stream.encode(None))
    leave_real_time()
    return path


def tone_mapped_by_ffmpeg(path):
    """By way of 16 bits. Going straight to 8, FFmpeg 8 mixes up two matrices, which darkens green."""
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
    first, graph = frames[0], av.filter.Graph()
    graph.threads = 1
    source = f"video_size={first.width}x{first.height}:pix_fmt={first.format.name}:time_base=1"
    graph.link_nodes(
        graph.add("buffer", f"{source}:colorspace={first.colorspace}:range={first.color_range}"),
        graph.add("scale", "out_transfer=bt709:out_primaries=bt709:intent=perceptual"),
        graph.add("format", "rgb48le"),
        graph.add("buffersink"),
    ).configure()
    return np.stack([graph.push(frame) or graph.pull().to_ndarray() for frame in frames]) / 257


def _fixed(numbers):
    return b"".join(struct.pack(">i", round(number * 65536)) for number in numbers)


def _profile(space, connection, tags):
    tags = {b"wtpt": b"XYZ " + bytes(4) + _fixed(_D50), **tags}
    table, content, start = struct.pack(">I", len(tags)), b"", 132 + 12 * len(tags)
    for name, data in tags.items():
        table += name + struct.pack(">II", start + len(content), len(data))
        content += data + bytes(-len(data) % 4)
    header = struct.pack(">I4x", start + len(content)) + b"\x02\x10\0\0mntr" + space + connection + bytes(12)
    return (header + b"acsp" + bytes(28) + _fixed(_D50)).ljust(128, b"\0") + table + content


def _gamma(value):
    return b"curv" + struct.pack(">4xIH", 1, round(value * 256))


def _cmyk_table():
    """Each ink has its own hue, and all of them darken."""
    inks = np.stack(np.meshgrid(*[[0, 1]] * 4, indexing="ij"), -1).reshape(-1, 4)
    lab = np.clip(
        [250, 128, 128] + inks @ [[-70, -30, -40], [-90, 60, 0], [-20, 0, 70], [-200, 0, 0]], 0, 255
    )
    ramp, head = bytes(range(256)), b"mft1" + bytes(4) + bytes([4, 3, 2, 0]) + _fixed(np.eye(3).ravel())
    return head + 4 * ramp + lab.astype(np.uint8).tobytes() + 3 * ramp


_ADOBE = {b"r": (0.6097, 0.3111, 0.0195), b"g": (0.2053, 0.6257, 0.0609), b"b": (0.1492, 0.0632, 0.7446)}
PROFILES = {
    "RGB": _profile(
        b"RGB ",
        b"XYZ ",
        {name + b"XYZ": b"XYZ " + bytes(4) + _fixed(xyz) for name, xyz in _ADOBE.items()}
        | {name + b"TRC": _gamma(2.2) for name in _ADOBE},
    ),
    "L": _profile(b"GRAY", b"XYZ ", {b"kTRC": _gamma(1.4)}),
    "CMYK": _profile(b"CMYK", b"Lab ", {b"A2B0": _cmyk_table()}),
}
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def shown_by_pillow(file):
    image = Image.open(io.BytesIO(file))
    profile = io.BytesIO(image.info["icc_profile"])
    return np.asarray(ImageCms.profileToProfile(image, profile, io.BytesIO(SRGB), outputMode="RGB"))
