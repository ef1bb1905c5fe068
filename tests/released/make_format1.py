"""How format1/ was made, from generated media: python -m tests.released.make_format1

It refuses to run while that folder exists. The expected pixels and sound are from plain decodes.
"""

import io
import json
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

from lmdbvid import Item, Store, annotate, finish, merge, pack, unpack
from lmdbvid.blob import Spool
from lmdbvid.media import index
from lmdbvid.packing import fill, job

from ..media import copy_packets, encode, image_bytes, picture, plain_decode, plain_image, write
from ..test_audio import plain_sound, with_sound
from ..test_exact_frames import with_palette
from ..test_promises import FORMAT1, facts, some

SIZE = (16, 24)


def video(path, codec="libx264", frames=12, **options):
    return encode(path, codec, frames=frames, size=SIZE, seed=len(path.name), **options)


def expanding(jobs, results, *, settings, **_):
    """No generated file fails the proof, so this makes it fail."""
    prove = index.prove
    with mock.patch.object(index, "prove", lambda *a: a[2]["name"] == "ffv1" and prove(*a)):
        for task in jobs:
            packed = job.run(task, settings, spool := Spool(io.BytesIO()))
            results.add(task.key, packed, [spool.fetch(0, spool.size)])


def make(work):
    gop = {"x264-params": "open-gop=1:keyint=8:min-keyint=8:scenecut=0:bframes=3:b-adapt=0"}
    files = {
        "open-gop.mp4": video(work / "gop.mp4", frames=30, options=gop),
        "edit-list.mp4": copy_packets(video(work / "uncut.mp4"), work / "cut.mp4", shift=3),
        "turned.mp4": video(work / "turned.mp4", prepare=lambda stream: stream.set_display_rotation(90)),
        "variable.webm": video(work / "variable.webm", "libvpx-vp9", times=[0, 1, 2, 6, 10, 11]),
        "deep.mkv": video(work / "deep.mkv", pix_fmt="yuv420p10le"),
        "long.mp4": video(work / "long.mp4", frames=700),  # its frame table is paged
        "palette.avi": with_palette(work / "palette.avi", SIZE),
        "sound.mp4": with_sound(work / "sound.mp4", "aac", 8000, seconds=1),
    }
    pixels = {f"{key}/video": plain_decode(path) for key, path in files.items()}
    items = [Item(key, path, "ab"[n % 2]) for n, (key, path) in enumerate(files.items())]

    (exif := Image.Exif())[0x0112] = 6
    photo, latin = write(work / "photo.jpg", image_bytes("JPEG", SIZE, exif=exif)), "caf\udce9.jpg"
    frames = [picture(SIZE, seed) for seed in range(3)]
    frames[0].save(work / "a.png", save_all=True, append_images=frames[1:], duration=[40, 80, 40])
    whole = video(work / "whole.mp4", frames=60, container_options={"movflags": "faststart"}).read_bytes()
    arrays = {"small": np.arange(12, dtype="i2"), "paged": np.arange(12 * 700, dtype="f4").reshape(12, 2, -1)}
    cameras = {"left": files["turned.mp4"], "right": files["deep.mkv"]}
    items += [
        Item(latin, photo),
        Item("frames", [image_bytes(size=SIZE, seed=seed) for seed in range(3)], "a"),
        Item("animation.png", work / "a.png", "b"),
        Item("cameras", cameras, None, {"task": "stack", "steps": [1, 2.5, None]}, arrays),
        Item("audio.m4a", with_sound(work / "audio.m4a", "aac", 8000, video=None, seconds=1), "a"),
        Item("damaged.mp4", whole[:-300], "b"),
        Item("empty.mp4", b"", "b"),
    ]
    pixels |= {
        f"{latin}/video": plain_image(photo)[None],
        "frames/video": np.stack(frames),
        "animation.png/video": np.stack(frames),
        "cameras/left": pixels["turned.mp4/video"],
        "cameras/right": pixels["deep.mkv/video"],
        "damaged.mp4/video": plain_decode(work / "whole.mp4"),
        "expanded.mp4/video": plain_decode(work / "uncut.mp4"),
        "appended.mp4/video": pixels["open-gop.mp4/video"],
    }
    rows = "open-gop.mp4,x,0.2,0.6,one\nopen-gop.mp4,y,,,two\naudio.m4a,x,0.25,0.5,three\ngone.mp4,y,,,four\n"
    listing = write(work / "list.csv", "path,label,start,end,text\n" + rows)
    options = {"audio_files": True, "keep_damaged": True}
    pack(items, work / "1", annotations=listing, split="inside", **options)
    pack([Item("transcoded.mp4", files["open-gop.mp4"], "c")], work / "2", transcode=True)
    pack([Item("thinned.mp4", files["open-gop.mp4"])], work / "4", transcode=True, fps=10)
    pack([Item("shrunk.jpg", photo)], work / "5", short_side=8)
    for name in "45":
        unpack(work / name, work / name / "files")
    pixels["thinned.mp4/video"] = plain_decode(work / "4/files/thinned.mp4")
    pixels["shrunk.jpg/video"] = plain_image(work / "5/files/shrunk.jpg")[None]
    unpack(work / "2", work / "unpacked")
    pixels["transcoded.mp4/video"] = plain_decode(work / "unpacked" / "transcoded.mp4")
    with mock.patch.object(fill, "run_jobs", expanding):
        pack([Item("expanded.mp4", work / "uncut.mp4", "c")], work / "3")

    merge([work / name for name in "12345"], FORMAT1 / "single")
    for part in ("0/2", "1/2"):
        pack(items[:4], FORMAT1 / "parts", part=part)
    finish(FORMAT1 / "parts")
    pack([Item("appended.mp4", files["open-gop.mp4"], "d")], FORMAT1 / "parts", append=True)
    annotate(FORMAT1 / "parts", listing, split="added")

    stores = {name: Store(FORMAT1 / name) for name in ("single", "parts")}
    (FORMAT1 / "facts.json").write_text(
        json.dumps({name: facts(store) for name, store in stores.items()}) + "\n"
    )
    pixels["damaged.mp4/video"] = pixels["damaged.mp4/video"][:8]  # well before the cut
    expected = {ascii(name): frames[some(len(frames))] for name, frames in pixels.items()}
    expected["sound"] = plain_sound(files["sound.mp4"], 8000, "stereo")[0][:, 2000:4000]
    np.savez_compressed(FORMAT1 / "content.npz", **expected)


if __name__ == "__main__":
    FORMAT1.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        make(Path(scratch))
