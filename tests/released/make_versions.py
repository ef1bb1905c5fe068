"""How versions/ was made, from generated media: python -m tests.released.make_versions

Its pack uses all that release 0.2 added to the format. It refuses to run while that folder exists. The
expected pixels are from plain decodes, or are the very values that were packed.
"""

import io
import tempfile
from fractions import Fraction
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from lmdbvid import Item, Store, Stream, annotate, merge, pack, remove, select, tag
from tools.support.media import encode, image_bytes, plain_decode
from tools.support.values import noise

VERSIONS = Path(__file__).parent / "versions"
SIZE = (16, 24)
BOXES = [[[frame, 2, 8, 9]] * (frame % 3) for frame in range(12)]
SECRET = "only in the erased item"


def stretch(stream):
    stream.codec_context.sample_aspect_ratio = Fraction(2)


def tag_as_hlg(stream):
    context = stream.codec_context
    context.colorspace, context.color_primaries, context.color_trc = 9, 9, 18


def pack_media(work, path):
    """Returns the pixels of each stream."""
    plain = encode(work / "plain.mp4", frames=12, size=SIZE, options={"g": "6"})
    wide = encode(work / "wide.mp4", frames=3, size=SIZE, prepare=stretch)
    hdr = encode(
        work / "hdr.mp4", "libx265", frames=3, size=(32, 32), pix_fmt="yuv420p10le", prepare=tag_as_hlg
    )
    photo = io.BytesIO()
    Image.open(io.BytesIO(image_bytes(size=(48, 64)))).save(photo, "JPEG")
    rgb, depth = noise((2, 8, 130, 3)), noise((2, 8, 130, 1), np.uint16).astype(np.float32)  # two tiles
    items = [
        Item("plain", plain, "a", arrays={"boxes": BOXES}),
        Item("erased", image_bytes(size=SIZE, seed=1), "b", {"note": SECRET}),
        Item("wide", wide, "a"),
        Item("hdr", hdr, "a"),
        Item("photo", photo.getvalue(), "b"),
        Item("arrays", {"rgb": Stream(rgb, fps=10), "depth": Stream(depth, raw=True, fps=10)}, "b"),
    ]
    pack(items, work / "1")
    pack([Item("lossless", plain, "a")], work / "2", transcode=True, codec="lossless")
    merge([work / "1", work / "2"], path)
    pack([Item("changed", image_bytes(size=SIZE, seed=2), "b")], path, append=True)
    changed = image_bytes(size=SIZE, seed=3)
    pack([Item("changed", changed, "b")], path, append=True, replace_changed=True)
    return {
        "plain/video": plain_decode(plain),
        "wide/video": plain_decode(wide),
        "hdr/video": plain_decode(hdr),
        "photo/video": np.asarray(Image.open(photo))[np.newaxis],
        "arrays/rgb": rgb,
        "arrays/depth": depth,
        "lossless/video": plain_decode(plain),
        "changed/video": np.asarray(Image.open(io.BytesIO(changed)))[np.newaxis],
    }


def edit_rows(path):
    pairs = [
        {"chosen": "plain", "others": ["wide", "photo"], "score": 1},
        {"chosen": "lossless", "others": ["erased"], "score": 2, "text": SECRET},
        {"chosen": None, "others": [], "score": 3},
    ]
    columns = ["chosen", "others"]
    annotate(path, pairs, split="pairs", media_columns=columns)
    tag(path, "listed")
    annotate(
        path, [{"chosen": "hdr", "others": [], "score": 4}], split="pairs", append=True, media_columns=columns
    )
    select(path, "best", source="pairs", where="score > 1")
    latent = torch.arange(4).bfloat16()
    annotate(path, [{"key": "hdr", "score": 40, "latent": latent}], split="best", update=True)
    annotate(path, [{"key": "plain", "source": "made"}], split="items", update=True)
    remove(path, ["erased"], erase=True)


def main():
    VERSIONS.mkdir()
    with tempfile.TemporaryDirectory() as work:
        content = pack_media(Path(work), VERSIONS / "pack")
    edit_rows(VERSIONS / "pack")
    shown = Store(VERSIONS / "pack")["hdr"].read()  # by the tone map that the pack holds
    np.savez_compressed(VERSIONS / "content.npz", **content)
    np.save(VERSIONS / "hdr_shown.npy", shown)


if __name__ == "__main__":
    main()
