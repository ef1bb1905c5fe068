"""Figures about a pack, from its rows alone."""

from __future__ import annotations

import os
from collections import Counter
from typing import Any

import numpy as np

from .format import Flag
from .snapshot import Snapshot

WORTH_TRANSCODING = 10  # decodes per frame; a transcoded pack costs about 3
_NOTES = {
    Flag.DEEP: "deeper than 8 bits, or HDR: read as 8-bit, without tone mapping",
    Flag.DAMAGED: "damaged: what decodes was kept",
    Flag.EXPANDED: "not decodable outside their container: re-encoded without loss, as FFV1, which is large",
}


def summarize(snapshot: Snapshot) -> dict[str, Any]:
    totals: Any = Counter()
    codecs: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    labels: Counter[int] = Counter()
    for page in snapshot.pages():
        videos = page[page["fps"] > 0]
        totals.update({flag: np.count_nonzero(page["flags"] & flag) for flag in Flag})
        totals.update(
            videos=len(videos),
            frames=int(page["num_frames"].sum()),
            video_frames=int(videos["num_frames"].sum()),
            seconds=float(page["seconds"].sum()),
            decodes=float(videos["decodes"].astype(float) @ videos["num_frames"]),
        )
        codecs.update(name.decode() for name in page["codec"].tolist())
        sizes.update(
            f"{w}x{h}" for w, h in zip(page["width"].tolist(), page["height"].tolist(), strict=True) if w
        )
        labels.update(page["label"].tolist())
    decodes = totals["decodes"] / totals["video_frames"] if totals["video_frames"] else 1.0
    notes = [f"{totals[flag]:,} {text}." for flag, text in _NOTES.items() if totals[flag]]
    if decodes > WORTH_TRANSCODING:
        notes.append(
            f"An average frame costs {decodes:.0f} decodes. If you read random clips and can accept a "
            "re-encode, packing with --transcode brings that to about 3."
        )
    return {
        "path": str(snapshot.path),
        "format": snapshot.manifest["format"],
        "items": len(snapshot),
        "videos": totals["videos"],
        "images": int(totals[Flag.IMAGE]),
        "audio_files": len(snapshot) - totals["videos"] - int(totals[Flag.IMAGE]),
        "with_audio": int(totals[Flag.AUDIO]),
        "transcoded": int(totals[Flag.TRANSCODED]),
        "frames": totals["frames"],
        "hours": totals["seconds"] / 3600,
        "bytes": sum(os.path.getsize(file.path) for file in snapshot.files),
        "codecs": dict(codecs.most_common()),
        "sizes": dict(sizes.most_common()),
        "classes": snapshot.manifest["classes"],
        "labels": dict(sorted(labels.items())),
        "decodes_per_frame": decodes,
        "num_skipped": sum(1 for _ in snapshot.skipped()),
        "splits": {name: _split(snapshot, name) for name in snapshot.manifest["splits"]},
        "notes": notes,
    }


def _split(snapshot: Snapshot, name: str) -> dict[str, Any]:
    table = snapshot.split(name)
    return {"rows": len(table), **table.info["about"]}
