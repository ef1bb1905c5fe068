"""The rules for rows as a few dicts, and random commands that change both those and a real pack.

A command is a pair of functions: one of the pack's path, and one of the model.
"""

import io
import itertools
from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

import lmdbvid

KEYS = [f"{n}.bmp" for n in range(10)]  # the first is never removed, since a pack cannot be empty
SPLITS = ["a", "b", "c"]

_numbers = itertools.count(100)


class RefusedError(Exception):
    """The command must raise, and change nothing."""


def pixels(key):
    return np.random.default_rng(int(key[0])).integers(0, 256, (1, 4, 4, 3), np.uint8)


def file_of(key):
    """ "3.twin.bmp" has that of "3.bmp"."""
    Image.fromarray(pixels(key)[0]).save(file := io.BytesIO(), "BMP")
    return file.getvalue()


@dataclass
class State:
    """One version. An item goes by its key here, and any other row by its field `n`."""

    splits: dict = field(default_factory=lambda: {"items": []})
    selections: set = field(default_factory=lambda: {"items"})
    fields: dict = field(default_factory=dict)  # each row's own
    ids: dict = field(default_factory=dict)  # as the pack first gave them


@dataclass
class Model:
    backup_path: object
    now: State = field(default_factory=State)
    versions: dict = field(default_factory=dict)  # by number
    tags: dict = field(default_factory=dict)
    backup: tuple = ()
    media: dict = field(default_factory=dict)  # each row's keys
    written: dict = field(default_factory=dict)  # each row's texts and arrays, of any time
    ids_given: set = field(default_factory=set)
    removed: set = field(default_factory=set)
    erased: set = field(default_factory=set)
    twins: list = field(default_factory=list)  # other keys for the media of erased items

    def rows(self, split, state=None):
        splits = (state or self.now).splits
        if split not in splits:
            raise RefusedError
        return [row for row in splits[split] if self.removed.isdisjoint(self.media[row])]

    def seen(self, state):
        """What a reader gets: by split, each row's id, media and fields."""

        def describe(row):
            inherited = next((state.fields[key] for key in self.media[row]), {})
            return state.ids.get(row), self.media[row], inherited | state.fields[row]

        return {split: list(map(describe, self.rows(split, state))) for split in state.splits}

    def destroyed(self):
        """The bytes that no file may hold."""
        theirs, others = {file_of(key)[-48:] for key in self.erased}, set()
        for row, values in self.written.items():
            (others if self.erased.isdisjoint(self.media[row]) else theirs).update(values)
        return theirs - others

    def put_fields(self, row, fields):
        self.now.fields[row] = self.now.fields.get(row, {}) | fields
        values = (value.encode() if isinstance(value, str) else value for value in fields.values())
        self.written.setdefault(row, set()).update(value for value in values if isinstance(value, bytes))


def _values(rng):
    """They are unique, so that a search of the pack's files finds them. Bytes stand for an array."""
    text = f"<value {next(_numbers)}>"
    return rng.choice([{"text": text}, {"note": text}, {"latent": text.encode()}])


def _as_given(values):
    return {name: np.frombuffer(v, np.uint8) if isinstance(v, bytes) else v for name, v in values.items()}


def append(rng, model, keys=()):
    metas = {key: {"n": int(key[0]), "note": f"<of {key}>"} for key in keys or rng.sample(KEYS, 3)}
    items = [lmdbvid.Item(key, file_of(key), meta=metas.get(key, {})) for key in [*metas, *model.twins]]

    def apply(model):
        for key, meta in metas.items():
            if key not in model.removed and key not in model.now.fields:
                model.now.splits["items"].append(key)
                model.media[key] = [key]
                model.put_fields(key, meta)

    return lambda path: lmdbvid.pack(items, path, append=True, workers=1, progress=False), apply


