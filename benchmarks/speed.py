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
from .common import OURS, THEIRS, figure, interleave, machine, parser, publish, save, table
from .workloads import WORKLOADS, Request, Workload, unpacked

REQUESTS = {"dense": 48, "sparse": 14, "long": 14, "image": 440}
Name = tuple[str, str, str]  # files, contender, settings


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
    """All that a sample costs: finding the item, reading, checksums, decoding, and a new array."""
    return store[request.item].read(request.indices, crop=request.box, size=request.size)


def psnr(a: Any, b: Any) -> float:
    return float(10 * np.log10(255**2 / max(np.mean((np.asarray(a, np.float32) - b) ** 2), 1e-6)))


def same_pictures(pixels: Any, store: Store, request: Request) -> bool:
    """Close to the exact frames, and closer than to their neighbours. Blurred, as some peers alias."""

    def blurred(frames: Any) -> Any:
        return np.stack([Image.fromarray(frame).reduce(4) for frame in frames])

    video, scores = store[request.item], []
    for shift in (0, -1, 1):
        indices = np.clip(np.add(request.indices, shift), 0, video.num_frames - 1)
        exact = video.read(indices, crop=request.box, size=request.size, exact=True)
        scores.append(psnr(blurred(pixels), blurred(exact)))
    return pixels.shape == exact.shape and scores[0] >= 28 and scores[0] > max(scores[1:]) - 0.5


def lumas(path: Path, shape: tuple[int, int]) -> Iterator[Any]:
    reformat = VideoReformatter().reformat
    with av.open(str(path)) as container:
        for frame in container.decode(video=0):
            plane = reformat(frame, *shape, interpolation="BICUBIC", threads=1).planes[0]
            yield np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]


def price(sources: list[Path], copies: list[Path], store: Store) -> tuple[float, float]:
    """Mean luma PSNR against the source at the same size, and the whole pack over the source's video bytes."""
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
    requests = {kind: [workload.request(store, n) for n in numbers] for kind, store in stores.items()}
    others = (
        peers.image_peers([*itertools.chain(*files.values())], scratch) if images else peers.video_peers()
    )

    def entry(kind: str, peer: peers.Peer | None) -> Callable[[int], Any]:
        store, asked, paths = stores[kind], requests[kind], [str(path) for path in files[kind]]
        return lambda n: peer(paths[asked[n].item], asked[n]) if peer else ours(store, asked[n])

    contenders: dict[Name, Callable[[int], Any]] = {}
    for kind, store in stores.items():
        for name, peer in {("lmdbvid", ""): None, **others}.items():
            if name[1] == "scaling" and not requests[kind][0].whole:
                continue  # the same as its other setting
            serve = entry(kind, peer)
            try:
                wrong = sum(
                    not same_pictures(serve(n), store, requests[kind][n])
                    for n in range(len(store))
                    if n in numbers
                )
            except Exception as error:
                print(f"{workload.name}, {kind}: {name} is left out: {error!r:.200}")
                continue
            if wrong and peer is None:
                raise SystemExit(f"{workload.name}, {kind}: lmdbvid returned other pictures than it should")
            if wrong:  # it stays in: it did as much work
                print(
                    f"{workload.name}, {kind}: {name} returned other pictures for {wrong} of {len(store)} files"
                )
            contenders[kind, *name] = serve
    times: dict[str, dict[str, float]] = {kind: {} for kind in stores}
    for (kind, name, _), cost in interleave(contenders, numbers, rounds=rounds).items():
        times[kind][name] = min(cost, times[kind].get(name, cost))
    limits = {kind: limit(files[kind], len(requests[kind][0].indices), images) for kind in stores}
    return Result(times, limits, *price(files["source"], files["transcoded"], stores["transcoded"]))


def ratios(results: dict[str, Result]) -> str:
    rows = []
    for name, result in results.items():
        lossless, fast = (result.times[kind]["lmdbvid"] for kind in ("source", "transcoded"))
        first = f"{result.fastest('source') / lossless:.2f}x"
        if name == "image":
            first = f"{result.fastest('source', peers.ANTIALIASING) / lossless:.2f}x antialiasing peers, {first} all"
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
    arguments.add_argument("--rounds", type=int, default=3)
    options = arguments.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        results = {
            name: measure(WORKLOADS[name], options.media, options.rounds, Path(scratch))
            for name in options.workloads
        }
    text = f"{ratios(results)}\n\n{milliseconds(results)}\n\nMeasured on {machine()}; {versions()}."
    publish("performance.md", "speed", text, options.docs)
    chart(results, options.docs)


if __name__ == "__main__":
    main()
