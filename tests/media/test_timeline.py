"""Repairing timestamps, and thinning frames."""

from fractions import Fraction

import numpy as np
import pytest

from lmdbvid.media.ingest.timeline import NO_TIME, repaired_timeline, steady_timeline, thin

MILLISECOND = Fraction(1, 1000)


@pytest.mark.parametrize(
    ("stamps", "repaired"),
    [
        pytest.param([NO_TIME, 50, NO_TIME, NO_TIME, 95], [40, 50, 60, 70, 95], id="missing"),
        pytest.param([900, 910, 0, 10], [900, 910, 920, 930], id="restarted"),
        pytest.param([0, 30, 10, 20], [0, 10, 20, 30], id="reordered"),
        pytest.param([0, 5, 5, 5, 9], [0, 5, 6, 7, 9], id="repeated"),
    ],
)
def test_timestamps_are_repaired(stamps, repaired):
    timeline = repaired_timeline(np.array(stamps), MILLISECOND, Fraction(100), last_frame_ticks=7)
    assert timeline.origin_ticks == repaired[0]
    assert (timeline.frame_ticks + timeline.origin_ticks).tolist() == repaired
    assert timeline.duration_ticks == repaired[-1] - repaired[0] + 7


@pytest.mark.parametrize(("stamps", "fps"), [([0, 33, 67], 30), ([0, 50, 100], 20)])
def test_the_declared_rate_stands_only_if_it_is_true(stamps, fps):
    assert repaired_timeline(np.array(stamps), MILLISECOND, Fraction(30), 0).fps == fps


def test_thinning_keeps_the_frames_on_screen():
    kept, thinned = thin(steady_timeline(12, Fraction(30)), 12)
    assert kept.tolist() == thinned.frame_ticks.tolist() == [0, 2, 5, 7, 10]


def test_thinning_allows_for_times_that_were_rounded_up():
    stamps = np.array([0, 33, 67, 100, 133, 167])
    kept, _ = thin(repaired_timeline(stamps, MILLISECOND, Fraction(30), 33), 15)
    assert kept.tolist() == [0, 2, 4]
