"""The speed benchmark's results, as tables and as a chart."""

from __future__ import annotations

import operator
import statistics
from importlib.metadata import PackageNotFoundError, version
from typing import NamedTuple

from lmdbvid.media.reading import compiled
from tools.support.report import table

from . import common
from .contenders import OURS

LOSING = "#c8553d"
STORAGES = {"transcoded": "`--transcode`", "mpeg2": "`--codec mpeg2`", "lossless": "`--codec lossless`"}

Times = dict[str, dict[str, list[float]]]  # CPU ms per sample in each round, by encoding and contender


class Result(NamedTuple):
    times: Times
    prices: dict[str, str]  # by encoding
    resize_psnr: dict[str, float]  # by encoding


class Ratio(NamedTuple):
    value: float
    by_round: list[float]
    peer: str

    def __str__(self) -> str:
        return f"{self.value:#.3g}x ({min(self.by_round):#.3g} to {max(self.by_round):#.3g})"


class Row(NamedTuple):
    """A workload, against one peer or against the fastest."""

    name: str
    peer: str | None
    over: str
    default: Ratio | None
    same_bitstream: Ratio | None
    lossless: Ratio | None


def _ratio(result: Result, ours: str, theirs: str, peer: str | None) -> Ratio | None:
    """Our speed on one encoding, over that of `peer` on another. Without a `peer`, over the fastest."""
    times = result.times.get(theirs, {})
    names = [name for name in times if name != OURS and peer in (None, name)]
    if not names or ours not in result.times:
        return None
    fastest, own = min(names, key=lambda name: sum(times[name])), result.times[ours][OURS]
    return Ratio(sum(times[fastest]) / sum(own), list(map(operator.truediv, times[fastest], own)), fastest)


def _row(name: str, result: Result, peer: str | None) -> Row:
    pairs = [("default", "default"), ("transcoded", "transcoded"), ("lossless", "default")]
    ratios = [_ratio(result, ours, theirs, peer) for ours, theirs in pairs]
    fastest = " or ".join(dict.fromkeys(ratio.peer for ratio in ratios if ratio))
    return Row(name, peer, peer or f"the fastest: {fastest}", *ratios)


def rows(results: dict[str, Result], usual_peers: dict[str, str | None]) -> list[Row]:
    """Each workload over the peer that people use for it, if it has one, and over the fastest of all."""
    found = []
    for name, result in results.items():
        over_usual, over_fastest = _row(name, result, usual_peers[name]), _row(name, result, None)
        if over_usual.default and usual_peers[name]:
            found.append(over_usual)
        if not found or found[-1][3:] != over_fastest[3:]:
            found.append(over_fastest)
    return found


def ratios(found: list[Row]) -> str:
    head = ["workload", "over", "default pack", "transcoded, same bitstream", STORAGES["lossless"]]
    return table(head, [[row.name, *(cell or "-" for cell in row[2:])] for row in found])


def storages(results: dict[str, Result], found: list[Row]) -> str:
    """Each way to store a workload, over the peer of its first row on the source files."""
    peers = {row.name: row.peer for row in reversed(found)}
    lines = [
        [name, STORAGES[encoding], _ratio(result, encoding, "default", peers[name]) or "-", price]
        for name, result in results.items()
        for encoding, price in result.prices.items()
    ]
    return table(["workload", "packed with", "over the peer on the source files", "price"], lines)


def milliseconds(results: dict[str, Result]) -> str:
    tables = []
    for of_pictures in (False, True):
        group = {
            f"{name}, {encoding}": {who: statistics.mean(rounds) for who, rounds in times.items()}
            for name, result in results.items()
            for encoding, times in result.times.items()
            if (name in ("image", "patch")) == of_pictures
        }
        names = list(dict.fromkeys(name for times in group.values() for name in times))
        lines = [[row, *(times.get(name, "-") for name in names)] for row, times in group.items()]
        if lines:
            tables.append(table(["CPU ms per sample", *names], lines))
    return "\n\n".join(tables)


def resize_quality(results: dict[str, Result]) -> str:
    lines = [
        [f"{name}, {encoding}", f"{decibels:.1f} dB"]
        for name, result in results.items()
        for encoding, decibels in result.resize_psnr.items()
    ]
    return table(["default resize", "mean PSNR against `exact=True`"], lines) if lines else ""


def versions() -> str:
    found = []
    video = ("av", "torchcodec", "decord", "spdl", "video_reader-rs")
    for name in (*video, "pillow", "torchvision", "simplejpeg", "opencv-python-headless"):
        try:
            found.append(f"{name} {version(name)}")
        except PackageNotFoundError:
            found.append(f"no {name}")
    return f"{', '.join(found)}; the core: {compiled.describe()}"


def chart(found: list[Row], write: bool) -> None:
    """A panel for each column of the table. A ratio below 1 has a colour of its own."""
    panels = {
        "default": "A default pack:\nthe same files as the peer",
        "same_bitstream": "--transcode:\nthe same files as the peer",
        "lossless": "--codec lossless:\nthe same pixels, in more bytes",
    }
    drawing, axes = common.figure(1, 3, (12, 1.1 + 0.36 * len(found)), sharey=True)
    for axis, (column, title) in zip(axes, panels.items(), strict=True):
        shown = [(place, ratio.value) for place, row in enumerate(found) if (ratio := getattr(row, column))]
        for place, value in shown:
            bar = axis.barh(place, value, 0.7, color=common.OURS if value >= 1 else LOSING)
            axis.bar_label(bar, [f"{value:#.3g}x"], padding=3, bbox={"color": "white", "pad": 0.5})
        axis.set(xlim=(0, 1.25 * max([1, *(value for _, value in shown)])))
        axis.axvline(1, color=common.THEIRS, linewidth=1, zorder=0)
        axis.set_xticks([1], ["the peer"])
        axis.set_title(title, loc="left", fontsize=9)
    axes[0].set_yticks(range(len(found)), [f"{row.name}, over {row.over.split(':')[0]}" for row in found])
    axes[0].invert_yaxis()
    drawing.suptitle("Samples per second per core, as a multiple of a peer's")
    common.save(drawing, "speed.png", write)
