"""What the server answers, without a browser."""

import base64
import http.client
import io
import json
import math
import shutil
import subprocess
import wave

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from lmdbvid import DamagedPackError, InputError, Item, Store, Stream, annotate, pack, select
from lmdbvid.packs import batch
from lmdbvid.packs.words import words_of_rows
from lmdbvid.viewer import search
from lmdbvid.viewer.filters import Filter
from lmdbvid.viewer.queries import Queries
from tests.viewer.conftest import LONG_ID
from tests.viewer.page import MARKUP, finished
from tools.support.commands import ROOT, cli, python
from tools.support.media import image_bytes, numbered_frames, numbers_in
from tools.support.web import serving


@pytest.fixture
def small_steps(monkeypatch):
    """Each answer gets on by one batch of 8 rows."""
    monkeypatch.setattr(batch, "VALUE_BATCH_ROWS", 8)
    monkeypatch.setattr(batch, "NUMBER_BATCH_ROWS", 8)
    monkeypatch.setattr(search, "_STEP_SECONDS", -1)


def queries_of(path, split="default"):
    return Queries(Store(path).split(split).row_table)


def cards(queries, **arguments):
    """Of all pages."""
    found = []
    while rows := finished(queries.rows, start=str(len(found)), **arguments)["rows"]:
        found += rows
    return found


def keys(queries, **arguments):
    return ["".join(card["key"]) for card in cards(queries, **arguments)]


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
        ("cafe lodz", ["run/2.mp4"]),
        ("woman's", ["run/2.mp4"]),
        ("man", ["run/0.mp4", "run/2.mp4"]),
        ('"man"', ["run/0.mp4"]),
        ("\u201cman\u201d", ["run/0.mp4"]),
        ('"猫在"', ["run/2.mp4"]),
        (str(LONG_ID), ["run/2.mp4"]),
        ("g.*e", []),
        ("g_raffe", []),
        ("' OR 1=1 --", []),
    ],
)
def test_search(find, wanted, varied, small_steps):
    assert keys(queries_of(varied), find=find) == wanted


def test_a_card_marks_what_was_found(varied):
    def found(find):
        (card,) = cards(queries_of(varied), find=find)
        return card["field"], card["caption"][1::2]

    assert found("café") == ("tags", ["Cafe\u0301"])
    assert found("woman's") == ("tags", ["woman\u2019s"])
    assert found("strass") == ("tags", ["Straß"])
    assert found('"last giraffe"') == ("", ["last  giraffe"])
    assert found(str(LONG_ID)) == ("tweet", [str(LONG_ID)])


@given(st.lists(st.text(), min_size=1, max_size=4))
def test_any_text_finds_its_own_row(texts):
    texts = [text.replace("\1", "") for text in texts]
    for text, words in zip(texts, words_of_rows([texts]), strict=True):
        assert all(term in words for term in Filter(text).terms)


def test_an_exact_key_comes_first_and_hides_no_other_match(tmp_path, small_steps):
    others = [f"{n:02}/a.png" for n in range(30)]
    path = pack([Item(key, image_bytes()) for key in [*others, "a.png"]], tmp_path / "a", workers=1).path
    annotate(path, [{"path": key} for key in [*others, "a.png", "a.png"]], split="twice")
    first = queries_of(path, "items").rows(find="a.png")
    assert (first["scanned"], [card["row_id"] for card in first["rows"]]) == (0, ["30"])
    assert keys(queries_of(path, "items"), find=" a.png") == ["a.png", *others]
    assert keys(queries_of(path, "twice"), find="a.png") == ["a.png", "a.png", *others]


