"""The packs that are being merged, and one numbering for their classes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from lmdbvid.errors import InputError
from lmdbvid.lists.class_map import ClassMap
from lmdbvid.packs.leaks import items_used
from lmdbvid.packs.pack import DEFAULT_SPLIT, Pack
from lmdbvid.packs.table import Table
from lmdbvid.scratch import DiskSet

T = TypeVar("T")

ITEMS = None  # stands for a pack's items, where a string would name one of its splits


class InputPack:
    """A pack, and which of its keys are wanted."""

    def __init__(
        self,
        pack: Pack,
        *,
        prefix: bool = False,
        split: str | None = None,
        keep: Callable[[str], bool] | None = None,
    ) -> None:
        self.pack, self._keep = pack, keep
        self.key_prefix = pack.folder.name.removesuffix(".lmdb") + "/" if prefix else ""
        self.classes: dict[str | None, ClassMap] = {ITEMS: ClassMap(pack.classes)}
        for name in pack.split_names:
            self.classes[name] = ClassMap(pack.table(name).classes)
        self._keys_in_split = None
        if split is not None:
            self._keys_in_split = DiskSet(
                map(pack.key_of, np.flatnonzero(items_used(pack.table(split))).tolist())
            )

    def wants(self, key: str) -> bool:
        if self._keys_in_split is not None and key not in self._keys_in_split:
            return False
        return self._keep is None or self._keep(key)

    def table(self, split: str) -> Table | None:
        """Its rows for a split of the merged pack. A pack without splits gives its items to the default."""
        if split in self.pack.split_names or (split == DEFAULT_SPLIT and not self.pack.split_names):
            return self.pack.table(split)
        return None


class Relabelling(NamedTuple):
    """From one pack's labels to those of the merged pack."""

    pack_path: Path | str
    own: ClassMap
    merged: ClassMap

    def __call__(self, label: int) -> int:
        if name := self.own.name_of(label):
            return self.merged.label_of(name)
        if other_name := self.merged.name_of(label):
            raise InputError(
                f"{self.pack_path} has the label {label} without a name, and another pack calls that "
                f"{other_name!r}. Pack it with --classes, so that the two can be matched."
            )
        return label


def merge_classes(inputs: list[InputPack], together: list[list[str | None]]) -> dict[str | None, ClassMap]:
    """The merged classes of ITEMS, and of each split. The first pack's keep their numbers.

    Splits that are `together` are views of one table, and so share a numbering. So do those whose classes
    agree in any pack: if "train" and "val" do in one, and another adds "dive" to "train", "val" gets it too.
    """
    pairs = [(group[0], name) for group in together for name in group]
    if len(inputs) > 1:  # a copy keeps each table's classes as they are
        pairs += [pair for pack in inputs for pair in _agreeing_pairs(pack.classes)]
    merged: dict[str | None, ClassMap] = {}
    for group in connected([ITEMS], pairs):
        tables = (pack.pack.items if name is None else pack.table(name) for pack in inputs for name in group)
        numberings = (ClassMap(table.classes) for table in tables if table is not None)
        merged |= dict.fromkeys(group, ClassMap().joined_with(*numberings))
    return merged


def connected(nodes: Iterable[T], pairs: Iterable[tuple[T, T]]) -> list[list[T]]:
    """The groups that the pairs link, with their members in the order in which they first came."""
    group_of = {node: [node] for node in nodes}
    for pair in pairs:
        smaller, larger = sorted((group_of.setdefault(node, [node]) for node in pair), key=len)
        if smaller is not larger:
            larger += smaller
            group_of.update(dict.fromkeys(smaller, larger))
    groups: dict[int, list[T]] = {}
    for node, group in group_of.items():
        groups.setdefault(id(group), []).append(node)
    return list(groups.values())


def _agreeing_pairs(classes: dict[str | None, ClassMap]) -> Iterator[tuple[str | None, str | None]]:
    """Enough pairs of tables to link all those that agree, without comparing each with each.

    In sorted order, a numbering is followed by all that go on from it: (a), (a, b), (a, c), and then (b).
    """
    named = sorted((table for table in classes if classes[table]), key=lambda table: classes[table].names)
    shortest = 0  # the place of the numbering that the latest ones go on from
    for place, table in enumerate(named):
        if classes[named[shortest]].agrees_with(classes[table]):
            yield named[shortest], table
        else:
            shortest = place
