"""Any sequence of the commands that change a pack, also two at once, leaves what a dict would hold."""

from __future__ import annotations

import contextlib
import io
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from unittest import mock

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from lmdbvid import InputError, Item, MediaError, PackError, Store, annotate, merge, pack, remove, select
from lmdbvid.commands.curate import drop_split
from lmdbvid.edit import build as pack_items
from lmdbvid.edit.transaction import PackTransaction
from lmdbvid.edit.workers.job import pack_item
from lmdbvid.errors import UnknownKeyError
from lmdbvid.format.spool import Spool
from lmdbvid.packs.pack import Pack as OpenPack
from tools.support.media import write

PACKS = ("p", "q")
SPLITS = ("train", "val")
QUIET = {"workers": 1, "progress": False}


class Picture(NamedTuple):
    grey: int
    label: str


class Row(NamedTuple):
    row_id: int
    key: str
    label: str
    score: int | None = None
    latent: int | None = None  # stands for the array np.arange(latent)


class Contents(NamedTuple):
    """The model of a pack. Each command below has `run`, for real packs, and `expected`, for these.

    `expected` takes all packs by name, and gives the new contents of the target, or None for a refusal.
    """

    items: dict[str, Picture]
    skipped: set[str]
    removed: set[str]
    splits: dict[str, list[Row]]
    next_row_ids: dict[str, int]  # the lowest that a split of each name has never had

    @classmethod
    def empty(cls):
        return cls({}, set(), set(), {}, dict.fromkeys(SPLITS, 0))

    def with_rows(self, split, rows, next_row_id=0):
        next_row_ids = self.next_row_ids | {split: max(next_row_id, self.next_row_ids[split])}
        return self._replace(splits=self.splits | {split: rows}, next_row_ids=next_row_ids)

    def with_new_ids(self, split, rows):
        first = self.next_row_ids[split]
        rows = [row._replace(row_id=row_id) for row_id, row in enumerate(rows, first)]
        return self.with_rows(split, rows, first + len(rows))


class Pack(NamedTuple):
    target: str
    files: dict[str, Picture | None]  # None is a file that cannot be read
    mode: str  # "new", "overwrite" or "append"

    def run(self, folder):
        items = [as_item(key, picture) for key, picture in self.files.items()]
        pack(items, folder / self.target, **({} if self.mode == "new" else {self.mode: True}), **QUIET)

    def expected(self, packs):
        before = Contents.empty()
        if self.target in packs and self.mode == "new":
            return None
        if self.target in packs and self.mode == "append":
            before = packs[self.target]
        offered = {key: picture for key, picture in self.files.items() if key not in before.removed}
        items = {key: picture for key, picture in offered.items() if picture} | before.items
        skipped = (before.skipped | offered.keys()) - items.keys()
        return before._replace(items=items, skipped=skipped) if items else None


class Annotate(NamedTuple):
    target: str
    split: str
    rows: list[tuple[str, str]]

    def run(self, folder):
        text = "\n".join(["path,label", *map(",".join, self.rows)])
        annotate(folder / self.target, write(folder / f"{id(self)}.csv", text), split=self.split)

    def expected(self, packs):
        before = packs.get(self.target)
        rows = [Row(None, key, label) for key, label in self.rows if before and key in before.items]
        return before.with_new_ids(self.split, rows) if rows else None


class Update(NamedTuple):
    target: str
    split: str
    field: str
    by: str  # "row_id" or "key"
    values: dict  # by the one or the other

    def run(self, folder):
        rows = [
            {self.by: name, self.field: np.arange(value) if self.field == "latent" else value}
            for name, value in self.values.items()
        ]
        annotate(folder / self.target, rows, split=self.split, update=True)

    def expected(self, packs):
        before = packs[self.target]
        if self.split not in before.splits:
            return None
        rows = [
            row._replace(**{self.field: self.values.get(getattr(row, self.by), getattr(row, self.field))})
            for row in before.splits[self.split]
        ]
        return before.with_rows(self.split, rows)


CONDITIONS = {
    "row_id % 2 = 1": lambda row: row.row_id % 2 == 1,
    "key <> 'a.png'": lambda row: row.key != "a.png",
    "class_name <> 'dog'": lambda row: row.label != "dog",
}


class Select(NamedTuple):
    target: str
    split: str
    source: str
    where: str

    def run(self, folder):
        select(folder / self.target, self.split, source=self.source, where=self.where)

    def expected(self, packs):
        before = packs[self.target]
        rows = list(filter(CONDITIONS[self.where], before.splits.get(self.source, [])))
        return before.with_rows(self.split, rows, before.next_row_ids[self.source]) if rows else None


class Remove(NamedTuple):
    target: str
    keys: list[str]

    def run(self, folder):
        remove(folder / self.target, self.keys)

    def expected(self, packs):
        before = packs[self.target]
        items = {key: picture for key, picture in before.items.items() if key not in self.keys}
        removed = before.removed | (before.items.keys() - items.keys())
        splits = {name: [row for row in rows if row.key in items] for name, rows in before.splits.items()}
        return before._replace(items=items, removed=removed, splits=splits) if items else None