def test_sorting_and_conditions_agree_with_the_table(varied, small_steps):
    queries, split = queries_of(varied), Store(varied).split("default")
    scores = dict(zip((video.key for video in split), split.columns("score")["score"], strict=True))
    missing = [key for key, score in scores.items() if math.isnan(score)]
    rising = sorted(scores.keys() - set(missing), key=scores.get)
    assert keys(queries, sort="score") == rising + missing
    assert keys(queries, sort="score", order="descending") == rising[::-1] + missing
    assert keys(queries, sort="score", where=["score > 0.1", "score <= 0.4 OR false"]) == rising[11:41]
    assert keys(queries, where=["score IS NULL"]) == missing
    assert keys(queries, where=["score > (SELECT max(score) FROM rows) - 0.015"], sort="score") == rising[-2:]
    assert keys(queries, sort="num_frames", where=["fps = 30"]) == ["run/1.mp4", "run/0.mp4", "run/2.mp4"]
    assert keys(queries, sort="key") == sorted(scores)
    (card,) = cards(queries, where=[f"tweet = {LONG_ID}"])
    assert card["numbers"] == [f"tweet {LONG_ID}"]


@pytest.mark.parametrize(
    "wanted",
    [
        {"find": 'GIRAFFE "runs"'},
        {"label": MARKUP},
        {"label": "photo", "find": "1", "where": ["score < 0.1 OR score > 0.5", "key NOT LIKE '$HOME`x`!'"]},
        {"where": ["rank() OVER (ORDER BY score DESC) <= 3 -- the best"]},
    ],
)
def test_the_command_keeps_the_rows_in_view(wanted, varied, tmp_path):
    path = shutil.copytree(varied, tmp_path / "it's a pack")
    select(path, "chosen", where="true")
    queries = queries_of(path)
    command = finished(queries.rows, **wanted)["command"]
    words = subprocess.check_output(["sh", "-c", f"printf '%s\\0' {command}"], text=True).split("\0")
    assert cli(*words[1:-1]).exit_code == 0
    assert [video.key for video in Store(path).split("chosen2")] == keys(queries, **wanted) != []
    assert len(Store(path).split("chosen")) == 63


def test_numbers_from_updates_and_meta_in_a_selection(tmp_path):
    items = [Item(f"{n}", image_bytes(), meta={"height": 9 - n, "all_words": "x"}) for n in range(5)]
    path = pack(items, tmp_path / "a", workers=1).path
    annotate(path, [{"key": f"{n}", "loss": n % 3, "norm": np.array(-n)} for n in range(1, 5)], update=True)
    select(path, "most", where="key != '2'")
    queries = queries_of(path, "most")
    assert keys(queries, sort="loss") == ["3", "1", "4", "0"]
    for column in ("norm", "field_height"):
        assert keys(queries, sort=column) == ["4", "3", "1", "0"]
    assert keys(queries, find="x 8", where=["field_all_words = 'x'"]) == ["1"]
    titles = [chart["title"] for chart in finished(queries.bars)["charts"]]
    assert titles == ["loss", "norm", "field_height", "Frames", "Short side"]


def test_the_neighbours_of_any_row(varied, small_steps):
    queries = queries_of(varied)
    listed = {"label": "photo", "sort": "score", "order": "descending"}
    ids = [card["row_id"] for card in cards(queries, **listed)]

    def beside(row_id, **arguments):
        return [
            finished(queries.neighbour, row_id, way, **arguments)["row_id"] for way in ("previous", "next")
        ]

    assert beside(ids[40], **listed) == [ids[39], ids[41]]
    assert beside(ids[0], **listed) == [None, ids[1]]
    assert beside(ids[-1], **listed) == [ids[-2], None]
    assert beside(ids[40], where=[f"row_id != {ids[40]}"], **listed) == [ids[39], ids[41]]
    first, second, third = (card["row_id"] for card in cards(queries)[:3])
    assert beside(second) == beside(second, where=["seconds > 1"]) == [first, third]


def test_a_pack_at_a_url_answers_in_steps_and_is_read_once(varied, small_steps, monkeypatch):
    with serving(varied.parent) as web:
        queries = queries_of(f"{web.url}/a.lmdb")
        answers = [queries.rows(find="photos") for _ in range(4)]
        assert [(one["scanned"], one["matches"]) for one in answers] == [(0, 0), (8, 4), (16, 12), (24, 20)]
        assert keys(queries, find="photos", sort="score") == keys(
            queries_of(varied), find="photos", sort="score"
        )
        assert finished(queries.bars) == finished(queries_of(varied).bars)
        monkeypatch.setattr(batch.Batch, "all_words", None)
        assert keys(queries, find="giraffe") == ["run/0.mp4", "run/1.mp4"]


