"""CPU time per clip on one core, beside the peers: python -m benchmarks.speed [WORKLOAD ...]"""

from __future__ import annotations

import io
import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
import torch
from av.video.reformatter import VideoReformatter
from PIL import Image

from lmdbvid import Store

from . import peers
from .common import OURS, THEIRS, figure, interleave, parser, publish_measured, save, table
from .workloads import WORKLOADS, Request, Workload, unpacked

REQUESTS = {"dense": 48, "sparse": 14, "long": 21, "image": 440}
CHECKED = {"dense": 12, "sparse": 3, "long": 3, "image": 44}


class Result(NamedTuple):
    times: dict[str, dict[str, float]]  # ms, by files and contender
    limits: dict[str, float]
    psnr: float
    size: float

    def fastest(self, files: str, among: tuple[str, ...] | None = None) -> float:
        return min(
            t for name, t in self.times[files].items() if name != "lmdbvid" and (not among or name in among)
        )


def ours(store: Store, request: Request) -> Any:
    """All that a sample costs: finding the item, reading, checksums, decoding and converting."""
    return store[request.item].read(request.indices, crop=request.box, size=request.size, out=request.out)


def psnr(a: Any, b: Any) -> float:
    return float(10 * np.log10(255**2 / max(np.mean((np.asarray(a, np.float32) - b) ** 2), 1e-6)))


def blurred(frames: Any) -> Any:
    return np.stack([Image.fromarray(frame).reduce(4) for frame in frames])


def checker(store: Store, request: Request) -> Callable[[Any], bool]:
    """Whether pictures are close to the exact frames, and closer than to their neighbours.

    They are compared blurred, since some peers alias.
    """
    video = store[request.item]
    around = np.clip(np.add(request.indices, [[0], [-1], [1]]), 0, video.num_frames - 1)
    exact = video.read(around.ravel(), crop=request.box, size=request.size, exact=True)
    references = np.split(blurred(exact), 3)

    def same(pixels: Any) -> bool:
        if pixels.shape != (len(request.indices), *request.size, 3):
            return False
        right, *wrong = (psnr(blurred(pixels), reference) for reference in references)
        return right >= 28 and right > max(wrong) - 0.5

    return same


def audition(
    entries: dict[tuple[str, str], Callable[[int], Any]], checks: list[Callable[[Any], bool]]
) -> dict[str, Callable[[int], Any]]:
    """Each contender at its fastest setting among those that return the right pictures."""
    best: dict[str, tuple[float, Callable[[int], Any]]] = {}
    for (name, setting), serve in entries.items():
        cost = 0.0
        try:
            serve(0)  # imports
            for number, same in enumerate(checks):
                start, pixels = time.process_time(), serve(number)
                cost += time.process_time() - start
                if not same(pixels):
                    raise ValueError(f"other pictures for request {number}")
        except Exception as error:
            if name == "lmdbvid":
                raise
            print(f"{name} ({setting}) is left out: {error!r:.200}")
            continue
        if name not in best or cost < best[name][0]:
            best[name] = (cost, serve)
    return {name: serve for name, (_, serve) in best.items()}


def lumas(path: Path, shape: tuple[int, int]) -> Iterator[Any]:
    reformat = VideoReformatter().reformat
    with av.open(str(path)) as container:
        for frame in container.decode(video=0):
            plane = reformat(frame, *shape, interpolation="BICUBIC", threads=1).planes[0]
            yield np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]


def price(sources: list[Path], copies: list[Path], store: Store) -> tuple[float, float]:
    """Mean luma PSNR against the source at the same size, and the pack over the source's video bytes."""
    scores, source_bytes = [], 0
    for source, copy in zip(sources, copies, strict=True):
        with av.open(str(source)) as a, av.open(str(copy)) as b:
            source_bytes += sum(packet.size for packet in a.demux(video=0))
            shape = (b.streams.video[0].width, b.streams.video[0].height)
        pairs = zip(lumas(source, shape), lumas(copy, shape), strict=True)
        scores.append(np.mean([min(60, psnr(x, y)) for x, y in pairs]))
    return float(np.mean(scores)), store.info()["bytes"] / source_bytes


def limit(files: list[Path], frames: int, images: bool) -> float:
    """Milliseconds for `frames` frames of a plain decode, with no seeking and no conversion."""
    costs = []
    for path in files:
        data, start = path.read_bytes(), time.process_time()
        if images:
            count = len([Image.open(io.BytesIO(data)).load() for _ in range(5)])
        else:
            with av.open(str(path)) as container:
                container.streams.video[0].thread_count = 1
                start, count = time.process_time(), sum(1 for _ in container.decode(video=0))
        costs.append((time.process_time() - start) / count)
    return 1000 * frames * float(np.mean(costs))


