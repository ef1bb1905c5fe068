"""Copying packs, or a part of them, into one."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import xxhash

from ..blob import checksum
from ..errors import DamagedPackError, InputError
from ..packing import splits
from ..packing.draft import Draft
from ..packing.job import Packed
from ..packing.report import PackReport, report
from ..packing.workspace import check_no_parts, check_replaceable, drop_drafts, workspace
from ..progress import Bar
from ..sources.lists.classes import agree
from ..spill import KeyNumbers
from ..storage import manifest
from ..storage.format import DATA_FILE, dumps
from ..storage.snapshot import DEFAULT_SPLIT, Snapshot
from .split import COLUMNS
from .video import Video


def merge(
    packs: Sequence[str | os.PathLike[str]],
    output: str | os.PathLike[str],
    *,
    split: str | None = None,
    keep: Callable[[str], bool] | None = None,
    prefix: bool = False,
    skip_damaged: bool = False,
    overwrite: bool = False,
    progress: bool = True,
) -> PackReport:
    """Copy packs into one `data.mdb`, without re-encoding. If the run stops, the same call carries on.

    Classes are matched by name: the first pack's keep their numbers, and new ones follow. Splits of one name
    are joined. An item or a row that is the same in two packs is kept once.

    Args:
        split: Copy only this split, and the items that it uses.
        keep: Copy only the keys for which this is true.
        prefix: Put each pack's name before its keys, so that different items may have had one key.
        skip_damaged: Leave out, and list, the items that fail their checksums.
        overwrite: Replace an existing pack, once the new one is complete. It may be one of `packs`.
    """
    if isinstance(packs, str | os.PathLike) or not packs:
        raise InputError(f"merge takes a list of packs, such as ['a.lmdb', 'b.lmdb'], not {packs!r}.")
    output = Path(os.path.realpath(output))
    sources = [_Source(Snapshot(path), prefix, split, keep) for path in packs]
    numberings = _numberings(sources)
    classes = numberings[None]
    labels = [classes.adopt(source.classes[None], source.snapshot) for source in sources]
    check_replaceable(output, overwrite=overwrite)
    with workspace(output) as work:
        check_no_parts(work, overwrite=overwrite)
        draft = Draft(work / DATA_FILE, _common_options(sources), restart=overwrite)
        with (
            contextlib.closing(draft),
            Bar("merging", progress, lambda: sum(len(s.snapshot) for s in sources)) as bar,
        ):
            copier = _Copier(draft, skip_damaged)
            for source, relabel in zip(sources, labels, strict=True):
                for index, key in enumerate(source.snapshot.keys()):
                    if source.wants(key):
                        copier.copy(source, index, key, relabel)
                    bar.update()
            if draft.is_empty():
                draft.discard()
                raise InputError("Nothing was merged: no item is selected. `lmdbvid view` shows the keys.")
            for source in sources:
                for key, reason in source.snapshot.skipped():
                    supplied = source.prefix + key in copier.numbers and source.snapshot.find(key) is None
                    if source.wants(key) and not supplied:
                        draft.skip(source.prefix + key, reason)
            header = draft.seal(classes.names, replaces=manifest.current_id(output))
        names = [split] if split else dict.fromkeys(n for s in sources for n in s.snapshot.manifest["splits"])
        joined = [_join(name, sources, copier.numbers, numberings[name]) for name in names]
        splits.write_into(draft.path, header, joined)
        manifest.publish_whole(output, draft.path)
        drop_drafts(work)
    return report(Snapshot(output), [], list(names))


class _Source:
    def __init__(
        self, snapshot: Snapshot, prefix: bool, split: str | None, keep: Callable[[str], bool] | None
    ) -> None:
        self.snapshot, self._keep = snapshot, keep
        self.prefix = snapshot.path.name.removesuffix(".lmdb") + "/" if prefix else ""
        self.classes: dict[str | None, list[str]] = {None: snapshot.manifest["classes"]}  # by split
        self.classes.update(snapshot.split_classes().items())
        self._listed = None
        if split is not None:
            items = (item for page in snapshot.split(split).pages() for item in page["item"].tolist())
            self._listed = KeyNumbers(map(snapshot.key_of, items))

    def wants(self, key: str) -> bool:
        return (self._listed is None or key in self._listed) and (self._keep is None or self._keep(key))


class _Classes:
    """One numbering for the class names of several packs."""

    def __init__(self) -> None:
        self.names: list[str] = []

    def adopt(self, names: list[str], pack: Snapshot) -> Callable[[int], int]:
        """A function from the pack's labels to the common ones."""
        if agree(names, self.names):
            self.names += names[len(self.names) :]
        else:
            self.names += [name for name in dict.fromkeys(names) if name and name not in self.names]
        numbers = {name: number for number, name in enumerate(self.names)}

        def relabel(label: int) -> int:
            if 0 <= label < len(names) and names[label]:
                return numbers[names[label]]
            if 0 <= label < len(self.names) and self.names[label]:
                raise InputError(
                    f"{pack.path} has the label {label} without a name, and another pack calls that "
                    f"{self.names[label]!r}. Pack it with --classes, so that the two can be matched."
                )
            return label

        return relabel


