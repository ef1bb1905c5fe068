"""Results, as lines for people."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from ..store.store import Store

_SKIPPED_SHOWN = 20


def describe(store: Store) -> Iterator[str]:
    info = store.info()
    names = dict(enumerate(info["classes"])) | {-1: "(none)"}
    classes = {names.get(label, str(label)): count for label, count in info["labels"].items()}
    yield f"{info['path']} (format {info['format']})"
    yield "  items    {videos:,} videos, {images:,} images; {transcoded:,} transcoded".format(**info)
    yield f"  length   {info['hours']:,.2f} hours, {info['frames']:,} frames"
    yield f"  bytes    {info['bytes']:,}"
    yield f"  codecs   {_most(info['codecs'])}"
    yield f"  sizes    {_most(info['sizes'])}"
    yield f"  classes  {_most(classes)}"
    yield f"  decodes  {info['decodes_per_frame']:.1f} for an average frame"
    yield "  audio    {with_audio:,} items have sound, {audio_files:,} of them nothing else".format(**info)
    for name, split in info["splits"].items():
        yield f"  split    {name}: {split['rows']:,} rows with {', '.join(split['fields'])}"
    yield f"  skipped  {info['num_skipped']:,}"
    for key, reason in itertools.islice(store.skipped(), _SKIPPED_SHOWN):
        yield f"    {key}: {reason}"
    if info["num_skipped"] > _SKIPPED_SHOWN:
        yield "    ... --json lists them all"
    yield from (f"note: {note}" for note in info["notes"])


def _most(counts: Mapping[str, int], shown: int = 6) -> str:
    more = f", and {len(counts) - shown:,} more" if len(counts) > shown else ""
    return ", ".join(f"{name} ({count:,})" for name, count in itertools.islice(counts.items(), shown)) + more


def describe_profile(result: Mapping[str, Any]) -> Iterator[str]:
    rate, total = result["clips_per_second_per_core"], sum(result["milliseconds"].values())
    yield f"{result['clips']:,} clips of {result['request']}"
    yield f"  {rate:,.1f} clips/s per core, so up to {rate * result['cores']:,.0f} on these {result['cores']}"
    for stage, milliseconds in result["milliseconds"].items():
        yield f"  {stage:8}{milliseconds:8.2f} ms {milliseconds / total:4.0%}"
    yield from result["advice"]
