"""What the server answers, without a browser."""

import base64
import http.client
import io
import json
import math
import shutil
import wave

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from lmdbvid import InputError, Item, Store, Stream, annotate, pack, select
from lmdbvid.viewer import columns, histograms, search
from lmdbvid.viewer.queries import Queries
from tests.viewer.page import MARKUP
from tools.support.commands import ROOT, python
from tools.support.media import image_bytes, numbered_frames, numbers_in
from tools.support.web import serving


@pytest.fixture
def small_steps(monkeypatch):
    """Each answer gets on by 8 rows, or by 24 at a URL."""
    monkeypatch.setattr(columns, "_BLOCK_ROWS", 8)
    monkeypatch.setattr(columns, "_REMOTE_META_BLOCK_ROWS", 8)
    monkeypatch.setattr(search, "_REMOTE_BLOCKS_AT_ONCE", 3)
    monkeypatch.setattr(search, "_STEP_SECONDS", -1)


def finished(query, split="default", where=(), **arguments):
    while True:
        answer = query(split, where=json.dumps(where), **arguments)
        if answer["scanned"] == answer["total"]:
            return answer


def keys(queries, split="default", **arguments):
    """Of all pages."""
    found = []
    while rows := finished(queries.rows, split, start=str(len(found)), **arguments)["rows"]:
        found += [row["key"] for row in rows]
    return found


def pixels(url):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))


@pytest.mark.parametrize(
    ("find", "wanted"),
    [
        ("  giraffe ", ["run/0.mp4", "run/1.mp4"]),
        ("\uff27iraffe", ["run/0.mp4", "run/1.mp4"]),  # a G of full width
        ("runs   giraffe", ["run/0.mp4"]),
        ('"last giraffe"', ["run/1.mp4"]),
        ('"giraffe last"', []),
        ("CAF\u00c9 STRASSE", ["run/2.mp4"]),
        ('"caf\u00e9 strasse"', []),  # they are two values
        ("zoo", [MARKUP]),  # in the item's meta
        ("harp", ["run/0.mp4"]),  # its second class
        ("RUN/2", ["run/2.mp4"]),
        (".*", []),
        ("' OR 1=1 --", []),
    ],
)
def test_search(find, wanted, varied, small_steps):
    assert keys(Queries(Store(varied)), find=find) == wanted


def test_an_exact_key_comes_first_and_hides_no_other_match(tmp_path, small_steps):
    others = [f"{n:02}/a.png" for n in range(30)]
    path = pack([Item(key, image_bytes()) for key in [*others, "a.png"]], tmp_path / "a", workers=1).path
    annotate(path, [{"path": key} for key in [*others, "a.png", "a.png"]], split="twice")
    queries = Queries(Store(path))
    assert keys(queries, "", find=" a.png") == ["a.png", *others]
    assert keys(queries, "twice", find="a.png") == ["a.png", "a.png", *others]
    assert finished(queries.rows, "twice", find="a.png")["matches"] == 32


def test_sorting_and_conditions_agree_with_the_table(varied, small_steps):
    queries, split = Queries(Store(varied)), Store(varied).split("default")
    scores = dict(zip((video.key for video in split), split.columns("score")["score"], strict=True))
    missing = [key for key, score in scores.items() if math.isnan(score)]
    rising = sorted(scores.keys() - set(missing), key=scores.get)
    assert keys(queries, sort="score") == rising + missing
    assert keys(queries, sort="score", order="descending") == rising[::-1] + missing
    assert keys(queries, sort="score", where=["score > 0.1", "score <= 0.4"]) == rising[11:41]
    assert keys(queries, where=["score = none"]) == missing
    assert keys(queries, where=[f"{MARKUP} = 1"]) == [MARKUP]
    assert keys(queries, sort="num_frames", where=["fps = 30"]) == ["run/1.mp4", "run/0.mp4", "run/2.mp4"]


