"""A list's times become spans, or the list is refused. No row silently gets its whole file."""

import json

import numpy as np
import pytest

from lmdbvid import InputError, Item, Store, Stream, annotate, pack
from lmdbvid.lists.listing import Listing
from lmdbvid.lists.row import ListOptions
from tools.support.lists import read_rows
from tools.support.media import encode, numbered_frames, numbers_in, plain_decode, write

WANTED = [("a", 1, 2.5, "one"), ("a", 3, 4, "it's two"), ("b", 0, 1, "three")]
_A = {"pairs": [[1, 2.5], [3, 4]], "texts": ["one", "it's two"]}
_B = {"pairs": [[0, 1]], "texts": ["three"]}


def for_both(make):
    return {"a": make(**_A), "b": make(**_B)}


def entries(make):
    return for_both(lambda pairs, texts: [make(pair, text) for pair, text in zip(pairs, texts, strict=True)])


def as_csv(make):
    rows = [{"videoID": name, **cells} for name, cells in for_both(make).items()]
    lines = [
        ",".join(rows[0]),
        *(",".join('"' + str(cell).replace('"', '""') + '"' for cell in row.values()) for row in rows),
    ]
    return "\n".join(lines)


LAYOUTS = {
    "ActivityNet Captions": for_both(
        lambda pairs, texts: {"timestamps": pairs, "text": texts, "size": [3, 4]}
    ),
    "YouCook2": {
        "version": "1",
        "database": {
            name: {"annotations": own}
            for name, own in entries(lambda pair, text: {"segment": pair, "text": text}).items()
        },
    },
    "nested starts and ends": [
        {"video": name, "events": own}
        for name, own in entries(
            lambda pair, text: {"startTime": pair[0], "endTime": pair[1], "text": text}
        ).items()
    ],
    "a pair in each record": entries(lambda pair, text: {"timestamp": pair, "text": text}),
    "parallel starts and ends": as_csv(
        lambda pairs, texts: {
            "start": [pair[0] for pair in pairs],
            "end": [pair[1] for pair in pairs],
            "text": texts,
        }
    ),
    "Panda-70M": as_csv(
        lambda pairs, texts: {
            "timestamp": [[f"0:00:0{time:.3f}" for time in pair] for pair in pairs],
            "text": texts,
        }
    ),
}


def listed(tmp_path, content, **options):
    return read_rows(
        write(tmp_path / "list", content if isinstance(content, str) else json.dumps(content)), **options
    )[1]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_span_is_a_row_with_its_own_caption(layout, tmp_path):
    rows = listed(tmp_path, LAYOUTS[layout])
    assert [(row.names[-1], *row.span[:2], row.fields["text"]) for row in rows] == WANTED
    assert all(row.fields.get("size", [3, 4]) == [3, 4] for row in rows)  # as long as a's spans by chance
    assert not any(row.span for row in listed(tmp_path, LAYOUTS[layout], ignore_spans=True))


@pytest.mark.parametrize(
    "cells",
    [
        {"start": 5},
        {"start_time": 5, "duration": 2},
        {"start_ms": 500, "end_ms": 900},
        {"clipBegin": "00:01", "clipFinish": "00:02"},
        {"Start (s)": 1, "End (s)": 2},
        {"offset": 1, "duration": 2},
        {"relevant_windows": [[1, 2]]},
        {"clips": {"first": {"start": 1, "end": 2}}},
        {"events": [{"start": 1, "end": 2}, {"note": "no times"}]},
        {"timestamps": [[1, 2], [3, 4]], "sentences": ["only one"]},
        {"timestamps": [[1, 2]], "words": [{"start": 1, "end": 2}]},
    ],
    ids=str,
)
def test_times_that_cannot_be_used_refuse_the_list(cells, tmp_path):
    with pytest.raises(InputError, match=r"--ignore-spans.*annotations=\["):
        listed(tmp_path, [{"video": "a.mp4", **cells}])
    assert [row.span for row in listed(tmp_path, [{"video": "a.mp4", **cells}], ignore_spans=True)] == [None]


def test_what_only_looks_like_times_stays_a_field(tmp_path):
    records = [
        {"video": "a.mp4", "start_date": "2020-01-02", "timestamp": 1700000000, "talk": [{"from": "human"}]},
        {"video": "b.mp4", "timestamps": [0.0, 0.5]},
        {"video": "c.mp4", "timestamps": [0.0, 0.5, 1.0], "start_year": 2020, "box": [1, 2]},
        {"video": "d.jpg", "segments": [[1, 2], [3, 4]]},
    ]
    assert [row.span for row in listed(tmp_path, records)] == [None] * 4