def annotate(rng, model):
    split, is_append, known = rng.choice(SPLITS), rng.random() < 0.5, model.now.splits["items"]
    media = {next(_numbers): rng.choices(known, k=rng.randint(0, 2)) for _ in range(rng.randint(1, 5))}
    fields = {n: {"n": n, **_values(rng)} for n in media}
    rows = [{"images": media[n], **_as_given(fields[n])} for n in media]

    def apply(model):
        state, fitting = model.now, [n for n in media if set(media[n]) <= set(model.rows("items"))]
        if not fitting or (is_append and split in state.selections):
            raise RefusedError
        state.splits[split] = (state.splits.get(split, []) if is_append else []) + fitting
        state.selections.discard(split)
        for n in fitting:
            model.media[n] = media[n]
            model.put_fields(n, fields[n])

    return lambda path: lmdbvid.annotate(path, rows, split=split, append=is_append), apply


def update(rng, model):
    """By key, or by an id that may be of another split, or of a row that is gone."""
    split, values = rng.choice(list(model.now.splits)), _values(rng)
    ids = [model.now.ids[row] for row in model.now.splits[split] if row in model.now.ids]
    named = rng.choice([{"key": rng.choice(KEYS)}, {"row_id": rng.choice(sorted(model.ids_given))}])
    if ids and rng.random() < 0.6:
        named = {"row_id": rng.choice(ids)}

    def apply(model):
        for row in model.rows(split):
            if named in ({"row_id": model.now.ids[row]}, *({"key": key} for key in model.media[row][:1])):
                model.put_fields(row, values)

    return lambda path: lmdbvid.annotate(path, [named | _as_given(values)], split=split, update=True), apply


def select(rng, model):
    split, source, rest = rng.choice(SPLITS), rng.choice(list(model.now.splits)), rng.randrange(3)

    def apply(model):
        if not (rows := [row for row in model.rows(source) if model.now.fields[row]["n"] % 3 != rest]):
            raise RefusedError
        model.now.splits[split] = rows
        if split != source:
            model.now.selections.add(split)

    return lambda path: lmdbvid.select(path, split, source=source, where=f"n % 3 != {rest}"), apply


def drop_split(rng, model):
    split = rng.choice(SPLITS)

    def apply(model):
        model.rows(split)
        del model.now.splits[split]
        model.now.selections.discard(split)

    return lambda path: lmdbvid.drop_split(path, split), apply


def remove(rng, model, erases=False):
    key = rng.choice([key for key in model.now.splits["items"] if key != KEYS[0]])

    def apply(model):
        if erases and key in model.rows("items"):
            model.twins.append(key.replace(".", ".twin."))
        if key in model.now.fields:
            model.removed.add(key)
        if erases and key in model.removed:
            model.erased.add(key)

    return lambda path: lmdbvid.remove(path, [key], erase=erases), apply


def erase(rng, model):
    return remove(rng, model, erases=True)


def tag(rng, model):
    name, number = rng.choice(["old", "best"]), rng.choice(list(model.versions))

    def apply(model):
        if number not in model.versions:
            raise RefusedError
        model.tags[name] = number

    return lambda path: lmdbvid.tag(path, name, version=number, overwrite=True), apply


def merge(rng, model):
    def apply(model):
        model.versions, model.tags = {}, {}

    return lambda path: lmdbvid.merge([path], path, overwrite=True, progress=False), apply


def back_up(rng, model):
    def apply(model):
        model.backup = deepcopy((model.now, model.versions, model.tags))

    return lambda path: lmdbvid.copy(path, model.backup_path, overwrite=True, progress=False), apply


def restore(rng, model):
    def apply(model):
        model.now, model.versions, model.tags = deepcopy(model.backup)

    return lambda path: lmdbvid.copy(model.backup_path, path, overwrite=True, progress=False), apply


EDITS = [append, *[annotate] * 3, *[update] * 4, *[select] * 3, drop_split, remove, erase, tag, merge]
