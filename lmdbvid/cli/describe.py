"""Results, as the text that commands print."""

from __future__ import annotations

import datetime
import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any

from lmdbvid.packs.leaks import Leak
from lmdbvid.packs.store import Store

_SKIPPED_SHOWN = 20
_COUNTS_SHOWN = 6
_PAIRS_SHOWN = 10


def describe_pack(store: Store) -> Iterator[str]:
    info = store.info()
    names = dict(enumerate(info["classes"])) | {-1: "(none)"}
    classes = {names.get(label, str(label)): count for label, count in info["labels"].items()}
    yield f"{info['path']} (format {info['format']}, version {info['version']})"
    yield "  items    {videos:,} videos, {images:,} images; {transcoded:,} transcoded".format(**info)
    yield f"  length   {info['hours']:,.2f} hours, {info['frames']:,} frames"
    yield f"  bytes    {info['bytes']:,}"
    if info["split_bytes"]:
        yield f"           {info['split_bytes']:,} more in splits and their columns"
    if info["replaced_bytes"]:
        yield f"           {info['replaced_bytes']:,} more for earlier versions, which `lmdbvid merge` drops"
    yield f"  codecs   {_first_counts(info['codecs'])}"
    yield f"  sizes    {_first_counts(info['sizes'])}"
    yield f"  classes  {_first_counts(classes)}"
    yield f"  decodes  {info['decodes_per_frame']:.1f} for an average frame"
    yield "  audio    {with_audio:,} items have sound, {audio_files:,} of them nothing else".format(**info)
    for name, split in info["splits"].items():
        fields = f" with {', '.join(split['fields'])}" if split["fields"] else ""
        yield f"  split    {name}: {split['rows']:,} rows{fields}"
    yield from _describe_leaks(info["shared"])
    yield f"  skipped  {info['num_skipped']:,}"
    for key, reason in itertools.islice(store.skipped(), _SKIPPED_SHOWN):
        yield f"    {key}: {reason}"
    if info["num_skipped"] > _SKIPPED_SHOWN:
        yield "    ... --json lists them all"
    yield from (f"note: {note}" for note in info["notes"])


def _describe_leaks(pairs: list[Leak]) -> Iterator[str]:
    for pair in pairs[:_PAIRS_SHOWN]:
        counts = f"{pair['items']:,} items, {pair['identical_media']:,} identical media"
        yield f"  leak     {' and '.join(pair['splits'])}: {counts}"
    if len(pairs) > _PAIRS_SHOWN:
        yield f"    ... --json lists all {len(pairs):,} pairs"


def _first_counts(counts: Mapping[str, int]) -> str:
    parts = [f"{name} ({count:,})" for name, count in itertools.islice(counts.items(), _COUNTS_SHOWN)]
    if len(counts) > _COUNTS_SHOWN:
        parts.append(f"and {len(counts) - _COUNTS_SHOWN:,} more")
    return ", ".join(parts)


def describe_versions(store: Store) -> Iterator[str]:
    pack = store.row_table.pack
    tags: dict[int, list[str]] = {}
    for name, number in pack.manifest["tags"].items():
        tags.setdefault(number, []).append(name)
    for version in pack.history():
        number, seconds = version["number"], version["time"]
        when = ""
        if seconds is not None:
            when = f"{datetime.datetime.fromtimestamp(seconds, datetime.UTC):%F %T} UTC"
        named = f"  [{', '.join(tags[number])}]" if number in tags else ""
        yield f"{number:>5}  {when:23}  {version['summary']}{named}"


def pack_as_json(store: Store) -> str:
    """All of `info()`, with every file that was skipped and every row of a list that matched none."""
    info = store.info()
    skipped = [{"key": key, "reason": reason} for key, reason in store.skipped()]
    for split_name, split in info["splits"].items():
        unmatched = store.split(split_name).unmatched()
        split["unmatched"] = [{"name": name, "reason": reason} for name, reason in unmatched]
    return json.dumps({**info, "skipped": skipped}, indent=1)


def describe_profile(result: Mapping[str, Any]) -> Iterator[str]:
    rate = result["clips_per_second_per_core"]
    total_ms = sum(result["milliseconds"].values())
    yield f"{result['clips']:,} clips of {result['request']}"
    yield f"  {rate:,.1f} clips/s per core, so up to {rate * result['cores']:,.0f} on these {result['cores']}"
    for stage, milliseconds in result["milliseconds"].items():
        yield f"  {stage:8}{milliseconds:8.2f} ms {milliseconds / total_ms:4.0%}"
    yield f"  compiled core: {result['core']}"
    yield "  speed   bytes  quality   after `lmdbvid import` with"
    for way in result["storage"]:
        quality = f"{way['psnr']:.1f} dB" if way["psnr"] else "shrunk" if way["shrinks"] else "exact"
        yield f"{way['speed']:6.1f}x {way['bytes']:6.2f}x  {quality:9} {way['flags'] or 'no flags'}"
    yield from result["advice"]
