"""Packs and programs from earlier releases keep working."""

import inspect
import json
from pathlib import Path

import numpy as np
import pytest

import lmdbvid
from lmdbvid import Store, verify
from lmdbvid.cli import main
from lmdbvid.storage.format import Flag

RELEASED = Path(__file__).parent / "released"
FORMAT1 = RELEASED / "format1"


def some(count):
    """The frames whose pixels are kept. The packs' own hashes cover the others."""
    return sorted({*range(min(count, 8)), count // 2, count - 1})


def facts(store):
    def of(rows):
        names = ("key", "label", "meta", "first_frame", "num_frames", "height", "width", "fps", "duration")
        names += ("codec", "damage", "has_audio", "streams", "arrays")
        videos = [
            {name: getattr(video, name) for name in names}
            | {"times": video.timestamps[-12:].round(6).tolist()}
            for video in rows
        ]
        columns = rows.columns("label", "num_frames", "height", "width", "fps", "seconds")
        return {"classes": rows.classes, "videos": videos, **{k: v.tolist() for k, v in columns.items()}}

    splits = {
        name: of(split := store.split(name)) | {"unmatched": [*split.unmatched()]} for name in store.splits
    }
    return json.loads(json.dumps({**of(store), "skipped": [*store.skipped()], "splits": splits}))


@pytest.mark.parametrize("name", ["single", "parts"])
def test_format_1_reads_whole(name):
    store, content = Store(FORMAT1 / name), np.load(FORMAT1 / "content.npz")
    assert facts(store) == json.loads((FORMAT1 / "facts.json").read_text())[name]
    assert not verify(store.path, decode=True).problems
    for key in store.keys():
        for stream in store[key].streams:
            video, expected = store[key].stream(stream), content[ascii(f"{key}/{stream}")]
            pixels = video.read(some(len(expected) if video.damage else video.num_frames))
            # FFmpeg rounds its way to RGB differently on other processors.
            np.testing.assert_allclose(pixels.astype(int), expected, atol=3, err_msg=ascii(key))


def test_format_1_has_every_kind_of_item():
    store = Store(FORMAT1 / "single")
    assert np.bitwise_or.reduce([row["flags"] for page in store._pages() for row in page]) & 63 == Flag(63)
    sound = np.load(FORMAT1 / "content.npz")["sound"]
    for key in ("sound.mp4", "audio.m4a"):
        np.testing.assert_allclose(
            store[key].read_audio(0.25, seconds=0.25, rate=8000, channels=2), sound, atol=0.01
        )
    assert store["cameras"].read_array("small").tolist() == [*range(12)]
    assert store["cameras"].read_array("paged").ravel().tolist() == [*range(12 * 700)]


def offered(name):
    """A command's flags, or a callable's parameters, each as `name` or `name=default`."""
    if name.startswith("lmdbvid "):
        flags = ((p, p.to_info_dict()["default"]) for p in main.commands[name.split()[1]].params)
        return [
            p.name if flag[0] != "-" else f"{flag}={default!r}"
            for p, default in flags
            for flag in p.opts + p.secondary_opts
        ]
    thing = lmdbvid
    for part in name.split("."):
        thing = getattr(thing, part)
    if not callable(thing) or thing is lmdbvid.Video or Exception in getattr(thing, "__mro__", ()):
        return []
    marks = {inspect.Parameter.KEYWORD_ONLY: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    return [
        marks.get(p.kind, "") + p.name + f"={p.default!r}" * (p.default is not p.empty)
        for p in inspect.signature(thing).parameters.values()
    ]


API = json.loads((RELEASED / "api.json").read_text())


def test_every_export_and_command_is_on_record():
    assert {name for name in API if "." not in name} == {
        *lmdbvid.__all__,
        *(f"lmdbvid {c}" for c in main.commands),
    }


@pytest.mark.parametrize("name", API)
def test_old_calls_still_work(name):
    before, now = API[name], offered(name)
    assert set(before) <= set(now)
    assert all("=" in parameter for parameter in set(now) - set(before))
    by_position = [[parameter for parameter in side if parameter[0] not in "*-"] for side in (before, now)]
    assert by_position[1][: len(by_position[0])] == by_position[0]
