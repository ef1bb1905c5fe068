"""Streams of different rates, stills, and streams that do not fit together."""

import pickle

import numpy as np
import pytest

from lmdbvid import Clip, Item, LMDBVideoDataset, MediaError, Store, Stream, Windows, annotate, pack
from tools.support.media import numbered_frames, numbers_in, write


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    arrays = {"state": np.arange(30)}
    rates = {
        "video": numbered_frames(30),
        "slow": Stream(numbered_frames(6), fps=6),
        "fast": Stream(numbered_frames(60), fps=60),
        "alike": Stream(numbered_frames(30), fps=7),
        "still": numbered_frames(1)[0],
    }
    uneven = {
        "video": numbered_frames(30),
        "short": numbered_frames(29),
        "slow": Stream(numbered_frames(3), fps=6),
    }
    items = [
        Item("rates", rates, arrays=arrays),
        Item("uneven", uneven, arrays=arrays),
        Item("sizes", {"video": numbered_frames(2), "other": numbered_frames(2, size=(9, 8))}),
        Item("backwards", {"still": numbered_frames(1)[0], "video": numbered_frames(30)}),
    ]
    folder = tmp_path_factory.mktemp("matching")
    report = pack(items, folder / "a.lmdb", workers=1)
    annotate(report.path, write(folder / "a.csv", "path,start_frame,end_frame\nrates,7,15\n"), split="span")
    return report


def test_a_span_of_another_stream_covers_the_same_time(report):
    cut = Store(report.path)["rates"].cut(4, 11)
    expected = {"slow": range(3), "fast": range(8, 22), "alike": range(4, 11), "still": [0]}
    for name, frames in expected.items():
        stream = pickle.loads(pickle.dumps(cut.stream(name)))
        assert numbers_in(stream.read()) == list(frames)
        assert numbers_in(stream.stream("video").read()) == list(range(4, 11))
    assert numbers_in(cut.stream("slow").cut(1, 2).stream("video").read()) == [5, 6, 7, 8, 9]
    assert Store(report.path)["rates"].cut(5, 10).stream("slow").num_frames == 1


def test_an_array_has_a_row_for_each_frame_of_any_stream(report):
    video = Store(report.path)["rates"]
    assert video.stream("slow").read_array("state").tolist() == [0, 5, 10, 15, 20, 25]
    assert video.stream("fast").read_array("state", [0, 1, 2, -1]).tolist() == [0, 0, 1, 29]
    assert video.cut(4, 11).stream("slow").read_array("state").tolist() == [4, 5, 10]


def test_a_sample_matches_its_streams_by_time(report):
    names = ["video", "slow", "fast", "alike", "still"]
    for split, first in ((None, 0), ("span", 7)):
        options = {"streams": names, "fields": ["state"], "layout": "THWC", "split": split}
        sample = LMDBVideoDataset(report.path, frames=lambda *_: [7, 0, 3], **options)[0]
        frames = [first + 7, first, first + 3]
        assert (
            numbers_in(sample["video"]) == numbers_in(sample["alike"]) == sample["state"].tolist() == frames
        )
        assert numbers_in(sample["slow"]) == [frame // 5 for frame in frames]
        assert numbers_in(sample["fast"]) == [frame * 2 for frame in frames]
        assert numbers_in(sample["still"]) == [0, 0, 0]


def test_frames_are_chosen_on_the_first_named_stream_that_moves(report):
    options = {"streams": ["still", "slow", "video"], "fields": ["state"], "layout": "THWC"}
    sample = LMDBVideoDataset(report.path, frames=Clip(2, views=1), **options)[0]
    assert numbers_in(sample["slow"]) == sample["frame_indices"].tolist() == [2, 3]
    assert numbers_in(sample["video"]) == sample["state"].tolist() == [10, 15]

    # Windows cover the row whichever stream is named first.
    with pytest.warns(UserWarning, match="2 of 4 rows have too few frames"):
        sample = LMDBVideoDataset(report.path, frames=Windows(3), **options)[8]
    assert numbers_in(sample["video"]) == sample["state"].tolist() == [24, 25, 26]
    assert numbers_in(sample["slow"]) == sample["frame_indices"].tolist() == [4, 5, 5]
    assert not sample["is_pad"].any()


def test_streams_that_do_not_fit_are_packed_with_a_note(report):
    assert report.num_skipped == 0
    for words in ("different times", "no whole multiples", "a still comes before"):
        assert sum(words in note for note in report.notes) == 1
    video = Store(report.path)["uneven"]
    assert numbers_in(video.stream("short").read()) == list(range(29))
    assert numbers_in(video.cut(3, 5).stream("short").read()) == [3, 4]
    with pytest.raises(MediaError, match=r"'uneven'.*'video' has 30 frames in 1 s and 'short' has 29"):
        LMDBVideoDataset(report.path, frames=2, streams=["video", "short"])[1]
    for attempt in (
        lambda: video.cut(3, 30).stream("short"),
        lambda: video.cut(3, 5).stream("slow"),
        lambda: video.stream("slow").read_array("state"),
    ):
        with pytest.raises(MediaError, match="cannot be read together"):
            attempt()


def test_thinning_keeps_streams_matched(tmp_path):
    media = {
        "video": Stream(numbered_frames(50, size=(16, 16)), fps=25),
        "alike": numbered_frames(50, size=(16, 16)),  # at 30 fps
        "slow": Stream(numbered_frames(10, size=(16, 16)), fps=5),
    }
    path = pack([Item("a", media)], tmp_path / "a.lmdb", transcode=True, fps=10, crf=1, workers=1).path
    sample = LMDBVideoDataset(path, frames=20, streams=list(media))[0]
    kept = [int(2.5 * number) for number in range(20)]
    assert numbers_in(sample["video"]) == numbers_in(sample["alike"]) == kept
    assert numbers_in(sample["slow"]) == [frame // 5 for frame in kept]
