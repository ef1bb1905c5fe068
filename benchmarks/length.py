"""64 frames spread over an hour, against 64 over a minute: python -m benchmarks.length"""

from __future__ import annotations

import numpy as np

from benchmarks.support.common import WORK, interleave, parser, publish_measured
from lmdbvid import Item, Segments, Store, pack
from tools.sample_media import loop_video, panning, write_video
from tools.support.report import table


def main() -> None:
    options, folder = parser(__doc__).parse_args(), WORK / "length"
    if not (folder / "pack.lmdb" / "data.mdb").exists():
        # With a keyframe every 24, the 64 frames lie in different GOPs of both files: equal decoding work.
        piece = write_video(
            folder / "piece.mp4", panning(360, (180, 320)), options={"g": "24", "sc_threshold": "0"}
        )
        items = [
            Item(name, loop_video(piece, folder / f"{name}.mp4", times))
            for name, times in (("minute", 5), ("hour", 300))
        ]
        pack(items, folder / "pack.lmdb", strict=True)
    store = Store(folder / "pack.lmdb")

    def read(key: str, seed: int) -> None:
        video = store[key]
        indices = Segments(64)(video, np.random.default_rng(seed))
        video.read(indices), video.times_of(indices)

    times = interleave({key: lambda seed, key=key: read(key, seed) for key in ("minute", "hour")}, range(20))
    row = [times["minute"] / 64, times["hour"] / 64, f"{times['hour'] / times['minute']:.2f}x"]
    text = table(["CPU ms per frame, one minute", "one hour", "ratio"], [row])
    publish_measured("performance.md", "length", text, options.docs)


if __name__ == "__main__":
    main()