class DropSplit(NamedTuple):
    target: str
    split: str

    def run(self, folder):
        drop_split(folder / self.target, self.split)

    def expected(self, packs):
        before = packs[self.target]
        splits = {name: rows for name, rows in before.splits.items() if name != self.split}
        return before._replace(splits=splits) if self.split in before.splits else None


class Merge(NamedTuple):
    target: str
    sources: list[str]
    without: str | None = None  # a key to leave out

    def run(self, folder):
        sources, target = [folder / name for name in self.sources], folder / self.target
        merge(sources, target, keep=lambda key: key != self.without, overwrite=True, progress=False)

    def expected(self, packs):
        if not packs.keys() >= set(self.sources):
            return None
        sources = [packs[name] for name in self.sources]
        removed = set().union(*(source.removed for source in sources))
        items, skipped, splits = {}, set(), {}
        for source in sources:
            for key, picture in source.items.items():
                if key not in {self.without, *removed} and items.setdefault(key, picture) != picture:
                    return None
            skipped |= source.skipped
            for name, rows in source.splits.items():
                earlier = splits.get(name, [])
                known = [row[1:] for row in earlier]  # all but the id
                splits[name] = earlier + [row for row in rows if row.key in items and row[1:] not in known]
        next_row_ids = {name: max(source.next_row_ids[name] for source in sources) for name in SPLITS}
        merged = Contents(items, skipped - {*items, self.without}, removed, splits, next_row_ids)
        if len(sources) > 1:
            for name, rows in splits.items():
                merged = merged.with_new_ids(name, rows)
        return merged if items else None


class Overlap(NamedTuple):
    """Two commands on one pack. The second runs while the first is about to lock it, or to publish."""

    first: tuple
    second: tuple
    moment: str  # a method of PackTransaction

    def successes(self, folder):
        done, waiting, method = [], [self.second], getattr(PackTransaction, self.moment)

        def interrupted(*arguments, **options):
            if waiting and succeeds(waiting.pop(), folder):
                done.append(self.second)
            return method(*arguments, **options)

        with mock.patch.object(PackTransaction, self.moment, interrupted):
            if succeeds(self.first, folder):
                done.append(self.first)
        return done


def as_item(key, picture):
    if picture is None:
        return Item(key, b"not an image")
    file = io.BytesIO()
    Image.new("L", (4, 4), picture.grey).save(file, "PNG")
    return Item(key, file.getvalue(), picture.label)


def succeeds(command, folder):
    try:
        command.run(folder)
    except (PackError, InputError, UnknownKeyError):
        return False
    return True


def read_packs(folder):
    packs = {}
    for name in PACKS:
        if (folder / name).exists():
            store = Store(folder / name)
            items = {
                video.key: Picture(int(np.asarray(video.read([0])).max()), store.classes[video.label])
                for video in store
            }
            assert len(items) == len(store)
            assert all(store[key].key == key for key in items)
            snapshot = OpenPack(folder / name)
            packs[name] = Contents(
                items,
                skipped={key for key, _ in store.skipped()},
                removed=set(snapshot.removed_keys()),
                splits={split: list(read_rows(store.split(split))) for split in store.splits},
                next_row_ids={split: snapshot.next_row_id(split) for split in SPLITS},
            )
    return packs


def read_rows(split):
    for row_id, video in zip(split.columns("row_id")["row_id"].tolist(), split, strict=True):
        row = Row(row_id, video.key, split.classes[video.label], video.meta.get("score"))
        if (latent := video.meta.get("latent")) is not None:
            assert latent.tolist() == list(range(len(latent)))
            row = row._replace(latent=len(latent))
        yield row


def in_turn(commands, packs):
    """The packs after these commands, or None if one of them would be refused."""
    for command in commands:
        contents = command.expected(packs)
        if contents is None:
            return None
        packs = packs | {command.target: contents}
    return packs


def in_any_order(commands, packs):
    return [in_turn(order, packs) for order in itertools.permutations(commands)]


def pack_in_this_process(items, results, *, settings, **_):
    """What the workers do. Starting one would take most of each command's time."""
    for item in items:
        file = io.BytesIO()
        try:
            packed = pack_item(item, settings, Spool(file))
        except MediaError as error:
            results.fail(item.key, str(error))
        else:
            results.add(item.key, packed, [file.getvalue()])


keys = st.sampled_from([f"{letter}.png" for letter in "abcdef"])
split_names = st.sampled_from(SPLITS)
labels = st.sampled_from(["cat", "dog", "eel"])
pictures = st.builds(Picture, st.sampled_from([50, 200]), labels)
files = st.dictionaries(keys, pictures | st.none(), min_size=1, max_size=3)