def test_damage_spoils_one_card_and_no_search_hides_it(varied, tmp_path):
    file = shutil.copytree(varied, tmp_path / "a") / "data.mdb"
    file.write_bytes(file.read_bytes().replace(b"the Zoo", b"the Zap"))
    queries = queries_of(file.parent)
    assert ["is damaged" in card.get("error", "") for card in cards(queries)[:5]] == [0, 0, 0, 1, 0]
    for _ in range(2):
        with pytest.raises(DamagedPackError):
            finished(queries.rows, find="photos")


def test_a_condition_that_never_ends_is_stopped(varied, monkeypatch):
    queries = queries_of(varied)
    with monkeypatch.context() as patch:
        patch.setattr(search, "_MAX_QUERY_SECONDS", 0.2)
        with pytest.raises(InputError, match="takes more than"):
            finished(queries.rows, where=["(SELECT sum(range) FROM range(100000000000000)) > 0"])
    assert keys(queries, find="zoo") == [MARKUP]


@pytest.mark.parametrize("name", ["single", "parts"])
def test_packs_of_the_first_release(name):
    store = Store(ROOT / "tests" / "released" / "format1" / name)
    for videos in [store, *map(store.split, store.splits)]:
        queries = Queries(videos.row_table)
        assert keys(queries, find=videos[-1].key)[0] == videos[-1].key
        assert sum(bar["count"] for bar in finished(queries.bars)["classes"]) >= len(videos)
        for row_id in (card["row_id"] for card in cards(queries)):
            answers = [queries.details(row_id), queries.frames(row_id), queries.thumbnails(row_id)]
            json.dumps(answers, allow_nan=False)


def test_each_bar_counts_the_rows_that_a_click_on_it_gives(tmp_path):
    rng = np.random.default_rng(0)
    columns = {
        "tenths": np.arange(-3, 37) / 10,
        "order": 1.7e9 + np.arange(40) / 7,
        "few_long": rng.choice(rng.random(5), 40),
        "wide": rng.choice([-1, 1], 40) * 10 ** rng.uniform(-30, 300, 40),
        "tiny": rng.random(40) * 1e-25,
        "gaps": [math.inf, -math.inf, math.nan, *rng.random(37)],
        "few_gaps": [math.inf, math.nan, 0.1, 1] * 10,
        "ids": LONG_ID + np.arange(40),
        "flag": rng.random(40) > 0.5,
    }
    path = pack([Item(str(n), image_bytes()) for n in range(40)], tmp_path / "a", workers=1).path
    annotate(path, pa.table({"row_id": range(40), **columns}), update=True)
    queries = queries_of(path)
    charts = {chart["title"]: chart["bars"] for chart in finished(queries.bars)["charts"]}
    assert charts.keys() >= columns.keys()
    for bars in charts.values():
        assert [finished(queries.rows, where=[bar["where"]])["matches"] for bar in bars] == [
            bar["count"] for bar in bars
        ]
        assert (sum(bar["count"] for bar in bars), len(bars) <= 13) == (40, True)
    assert [bar["name"] for bar in charts["tenths"][:2]] == ["below 0", "0 to <0.5"]


def test_all_streams_show_the_same_moment_and_depth_keeps_its_colours(media):
    queries = queries_of(media)
    answer = queries.frames("1", seconds="1.65", count="30")
    video, slow, mask, depth = ([pixels(url) for url in stream["pictures"]] for stream in answer["streams"])
    assert (answer["first"], answer["times"]) == (16, pytest.approx([1.6, 1.7, 1.8, 1.9, 2.0]))
    assert (numbers_in(video), numbers_in(slow)[::2]) == ([16, 17, 18, 19], [8, 9])
    differences = np.abs(mask[0].astype(int) - video[0]).mean(axis=(1, 2))
    assert (differences[:12].max() < 3, differences[20:].min() > 15) == (True, True)  # id 0 is the upper half
    assert np.abs(depth[0].astype(int) - depth[3]).mean() > 10  # it is further away by then
    alone = queries.frames("1", first="19")["streams"][3]
    assert np.array_equal(pixels(alone["pictures"][0]), depth[3])
    assert alone["note"].endswith("uint16, about 0 to 2923")