def _numberings(sources: list[_Source]) -> dict[str | None, _Classes]:
    """For the items, and for each split. Those that agree in any pack share one, and so still agree."""
    numberings = {name: _Classes() for source in sources for name in source.classes}
    for source in sources if len(sources) > 1 else ():
        for (a, first), (b, second) in itertools.combinations(source.classes.items(), 2):
            if first and second and agree(first, second):
                old, new = numberings[b], numberings[a]
                numberings = {name: new if one is old else one for name, one in numberings.items()}
    for source in sources:
        for name, names in source.classes.items():
            numberings[name].adopt(names, source.snapshot)
    return numberings


def _common_options(sources: list[_Source]) -> dict[str, Any]:
    first, *others = (source.snapshot.files[0].header["about"]["options"] for source in sources)
    return {name: value for name, value in first.items() if all(o.get(name, ...) == value for o in others)}


class _Copier:
    def __init__(self, draft: Draft, skip_damaged: bool) -> None:
        self._draft, self._skip_damaged = draft, skip_damaged
        self._contents = KeyNumbers()
        self._next = itertools.count()
        self.numbers = KeyNumbers()  # in the new pack

    def copy(self, source: _Source, index: int, key: str, relabel: Callable[[int], int]) -> None:
        key = source.prefix + key
        try:
            video = Video(source.snapshot, index)
            video._check_bytes()  # or the new chunks' checksums would vouch for damage
        except DamagedPackError as error:
            if not self._skip_damaged:
                raise DamagedPackError(f"{error} --skip-damaged merges the rest.") from None
            self._draft.skip(key, str(error))
            return
        label, record = relabel(video.label), dumps(video._record | {"key": key})
        content = checksum(record + dumps(label))  # a record holds the checksums of all else
        if not self._contents.add(key, content):
            if self._contents.get(key) == content:
                return
            raise InputError(
                f"{source.snapshot.path} and an earlier pack have different items under the key {key!r}. "
                "--prefix puts each pack's folder name before its keys; those names must differ."
            )
        self.numbers.add(key, next(self._next))
        if self._draft.claim(key, label, content):
            blob = video._blob
            size = blob.size - int(blob.row["record"]) + len(record)
            packed = Packed(size, len(record), checksum(record), tuple(blob.row.item()[5:]))
            self._draft.add(key, packed, itertools.chain(blob.body(), [record]))


def _join(name: str, sources: list[_Source], numbers: KeyNumbers, classes: _Classes) -> splits.StagedSplit:
    """The rows of this name in all packs. A pack without any split has its items as the default one."""
    fields, parts, seen = dict[str, None](), [], KeyNumbers()
    for source in sources:
        snapshot = source.snapshot
        if name in snapshot.manifest["splits"]:
            about = snapshot.split(name).info["about"]
            fields |= dict.fromkeys(about["fields"])
            rows: Iterator[splits.StagedRow] = map(splits.restage, snapshot.split(name).blobs())
            parts.append((source, rows, classes.adopt(about["classes"], snapshot)))
        elif name == DEFAULT_SPLIT and not snapshot.manifest["splits"]:
            parts.append(
                (source, _item_rows(snapshot), classes.adopt(snapshot.manifest["classes"], snapshot))
            )
    joined = splits.StagedSplit(
        name, classes=classes.names, fields=list(fields), recognised="a pack's split", notes=[]
    )
    for place, (source, rows, relabel) in enumerate(parts):
        for record, (item, label, *span) in rows:
            key = source.snapshot.key_of(item)
            if source.wants(key) and (number := numbers.get(source.prefix + key)) is not None:
                record["labels"] = [relabel(one) for one in record["labels"]]
                row = (record, (number, relabel(label), *span))
                digest = xxhash.xxh3_128_hexdigest(dumps(row))
                if seen.add(digest, place) or seen.get(digest) == place:  # a list may repeat its own rows
                    joined.rows.append(row)
    return joined


def _item_rows(snapshot: Snapshot) -> Iterator[splits.StagedRow]:
    rows = (row for page in snapshot.pages() for row in page[list(COLUMNS)].tolist())
    for item, (label, *size) in enumerate(rows):
        yield {"labels": [label] * (label >= 0)}, (item, label, 0, *size)
