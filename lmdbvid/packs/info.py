"""Figures about a pack."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmdbvid.errors import StorageError
from lmdbvid.format import manifest
from lmdbvid.format.columns import Ref, visit_pages
from lmdbvid.format.schema import Flag, NoteTotal
from lmdbvid.format.subset import Subset

from .leaks import leaks
from .pack import Pack
from .skipped import SkipList
from .table import Table

_ROWS_AT_ONCE, _PAGES_AT_ONCE = 1024, 16
_NOTES = {
    Flag.DAMAGED: "damaged: what decodes was kept",
    Flag.EXPANDED: "not decodable alike at every read: re-encoded without loss, as FFV1, which is large",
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


def summarize(pack: Pack) -> dict[str, Any]:
    """With what only `info` needs, and the report of `pack` must not wait for."""
    summary, _ = summary_and_skipped(pack)
    summary["splits"] = {name: _summarize_split(pack.table(name)) for name in pack.split_names}
    summary["shared"], notes = leaks(pack)
    summary["notes"] += notes
    return summary | _bytes_beside_items(pack)


def _bytes_beside_items(pack: Pack) -> dict[str, int]:
    """A file counts as replaced once this version uses nothing in it."""
    version, files, seen = pack.version, pack.column_files, set[Ref]()
    ids = set[str | int](manifest.table_files(version)).difference(part["id"] for part in pack.parts)
    for column in manifest.columns_of(version):
        for page in visit_pages(files, column, seen):
            ids.update([page.ref.file, *np.unique(page.cells["file"]).tolist()])
    ids.update(ref.file for info in manifest.subsets_of(version) for ref in Subset.open(files, info).refs())
    in_use = {manifest.current_name(pack.manifest, identity): identity for identity in ids}
    try:
        sizes = pack.folder.sizes()
    except StorageError:  # reading needs no right to list
        sizes = {name: pack.files.open(identity).size() for name, identity in in_use.items()}
    for part in pack.parts:
        sizes.pop(manifest.current_name(pack.manifest, part["id"]), None)
    sizes = {name: size for name, size in sizes.items() if manifest.is_added(name)}
    return {
        "split_bytes": sum(size for name, size in sizes.items() if name in in_use),
        "replaced_bytes": sum(size for name, size in sizes.items() if name not in in_use),
    }


def summary_and_skipped(pack: Pack) -> tuple[dict[str, Any], SkipList]:
    """Both from one pass over the files, of which a pack may have more than stay open."""
    totals, skipped = _Totals(), SkipList(has_appends=pack.has_appends())
    start, waiting = 0, list[NDArray[np.void]]()  # rows of small files are summed together
    for part, file in zip(pack.parts, pack.part_files(), strict=True):
        skipped.add(file)
        totals.file_bytes += file.catalogue.source.size()
        stop = start + part["items"]
        for first in range(start, stop, _ROWS_AT_ONCE):
            numbers = np.arange(first, min(first + _ROWS_AT_ONCE, stop))
            waiting.append(pack.item_rows.take(numbers[pack.item_subset.has(numbers)]))
            if len(waiting) == _PAGES_AT_ONCE:
                totals.add(np.concatenate(waiting))
                waiting.clear()
        start = stop
    if waiting:
        totals.add(np.concatenate(waiting))
    return _summary(pack, totals, num_skipped=sum(1 for _ in skipped)), skipped


def _summary(pack: Pack, totals: _Totals, num_skipped: int) -> dict[str, Any]:
    images = totals.items_by_flag[Flag.IMAGE]
    return {
        "path": str(pack.path),
        "format": pack.manifest["format"],
        "version": pack.version["number"],
        "items": len(pack),
        "videos": totals.videos,
        "images": images,
        "audio_files": len(pack) - totals.videos - images,
        "with_audio": totals.items_by_flag[Flag.AUDIO],
        "transcoded": totals.items_by_flag[Flag.TRANSCODED],
        "frames": totals.frames,
        "hours": totals.seconds / 3600,
        "bytes": totals.file_bytes,
        "codecs": dict(totals.items_by_codec.most_common()),
        "sizes": dict(totals.items_by_size.most_common()),
        "classes": pack.classes,
        "labels": dict(sorted(totals.items_by_label.items())),
        "decodes_per_frame": totals.decodes_per_frame,
        "num_skipped": num_skipped,
        "notes": _item_notes(pack) + _notes(totals, pack.about["options"]),
    }


def _item_notes(pack: Pack) -> list[str]:
    """What packing left out, replaced or guessed: each kind once."""
    by_sentence: dict[str, list[NoteTotal]] = {}
    for file in pack.part_files():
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
    return notes


def _summarize_split(table: Table) -> dict[str, Any]:
    assert table.split
    return {"rows": len(table), "classes": table.classes, "fields": table.fields, **table.split["about"]}