def commands_on(target):
    """Those that are refused while another holds the lock."""
    rows = st.lists(st.tuples(keys, labels), min_size=1, max_size=4)
    sources = st.lists(st.sampled_from(PACKS), min_size=1, max_size=2)
    return st.one_of(
        st.builds(Pack, st.just(target), files, st.just("append")),
        st.builds(Pack, st.just(target), files, st.sampled_from(["overwrite", "new"])),
        st.builds(Annotate, st.just(target), split_names, rows),
        st.builds(Merge, st.just(target), sources, st.none() | keys),
    )


def waiting_commands_on(target):
    updates = [
        st.builds(
            Update,
            st.just(target),
            split_names,
            st.just(field),
            st.just(by),
            st.dictionaries(names, values, min_size=1, max_size=4),
        )
        for by, names in {"key": keys, "row_id": st.integers(0, 5)}.items()
        for field, values in {
            "label": labels,
            "score": st.integers(1, 3),
            "latent": st.integers(1, 3),
        }.items()
    ]
    return st.one_of(
        st.sampled_from(updates).flatmap(lambda update: update),  # as likely as each other command
        st.builds(Select, st.just(target), split_names, split_names, st.sampled_from(list(CONDITIONS))),
        st.builds(Remove, st.just(target), st.lists(keys, min_size=1, max_size=2)),
        st.builds(DropSplit, st.just(target), split_names),
    )


def steps_on(target):
    command = commands_on(target) | waiting_commands_on(target)
    return st.one_of(
        command,
        st.builds(Overlap, command, command, st.just("begin")),
        st.builds(Overlap, command, commands_on(target), st.just("publish")),
    )


FIRST_PACKS = [
    Pack("p", {"a.png": Picture(50, "dog"), "b.png": Picture(200, "eel"), "c.png": None}, "new"),
    Pack("q", {"c.png": Picture(50, "cat"), "d.png": Picture(200, "dog"), "e.png": None}, "new"),
    Annotate("p", "train", [("a.png", "dog"), ("b.png", "eel"), ("b.png", "cat"), ("a.png", "cat")]),
    Annotate("q", "train", [("c.png", "cat"), ("d.png", "dog")]),
    Annotate("q", "val", [("d.png", "eel"), ("c.png", "dog")]),
]
APPEND = Pack("p", {"f.png": Picture(200, "cat")}, "append")
ANNOTATE = Annotate("p", "val", [("a.png", "cat"), ("b.png", "dog")])
MERGE_IN_PLACE = Merge("p", ["p", "q"])
COMPACT = Merge("p", ["p"])
UPDATE = Update("p", "train", "latent", "row_id", {1: 2, 2: 3, 3: 1})
SELECT = Select("p", "val", "train", "row_id % 2 = 1")
REMOVE = Remove("p", ["a.png"])


@settings(max_examples=30)
@given(st.lists(st.sampled_from(PACKS).flatmap(steps_on), min_size=4, max_size=10))
@example([Overlap(MERGE_IN_PLACE, APPEND, "begin")])
@example([Overlap(MERGE_IN_PLACE, ANNOTATE, "begin")])
@example([Overlap(APPEND, MERGE_IN_PLACE, "begin")])
@example([UPDATE, SELECT, REMOVE, COMPACT, UPDATE, Pack("p", {"a.png": Picture(50, "dog")}, "append")])
@example([SELECT, DropSplit("p", "train"), DropSplit("p", "val"), COMPACT, ANNOTATE])
@example([Overlap(UPDATE, REMOVE, "begin"), Overlap(UPDATE, COMPACT, "begin"), MERGE_IN_PLACE])
def test_any_sequence_of_commands(tmp_path_factory, steps):
    folder, packs = tmp_path_factory.mktemp("sequence"), {}
    with mock.patch.object(pack_items, "pack_in_workers", pack_in_this_process):
        for step in [*FIRST_PACKS, *steps]:
            if isinstance(step, Overlap):  # one may be refused because of the other
                done = step.successes(folder)
                assert done or step.first.expected(packs) is None
                allowed = in_any_order(done, packs)
            else:
                after = in_turn([step], packs)
                assert succeeds(step, folder) == (after is not None)
                allowed = [after or packs]
            packs = read_packs(folder)
            assert packs in allowed


def test_commands_that_race_until_each_has_succeeded(tmp_path):
    for command in FIRST_PACKS:
        command.run(tmp_path)
    before = read_packs(tmp_path)
    commands = [APPEND, MERGE_IN_PLACE, ANNOTATE, Pack("p", {"g.png": Picture(50, "fox")}, "append")]
    commands += [UPDATE, REMOVE]
    start = threading.Barrier(len(commands))

    def insist(command):
        start.wait()
        for _ in range(2000):
            with contextlib.suppress(PackError):
                return command.run(tmp_path)
            time.sleep(0.05)
        return command.run(tmp_path)

    with ThreadPoolExecutor(len(commands)) as pool:
        list(pool.map(insist, commands))
    assert read_packs(tmp_path) in in_any_order(commands, before)