def test_streams_of_unlike_lengths_are_shown_with_a_note(tmp_path):
    streams = {"a": Stream(numbered_frames(30), fps=10), "b": Stream(numbered_frames(5), fps=10)}
    queries = queries_of(pack([Item("x", streams)], tmp_path / "a", workers=1).path)
    _, short = queries.frames("0", first="3", count="3")["streams"]
    assert numbers_in(map(pixels, short["pictures"])) == [3, 4, 4]
    assert "lasts 0.5 s" in short["note"]


def test_a_mask_lies_over_its_own_camera(tmp_path):
    picture, ids = np.zeros((1, 16, 16, 3), np.uint8), np.ones((1, 16, 16), np.uint8)
    streams = {"top.rgb": Stream(picture), "mask_wrist": Stream(ids, raw=True), "wrist.rgb": Stream(picture)}
    queries = queries_of(pack([Item("x", streams)], tmp_path / "a", workers=1).path)
    assert queries.frames("0")["streams"][1]["note"].endswith("over wrist.rgb")


def test_pictures_are_the_datasets(tmp_path):
    clear = io.BytesIO()
    Image.new("RGBA", (32, 32), (0, 0, 255, 0)).save(clear, "PNG")
    path = pack([Item("clear", clear.getvalue())], tmp_path / "a", workers=1).path
    (picture,) = queries_of(path).thumbnails("0")["thumbnails"]
    assert pixels(picture).min() > 250


def get(url, path, **headers):
    connection = http.client.HTTPConnection(url.split("/")[2])
    connection.request("GET", path, headers=headers)
    response = connection.getresponse()
    return response.status, response.read()


def test_sound_is_served_whole_and_in_ranges(media, media_url):
    _, whole = get(media_url, "/sound?row_id=2")
    with wave.open(io.BytesIO(whole)) as file:
        samples = np.frombuffer(file.readframes(10**9), "<i2").reshape(-1, 2).T
    assert np.allclose(samples / 32767, Store(media)[2].read_audio(rate=48000, channels=2), atol=1e-4)
    for start, stop in [(0, 2), (41, 1003), (700_001, len(whole))]:
        assert get(media_url, "/sound?row_id=2", Range=f"bytes={start}-{stop - 1}") == (
            206,
            whole[start:stop],
        )
    assert get(media_url, "/sound?row_id=2", Range=f"bytes={len(whole)}-")[0] == 416
    assert b"has no sound" in get(media_url, "/sound?row_id=0")[1]


def test_the_server_answers_only_to_its_own_name(url):
    paths = ("/", "/../server.py", "/frames?row_id=999", "/rows?x=1", "/rows?opened=1")
    assert url.startswith("http://127.0.0.1:")
    assert [get(url, path)[0] for path in paths] == [200, 404, 400, 400, 409]
    assert get(url, "/rows", Host="other.example")[0] == 403
    assert [get(url, path, **{"Sec-Fetch-Site": "cross-site"})[0] for path in ("/", "/rows")] == [200, 403]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sort": "nothing"}, "has no column 'nothing'"),
        ({"where": '["nothing > 1"]'}, '"nothing" not found.* The columns are row_id'),
        ({"where": '["score + 1"]'}, "must be true or false"),
        ({"where": '["true) OR (true", "false"]'}, "must be one expression"),
        ({"where": """["(FROM read_text('a') SELECT true)"]"""}, "disabled"),
        ({"start": "-1"}, "start must be a whole number"),
        ({"order": "up"}, "ascending"),
    ],
)
def test_bad_input(arguments, message, varied):
    with pytest.raises(InputError, match=message):
        queries_of(varied).rows(**arguments)


def test_it_needs_no_torch(varied):
    script = """
import sys
sys.modules.update(torch=None)
from lmdbvid.viewer.server import Server
queries = Server(sys.argv[1], 0).pack.split("", "default")
print(queries.rows(find="photos", sort="score")["total"], queries.bars()["total"])
"""
    assert python("-c", script, varied).split() == ["63", "63"]