def test_numbers_from_updates_and_meta_in_a_selection(tmp_path):
    items = [Item(f"{n}", image_bytes(), meta={"height": 9 - n, "note": "x"}) for n in range(5)]
    path = pack(items, tmp_path / "a", workers=1).path
    annotate(path, [{"key": f"{n}", "loss": n % 3, "norm": np.array(-n)} for n in range(1, 5)], update=True)
    select(path, "most", where="key != '2'")
    queries = Queries(Store(path))
    assert queries.choices("most")["columns"][:4] == ["loss", "norm", "field_height", "seconds"]
    assert keys(queries, "most", sort="loss") == ["3", "1", "4", "0"]
    for column in ("norm", "field_height"):
        assert keys(queries, "most", sort=column) == ["4", "3", "1", "0"]


def test_memory_has_limits(varied, small_steps, monkeypatch):
    everything = keys(Queries(Store(varied)), sort="score", find="photos")
    monkeypatch.setattr(columns, "_MAX_KEPT_BYTES", 500)
    monkeypatch.setattr(search, "MAX_SORTED_ROWS", 5)
    queries = Queries(Store(varied))
    assert keys(queries, sort="score", find="photos") == everything[:5]
    answer = finished(queries.rows, sort="score", find="photos")
    assert (answer["matches"], answer["listed"]) == (59, 5)
    assert 0 < sum(array.nbytes for array in queries._open("default").columns._kept.values()) <= 500


def test_a_pack_at_a_url_answers_in_steps_and_is_read_once(varied, small_steps, monkeypatch):
    with serving(varied.parent) as web:
        queries = Queries(Store(f"{web.url}/a.lmdb"))
        first = queries.rows("default", find="photos")
        assert (first["scanned"], first["matches"], first["total"]) == (24, 20, 63)
        assert finished(queries.rows, find="photos")["matches"] == 59
        assert finished(queries.summary) == finished(Queries(Store(varied)).summary)
        monkeypatch.setattr(columns.Block, "_read_text", None)
        assert keys(queries, find="giraffe") == ["run/0.mp4", "run/1.mp4"]


def test_damage_spoils_only_the_rows_near_it(varied, tmp_path, small_steps):
    file = shutil.copytree(varied, tmp_path / "a") / "data.mdb"
    file.write_bytes(file.read_bytes().replace(b"the Zoo", b"the Zap"))
    queries = Queries(Store(file.parent))
    assert "is damaged" in queries.rows("default")["rows"][3]["error"]
    answer = finished(queries.rows, find="photos")
    assert (answer["matches"], answer["damaged"]) == (55, 8)


@pytest.mark.parametrize("name", ["single", "parts"])
def test_packs_of_the_first_release(name):
    store = Store(ROOT / "tests" / "released" / "format1" / name)
    queries = Queries(store)
    for split in ["", *store.splits]:
        videos = store.split(split) if split else store
        assert keys(queries, split, find=videos[-1].key)[0] == videos[-1].key
        assert sum(bar["count"] for bar in finished(queries.summary, split)["classes"]) >= len(videos)
        for row in map(str, range(len(videos))):
            json.dumps([queries.details(row, split), queries.frames(row, split, first="0")], allow_nan=False)


NUMBERS = st.floats(allow_subnormal=False, width=32) | st.integers(-50, 500).map(lambda n: n / 100)


@given(st.lists(st.lists(NUMBERS, min_size=5, max_size=20), min_size=1, max_size=4))
@example([[n / 10 for n in range(-3, 9)], [n / 100 for n in range(30)]])
@example([[n / 100 for n in range(101)]])
@example([[1.7e9 + n / 7 for n in range(20)]])
def test_each_bar_counts_the_rows_that_a_click_on_it_gives(blocks):
    histogram, values = histograms._Histogram("x"), np.concatenate(blocks)
    for block in blocks:
        histogram.add(np.array(block))

    class Everything:
        def numbers(self, name):
            return values

    bars = histogram.bars()
    for bar in bars:
        masks = [search.Condition.parse(text).holds(Everything()) for text in bar["where"]]
        assert np.logical_and.reduce(masks).sum() == bar["count"]
    assert sum(bar["count"] for bar in bars) == (0 if np.isnan(values).all() else len(values))
    assert len(bars) <= 15


