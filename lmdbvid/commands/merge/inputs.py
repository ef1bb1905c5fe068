"""The packs that are being merged, and one numbering for their classes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from lmdbvid.errors import InputError
from lmdbvid.lists.class_map import ClassMap
from lmdbvid.packs.pack import DEFAULT_SPLIT, Pack
from lmdbvid.scratch import KeyNumbers

ITEMS = None  # stands for a pack's items, where a string would name one of its splits


class InputPack:
    """A pack, and which of its keys are wanted."""

    def __init__(
        self, snapshot: Pack, *, prefix: bool, split: str | None, keep: Callable[[str], bool] | None
    ) -> None:
        self.snapshot, self._keep = snapshot, keep
        self.key_prefix = snapshot.folder.name.removesuffix(".lmdb") + "/" if prefix else ""
        self.classes: dict[str | None, ClassMap] = {ITEMS: ClassMap(snapshot.manifest["classes"])}
        for name, class_names in snapshot.split_classes().items():
            self.classes[name] = ClassMap(class_names)
        self._keys_in_split = None
        if split is not None:
            items = (item for page in snapshot.split(split).pages() for item in page["item"].tolist())
            self._keys_in_split = KeyNumbers(map(snapshot.key_of, items))

    def wants(self, key: str) -> bool:
        if self._keys_in_split is not None and key not in self._keys_in_split:
            return False
        return self._keep is None or self._keep(key)

    def items_stand_for(self, split: str) -> bool:
        """A pack without any split adds its items to the default one."""
        return split == DEFAULT_SPLIT and not self.snapshot.manifest["splits"]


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


def merge_classes(inputs: list[InputPack], split_names: list[str]) -> dict[str | None, ClassMap]:
    """The merged classes of ITEMS, and of each split. The first pack's keep their numbers."""
    group_of = _numbering_groups(inputs)
    to_join: dict[int, list[ClassMap]] = {group: [] for group in group_of.values()}
    for pack in inputs:
        for table, classes in pack.classes.items():
            to_join[group_of[table]].append(classes)
    for name, pack in itertools.product(split_names, inputs):
        if pack.items_stand_for(name):
            to_join[group_of[name]].append(pack.classes[ITEMS])
    merged = {group: ClassMap().joined_with(*numberings) for group, numberings in to_join.items()}
    return {table: merged[group] for table, group in group_of.items()}


def _numbering_groups(inputs: list[InputPack]) -> dict[str | None, int]:
    """Tables whose classes agree in any pack get one group. They share a numbering, and so still agree.

    If "train" and "val" agree in one pack, and another adds "dive" to "train" alone, "val" gets it too.
    """
    tables = dict.fromkeys(table for pack in inputs for table in pack.classes)
    group_of = {table: group for group, table in enumerate(tables)}
    if len(inputs) == 1:  # a copy keeps each table's classes as they are
        return group_of
    members = {group: [table] for table, group in group_of.items()}
    for pack in inputs:
        for pair in _agreeing_pairs(pack.classes):
            smaller, larger = sorted((group_of[table] for table in pair), key=lambda g: len(members[g]))
            if smaller != larger:
                group_of.update(dict.fromkeys(members[smaller], larger))
                members[larger] += members.pop(smaller)
    return group_of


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
