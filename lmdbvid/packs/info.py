"""Figures about a pack."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmdbvid.format.columns import Ref, column_file_name, files_in_use
from lmdbvid.format.manifest import is_added
from lmdbvid.format.schema import Flag, NoteTotal

from .leaks import shared_by_splits
from .pack import Pack
from .skipped import SkipList

WORTH_TRANSCODING = 10  # decodes per frame; a transcoded pack costs about 3
_NOTES = {
    Flag.DEEP: "deeper than 8 bits, or HDR: read as 8-bit, without tone mapping",
    Flag.DAMAGED: "damaged: what decodes was kept",
    Flag.EXPANDED: "not decodable outside their container: re-encoded without loss, as FFV1, which is large",
}


class _Totals:
    """Sums over the files and rows of a pack. A video is an item that has a frame rate."""

    def __init__(self) -> None:
        self.videos = 0
        self.frames = 0
        self.seconds = 0.0
        self.file_bytes = 0
        self.transcoded_to_h264 = 0
        self.items_by_flag = Counter[Flag]()
        self.items_by_codec = Counter[str]()
        self.items_by_size = Counter[str]()
        self.items_by_label = Counter[int]()
        self._video_frames = 0
        self._video_decodes = 0.0

    def add(self, page: NDArray[np.void]) -> None:
        videos = page[page["fps"] > 0]
        self.videos += len(videos)
        self.frames += int(page["num_frames"].sum())
        self.seconds += float(page["seconds"].sum())
        transcoded = videos[videos["flags"] & Flag.TRANSCODED != 0]
        self.transcoded_to_h264 += int(np.count_nonzero(transcoded["codec"] == b"h264"))
        self._video_frames += int(videos["num_frames"].sum())
        self._video_decodes += float(videos["decodes"].astype(float) @ videos["num_frames"])
        for flag in Flag:
            self.items_by_flag[flag] += int(np.count_nonzero(page["flags"] & flag))
        self.items_by_codec.update(name.decode() for name in page["codec"].tolist())
        sizes = zip(page["width"].tolist(), page["height"].tolist(), strict=True)
        self.items_by_size.update(f"{width}x{height}" for width, height in sizes if width)
        self.items_by_label.update(page["label"].tolist())

    @property
    def decodes_per_frame(self) -> float:
        """The mean over frames, not videos: 100 frames at 3 decodes and 900 at 13 give 12."""
        return self._video_decodes / self._video_frames if self._video_frames else 1.0


def summarize(snapshot: Pack) -> dict[str, Any]:
    """With what only `info` needs, and the report of `pack` must not wait for."""
    summary, _ = summary_and_skipped(snapshot)
    summary["shared"], notes = shared_by_splits(snapshot)
    summary["notes"] += notes
    return summary | _bytes_beside_items(snapshot)


def _bytes_beside_items(snapshot: Pack) -> dict[str, int]:
    """A file counts as replaced once nothing in it is in use."""
    manifest = snapshot.manifest
    columns = [snapshot.items.info["positions"]] if snapshot.items.info else []
    for name in manifest["splits"]:
        revision = snapshot.split(name).revision
        columns += revision["columns"].values()
        columns += [revision["labels"]] if revision["labels"] else []
        columns += [revision["subset"]["positions"]] if revision["subset"] else []
    ids = files_in_use(snapshot.column_files, columns)
    ids.update(Ref(*ref).file for ref in manifest.get("revisions", {}).values())
    in_use = {*map(column_file_name, ids), *(part["file"] for part in manifest["splits"].values())}
    item_files = {part["file"] for part in manifest["parts"]}
    all_sizes = snapshot.folder.sizes() or _listed_sizes(snapshot)
    sizes = {name: size for name, size in all_sizes.items() if is_added(name) and name not in item_files}
    return {
        "split_bytes": sum(size for name, size in sizes.items() if name in in_use),
        "replaced_bytes": sum(size for name, size in sizes.items() if name not in in_use),
    }


def _listed_sizes(snapshot: Pack) -> dict[str, int]:
    """Where the folder cannot be listed: those of the files that the manifest names."""
    manifest = snapshot.manifest
    sizes = {
        part["file"]: snapshot.file(part).catalogue.source.size() for part in manifest["splits"].values()
    }
    return sizes | {column_file_name(file_id): size for file_id, size, _ in manifest.get("column_files", [])}


def summary_and_skipped(snapshot: Pack) -> tuple[dict[str, Any], SkipList]:
    """Both from one pass over the files, of which a pack may have more than stay open."""
    totals, skipped = _Totals(), SkipList(has_appends=snapshot.has_appends())
    row = end = 0  # the next row, and the number of the first item after this file
    for file in snapshot.files:
        skipped.add(file)
        totals.file_bytes += file.catalogue.source.size()
        end += len(file.table("items"))
        while row < len(snapshot) and snapshot.items.position(row) < end:
            page = snapshot.page_from(row)
            totals.add(page)
            row += len(page)
    return _summary(snapshot, totals, num_skipped=sum(1 for _ in skipped)), skipped


def _summary(snapshot: Pack, totals: _Totals, num_skipped: int) -> dict[str, Any]:
    images = totals.items_by_flag[Flag.IMAGE]
    return {
        "path": str(snapshot.path),
        "format": snapshot.manifest["format"],
        "items": len(snapshot),
        "videos": totals.videos,
        "images": images,
        "audio_files": len(snapshot) - totals.videos - images,
        "with_audio": totals.items_by_flag[Flag.AUDIO],
        "transcoded": totals.items_by_flag[Flag.TRANSCODED],
        "frames": totals.frames,
        "hours": totals.seconds / 3600,
        "bytes": totals.file_bytes,
        "codecs": dict(totals.items_by_codec.most_common()),
        "sizes": dict(totals.items_by_size.most_common()),
        "classes": snapshot.manifest["classes"],
        "labels": dict(sorted(totals.items_by_label.items())),
        "decodes_per_frame": totals.decodes_per_frame,
        "num_skipped": num_skipped,
        "splits": {name: _summarize_split(snapshot, name) for name in snapshot.manifest["splits"]},
        "notes": _item_notes(snapshot) + _notes(totals, snapshot.files[0].header["about"]["options"]),
    }


def _item_notes(snapshot: Pack) -> list[str]:
    """What packing left out, replaced or guessed: each kind once."""
    by_sentence: dict[str, list[NoteTotal]] = {}
    for file in snapshot.files:
        for sentence, total in file.header["about"].get("notes", {}).items():
            by_sentence.setdefault(sentence, []).append(total)
    notes = []
    for sentence, totals in by_sentence.items():
        items, count = sum(total["items"] for total in totals), sum(total["count"] for total in totals)
        example = totals[0]["example"]
        where = f"In {example!r}" if items == 1 else f"In {items:,} items, such as {example!r}"
        in_all = f" ({count:,} in all)" if count != items else ""
        notes.append(f"{where}{in_all}: {sentence}.")
    return notes


def _notes(totals: _Totals, packing_options: dict[str, Any]) -> list[str]:
    notes = []
    for flag, text in _NOTES.items():
        if totals.items_by_flag[flag]:
            notes.append(f"{totals.items_by_flag[flag]:,} {text}.")
    if packing_options.get("codec") == "mpeg2" and totals.transcoded_to_h264:
        notes.append(
            f"{totals.transcoded_to_h264:,} stored as H.264: MPEG-2 cannot hold a side that is a multiple of "
            "4,096. --short-side changes the size."
        )
    if totals.decodes_per_frame > WORTH_TRANSCODING:
        notes.append(
            f"An average frame costs {totals.decodes_per_frame:.0f} decodes. If you read random clips and "
            "can accept a re-encode, packing with --transcode brings that to about 3."
        )
    return notes


def _summarize_split(snapshot: Pack, name: str) -> dict[str, Any]:
    table = snapshot.split(name)
    return {"rows": len(table), **table.about}