def test_all_streams_show_the_same_moment_and_depth_keeps_its_colours(media):
    queries = Queries(Store(media))
    answer = queries.frames("1", seconds="1.65", count="30")
    video, slow, mask, depth = ([pixels(url) for url in stream["pictures"]] for stream in answer["streams"])
    assert (answer["first"], answer["times"]) == (16, pytest.approx([1.6, 1.7, 1.8, 1.9, 2.0]))
    assert (numbers_in(video), numbers_in(slow)[::2]) == ([16, 17, 18, 19], [8, 9])
    assert len(np.unique(mask[0].reshape(-1, 3), axis=0)) == 2
    assert np.abs(depth[0].astype(int) - depth[3]).mean() > 10  # it is further away by then
    alone = queries.frames("1", first="19")["streams"][3]
    assert np.array_equal(pixels(alone["pictures"][0]), depth[3])
    assert alone["note"].endswith("uint16, about 0 to 2923")


def test_streams_of_unlike_lengths_are_shown_with_a_note(tmp_path):
    streams = {"a": Stream(numbered_frames(30), fps=10), "b": Stream(numbered_frames(5), fps=10)}
    queries = Queries(Store(pack([Item("x", streams)], tmp_path / "a", workers=1).path))
    _, short = queries.frames("0", first="3", count="3")["streams"]
    assert numbers_in(map(pixels, short["pictures"])) == [3, 4, 4]
    assert "lasts 0.5 s" in short["note"]


def get(url, path, **headers):
    connection = http.client.HTTPConnection(url.split("/")[2])
    connection.request("GET", path, headers=headers)
    response = connection.getresponse()
    return response.status, response.read()


def test_sound_is_served_whole_and_in_ranges(media, media_url):
    _, whole = get(media_url, "/sound?row=2")
    with wave.open(io.BytesIO(whole)) as file:
        samples = np.frombuffer(file.readframes(10**9), "<i2").reshape(-1, 2).T
    assert np.allclose(samples / 32767, Store(media)[2].read_audio(rate=48000, channels=2), atol=1e-4)
    for start, stop in [(0, 2), (41, 1003), (700_001, len(whole))]:
        assert get(media_url, "/sound?row=2", Range=f"bytes={start}-{stop - 1}") == (206, whole[start:stop])
    assert get(media_url, "/sound?row=2", Range=f"bytes={len(whole)}-")[0] == 416
    assert b"has no sound" in get(media_url, "/sound?row=0")[1]


def test_the_server_answers_only_to_its_own_name(url):
    paths = ("/", "/../server.py", "/frames?row=999", "/rows?x=1", "/rows?version=1")
    assert url.startswith("http://127.0.0.1:")
    assert [get(url, path)[0] for path in paths] == [200, 404, 400, 400, 409]
    assert get(url, "/rows", Host="other.example")[0] == 403


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sort": "text"}, "no column of numbers called 'text'"),
        ({"where": '["nothing > 1"]'}, "no column of numbers called 'nothing'"),
        ({"where": '["score > 1 OR 1"]'}, "is not a condition"),
        ({"where": '["score > nan"]'}, "is not a condition"),
        ({"label": "run"}, "by its number"),
        ({"start": "-1"}, "start must be a whole number"),
        ({"order": "up"}, "ascending"),
    ],
)
def test_bad_input(arguments, message, varied):
    with pytest.raises(InputError, match=message):
        Queries(Store(varied)).rows("default", **arguments)


def test_it_needs_no_extra_and_no_torch(varied):
    script = """
import sys
sys.modules.update(duckdb=None, pyarrow=None, torch=None)
from lmdbvid.viewer.server import Server
queries = Server(sys.argv[1], 0).queries
print(queries.rows("default", find="photos", sort="score")["matches"], queries.summary("default")["total"])
"""
    assert python("-c", script, varied).split() == ["59", "63"]
