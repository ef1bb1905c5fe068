"""Pack a video and read it with the installed lmdbvid: python tools/check_install.py

It fails without the compiled core, unless it is given --plain. Each wheel has to pass it.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import av
import numpy as np

import lmdbvid
from lmdbvid.media import core
from lmdbvid.media.reading import compiled

SIDE, FRAMES = 64, 8


def write_video(path: Path) -> None:
    ramp = np.add.outer(np.arange(SIDE), np.arange(SIDE)).astype(np.uint8)
    with av.open(str(path), "w") as output:
        stream = output.add_stream("mpeg4", 30, width=SIDE, height=SIDE)
        for number in range(FRAMES):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(ramp + 10 * number, "gray")))
        output.mux(stream.encode(None))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plain", action="store_true", help="expect an installation without the core")
    expects_core = not parser.parse_args().plain
    print(f"{Path(lmdbvid.__file__).parent}, core: {compiled.describe()}")
    if expects_core != core.BUILT:
        sys.exit("The core is missing." if expects_core else "The core is there.")
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "a.mp4")
        write_video(source)
        packed = lmdbvid.pack([lmdbvid.Item("a", source)], Path(folder, "a.lmdb"), progress=False)
        video = lmdbvid.Store(packed.path)[0]
        fast, exact = video.read(size=40), video.read(size=40, exact=True)
    if fast.shape != (FRAMES, 40, 40, 3) or not exact.any() or np.abs(fast.astype(int) - exact).max() > 4:
        sys.exit("The resized frames are wrong.")


if __name__ == "__main__":
    main()