def test_a_missing_end_beside_others_is_the_end_and_audiocaps_lasts_ten_seconds(tmp_path):
    rows = listed(tmp_path, [{"path": "a.mp4", "start": 1}, {"path": "a.mp4", "start": 1, "end": 2}])
    assert [row.span.end for row in rows] == [None, 2]
    (row,) = listed(tmp_path, "audiocap_id,youtube_id,start_time,caption\n1,abc,5,hum")
    assert row.span == (5, 15, "source")


def test_subsets_become_splits_and_the_report_says_that_rows_are_cut(tmp_path):
    for name in ("v_a", "v_b", "v_c"):
        encode(tmp_path / f"videos/{name}.mp4", frames=30, size=(16, 16))
    spans = [{"segment": [0.2, 0.5], "label": "run"}]
    database = {
        "a": {"subset": "training", "annotations": spans},
        "b": {"subset": "validation", "annotations": spans},
    }
    database["c"] = {"subset": "testing", "annotations": []}
    report = pack(
        tmp_path / "videos",
        tmp_path / "p",
        annotations=write(tmp_path / "l.json", json.dumps({"database": database})),
    )
    store = Store(report.path)
    assert {
        name: [(row.key, row.first_frame, row.num_frames, row.label) for row in store.split(name)]
        for name in store.splits
    } == {"training": [("v_a.mp4", 6, 9, 0)], "validation": [("v_b.mp4", 6, 9, 0)]}
    assert "2 rows are cut to their spans" in str(report) and "1 rows have an empty list of spans" in str(
        report
    )


def test_a_span_begins_with_a_still_screen_and_has_its_own_rate(tmp_path):
    times = [*range(10), 90, *range(91, 150, 6)]
    source = encode(tmp_path / "a.mp4", size=(16, 16), times=times, options={"bf": "0"})
    spans = [(1, 2), (2, 3.1), (0.11, 0.2), (3.4, 4.9)]
    path = pack(
        [
            Item("a.mp4", source),
            *(Item(str(n), Stream(source, start=start, end=end)) for n, (start, end) in enumerate(spans)),
        ],
        tmp_path / "p",
    ).path
    annotate(path, [{"path": "a.mp4", "start": start, "end": end} for start, end in spans], split="s")
    store, frames = Store(path), plain_decode(source)
    assert [(row.first_frame, row.num_frames) for row in store.split("s")] == [
        (9, 1),
        (9, 3),
        (4, 2),
        (13, 8),
    ]
    for number, row in enumerate(store.split("s")):
        assert np.array_equal(store[str(number)].read(), frames[row.first_frame :][: row.num_frames])
    assert store.split("s")[2].fps == store.split("s").columns("fps")["fps"][2] == pytest.approx(30)
    assert store[0].cut(0, 9).fps == pytest.approx(30)


@pytest.mark.parametrize("options", [{}, {"transcode": True, "crf": 0}])
def test_frame_files_go_by_their_numbers_even_past_a_missing_one(options, tmp_path):
    for number, file in enumerate(numbered_frames(20, size=(16, 16))):
        if number != 3:
            write(tmp_path / f"frames/a/{number:03d}.png", file)
    rows = [{"path": "a", "start_timestamp": 0.1, "stop_timestamp": 0.2, "start_frame": 6, "stop_frame": 12}]
    report = pack(tmp_path / "frames", tmp_path / "p", frame_folders=True, annotations=rows, **options)
    assert numbers_in(Store(report.path).split("default")[0].read()) == list(range(6, 12))
    assert Store(report.path)[0].timestamps[3] == pytest.approx(4 / 30) and "skip some numbers" in str(report)


@pytest.mark.parametrize(
    "spans",
    [["[[null, 1], [2, 3]]"], ["[[0, 1], [2, NaN]]"], ["[0, 1]", '["n/a", 3]'], ["[[0, 1]]", "[[2]]"]],
)
def test_a_broken_span_is_never_the_whole_file(spans, tmp_path):
    (path := tmp_path / "a.jsonl").write_text(
        "".join(f'{{"path": "a.mp4", "timestamps": {one}}}\n' for one in spans)
    )
    with pytest.raises(InputError, match=f" {len(spans)} has times in 'timestamps'"):
        Listing(str(path), ListOptions(), None)
