"""Which of several namesakes a row finds."""

import pytest

from lmdbvid.lists.match import Matcher


@pytest.mark.parametrize(
    ("name", "keys", "found"),
    [
        ("a.mp4", ["A.mp4", "a.MP4", "a.mp4"], "a.mp4"),
        ("a.mp4", ["A.mp4", "a.MP4"], "a.MP4"),
        ("a.mp4", ["A.mp4", "a.avi"], "A.mp4"),
        ("a.txt", ["a.txt"], None),
    ],
)
def test_the_closest_spelling_wins_and_a_sidecar_never(name, keys, found):
    assert Matcher(keys).find([name], "line 1") == found