def measure(workload: Workload, media: Path | None, rounds: int, scratch: Path) -> Result:
    images = workload.takes is None
    stores = {
        "source": workload.pack(media, transcode=False),
        "transcoded": workload.pack(media, transcode=True),
    }
    files = {"source": workload.files(media), "transcoded": unpacked(stores["transcoded"])}
    numbers = range(REQUESTS[workload.name])
    first = workload.request(stores["source"], 0)
    out = np.zeros((len(first.indices), *first.size, 3), np.uint8)
    requests = {
        kind: [workload.request(store, n)._replace(out=out) for n in numbers]
        for kind, store in stores.items()
    }
    others = (
        peers.image_peers([*itertools.chain(*files.values())], scratch) if images else peers.video_peers()
    )

    def entry(kind: str, peer: peers.Peer | None) -> Callable[[int], Any]:
        store, asked, paths = stores[kind], requests[kind], [str(path) for path in files[kind]]
        return lambda n: peer(paths[asked[n].item], asked[n]) if peer else ours(store, asked[n])

    contenders = {}
    for kind, store in stores.items():
        entries = {
            name: entry(kind, peer)
            for name, peer in {("lmdbvid", ""): None, **others}.items()
            if name[1] != "scaling" or requests[kind][0].whole  # else it is the same as its other setting
        }
        checks = [checker(store, request) for request in requests[kind][: CHECKED[workload.name]]]
        contenders |= {(kind, name): serve for name, serve in audition(entries, checks).items()}
    times: dict[str, dict[str, float]] = {kind: {} for kind in stores}
    # An image takes a millisecond: turns of one would time each contender on the caches of another.
    turn = 44 if images else 1
    for (kind, name), cost in interleave(contenders, numbers, rounds=rounds, turn=turn).items():
        times[kind][name] = cost
    limits = {kind: limit(files[kind], len(requests[kind][0].indices), images) for kind in stores}
    return Result(times, limits, *price(files["source"], files["transcoded"], stores["transcoded"]))


def ratios(results: dict[str, Result]) -> str:
    rows = []
    for name, result in results.items():
        lossless, fast = (result.times[kind]["lmdbvid"] for kind in ("source", "transcoded"))
        first = f"{result.fastest('source') / lossless:.2f}x"
        if name == "image":
            first = f"{result.fastest('source', peers.ANTIALIASING) / lossless:.2f}x ({first})"
        cost = f"{result.psnr:.1f} dB, {result.size:.2f}x the bytes"
        rows.append(
            [
                name,
                first,
                f"{result.fastest('transcoded') / fast:.2f}x",
                f"{result.fastest('source') / fast:.1f}x",
                cost,
            ]
        )
    return table(
        [
            "workload",
            "lossless",
            "transcoded, same bitstream",
            "transcoded, against the source",
            "price of transcoding",
        ],
        rows,
    )


def milliseconds(results: dict[str, Result]) -> str:
    tables = []
    for images in (False, True):
        group = {name: result for name, result in results.items() if (name == "image") == images}
        names = list(dict.fromkeys(name for result in group.values() for name in result.times["source"]))
        rows = [
            [f"{workload}, {kind}", *(times.get(name, "-") for name in names), result.limits[kind]]
            for workload, result in group.items()
            for kind, times in result.times.items()
        ]
        tables += [table(["CPU ms per sample", *names, "limit"], rows)] if rows else []
    return "\n\n".join(tables)


def versions() -> str:
    found = []
    for name in ("av", "torchcodec", "decord", "spdl", "pillow", "torchvision", "simplejpeg"):
        try:
            found.append(f"{name} {version(name)}")
        except PackageNotFoundError:
            found.append(f"no {name}")
    return ", ".join(found)


def chart(results: dict[str, Result], write: bool) -> None:
    drawing, axes = figure(1, len(results), (2.9 * len(results), 2.3))
    for axis, (workload, result) in zip(np.atleast_1d(axes), results.items(), strict=True):
        times = result.times["source"]
        bars = {
            "lmdbvid, transcoded": result.times["transcoded"]["lmdbvid"],
            "lmdbvid, lossless": times["lmdbvid"],
        }
        bars |= {
            name: cost for name, cost in sorted(times.items(), key=lambda pair: pair[1]) if name != "lmdbvid"
        }
        rates, colors = (
            [1000 / cost for cost in bars.values()],
            [OURS if "lmdbvid" in name else THEIRS for name in bars],
        )
        axis.bar_label(
            axis.barh(list(bars), rates, color=colors),
            [f"{r:.1f}" if r < 100 else f"{r:.0f}" for r in rates],
            padding=2,
        )
        axis.set(title=workload, xlabel="samples/s per core", xlim=(0, 1.35 * max(rates)), xticks=[])
        axis.invert_yaxis()
    save(drawing, "speed.png", write)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    arguments.add_argument("--rounds", type=int, default=2)
    options = arguments.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        results = {
            name: measure(WORKLOADS[name], options.media, options.rounds, Path(scratch))
            for name in options.workloads
        }
    text = f"{ratios(results)}\n\n{milliseconds(results)}"
    publish_measured("performance.md", "speed", text, options.docs, versions())
    chart(results, options.docs)


if __name__ == "__main__":
    main()
