"""The speed benchmark's results, as tables and as a chart."""

from __future__ import annotations

from importlib.metadata import PackageNotFoundError, version
from typing import NamedTuple

from lmdbvid.media.decode import compiled
from tools.support.report import table

from . import common
from .contenders import DECODER, OURS

LOSING = "#c8553d"


class Result(NamedTuple):
    times: dict[str, dict[str, float]]  # CPU ms per sample, by encoding and contender
    prices: dict[str, tuple[float, float]]  # each Price, by encoding
    resize_psnr: dict[str, float]  # by encoding


class Ratio(NamedTuple):
    value: float
    peer: str

    def __str__(self) -> str:
        return f"{self.value:.1f}x" if self.value >= 10 else f"{self.value:.2f}x"


class Row(NamedTuple):
    """A workload, against one peer or against the fastest."""

    name: str
    over: str
    lossless: Ratio | None
    same_bitstream: Ratio | None
    against_source: Ratio | None
    price: str


def _ratio(result: Result, ours: str, theirs: str, peer: str | None) -> Ratio | None:
    """Our speed on one encoding, over that of `peer` on another. Without a `peer`, over the fastest."""
    times = result.times.get(theirs, {})
    names = [name for name in times if name not in (OURS, DECODER) and peer in (None, name)]
    if not names or ours not in result.times:
        return None
    fastest = min(names, key=times.__getitem__)
    return Ratio(times[fastest] / result.times[ours][OURS], fastest)


def _price(result: Result, encoding: str) -> str:
    return (
        "{:.1f} dB, {:.2f}x the bytes".format(*result.prices[encoding]) if encoding in result.prices else "-"
    )


def _row(name: str, result: Result, peer: str | None) -> Row:
    pairs = [("lossless", "lossless"), ("transcoded", "transcoded"), ("transcoded", "lossless")]
    ratios = [_ratio(result, ours, theirs, peer) for ours, theirs in pairs]
    fastest = " or ".join(dict.fromkeys(ratio.peer for ratio in ratios if ratio))
    return Row(name, peer or f"the fastest: {fastest}", *ratios, _price(result, "transcoded"))


def rows(results: dict[str, Result], usual_peers: dict[str, str | None]) -> list[Row]:
    """Each workload over the peer that people use for it, if it has one, and over the fastest of all."""
    found = []
    for name, result in results.items():
        over_fastest = _row(name, result, None)
        over_usual = _row(name, result, usual_peers[name])
        if over_usual.lossless and usual_peers[name]:
            found.append(over_usual)
        if not found or found[-1][2:] != over_fastest[2:]:
            found.append(over_fastest)
        if ratio := _ratio(result, "mpeg2", "lossless", None):
            over = f"the fastest: {ratio.peer}"
            found.append(Row(f"{name}, mpeg2", over, None, None, ratio, _price(result, "mpeg2")))
    return found


def ratios(found: list[Row]) -> str:
    head = ["workload", "over", "lossless", "transcoded, same bitstream", "transcoded, against the source"]
    return table([*head, "price of transcoding"], [[cell or "-" for cell in row] for row in found])


def milliseconds(results: dict[str, Result]) -> str:
    tables = []
    for images in (False, True):
        group = {
            f"{name}, {encoding}": times
            for name, result in results.items()
            for encoding, times in result.times.items()
            if (name == "image") == images
        }
        names = dict.fromkeys(name for times in group.values() for name in times)
        peers = [name for name in names if name not in (OURS, DECODER)]
        lines = [
            [name, times[OURS], _decoder_share(times), *(times.get(peer, "-") for peer in peers)]
            for name, times in group.items()
        ]
        if lines:
            tables.append(table(["CPU ms per sample", OURS, "of which the decoder's", *peers], lines))
    return "\n\n".join(tables)


def _decoder_share(times: dict[str, float]) -> str:
    return f"{times[DECODER] / times[OURS]:.0%}" if times.get(DECODER) else "-"


def resize_quality(results: dict[str, Result]) -> str:
    lines = [
        [f"{name}, {encoding}", f"{decibels:.1f} dB"]
        for name, result in results.items()
        for encoding, decibels in result.resize_psnr.items()
    ]
    return table(["default resize", "mean PSNR against `exact=True`"], lines) if lines else ""


def versions() -> str:
    found = []
    for name in ("av", "torchcodec", "decord", "spdl", "pillow", "torchvision", "simplejpeg"):
        try:
            found.append(f"{name} {version(name)}")
        except PackageNotFoundError:
            found.append(f"no {name}")
    return f"{', '.join(found)}; the core: {compiled.describe()}"


def chart(found: list[Row], write: bool) -> None:
    """A panel for each column of the table. A ratio below 1 has a colour of its own."""
    panels = {
        "lossless": "Lossless:\nthe same files as the peer",
        "same_bitstream": "Transcoded:\nthe same files as the peer",
        "against_source": "Transcoded, with the peer on the source files\n(the price: quality and bytes)",
    }
    drawing, axes = common.figure(1, 3, (12, 1.1 + 0.36 * len(found)), sharey=True, width_ratios=[1, 1, 1.7])
    for axis, (column, title) in zip(axes, panels.items(), strict=True):
        priced = column == "against_source"
        shown = [(place, row, ratio) for place, row in enumerate(found) if (ratio := getattr(row, column))]
        for place, row, ratio in shown:
            bar = axis.barh(place, ratio.value, 0.7, color=common.OURS if ratio.value >= 1 else LOSING)
            label = f"{ratio}  ({row.price})" if priced else str(ratio)
            axis.bar_label(bar, [label], padding=3, bbox={"color": "white", "pad": 0.5})
        longest = max([1, *(ratio.value for _, _, ratio in shown)])
        if priced:
            axis.set(xscale="log", xlim=(0.5, 0.5 * (2 * longest) ** 1.9))
            axis.minorticks_off()
        else:
            axis.set(xlim=(0, 1.25 * longest))
        axis.axvline(1, color=common.THEIRS, linewidth=1, zorder=0)
        axis.set_xticks([1], ["the peer" + ", on a log scale" * priced])
        axis.set_title(title, loc="left", fontsize=9)
    axes[0].set_yticks(range(len(found)), [f"{row.name}, over {row.over.split(':')[0]}" for row in found])
    axes[0].invert_yaxis()
    drawing.suptitle("Samples per second per core, as a multiple of a peer's")
    common.save(drawing, "speed.png", write)
