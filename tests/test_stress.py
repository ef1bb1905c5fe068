"""A quick, seeded part of tools/stress.py."""

import random

import pytest

from tools import stress


@pytest.mark.parametrize(
    ("name", "count", "expected"),
    [("kills", 5, "equal"), ("damage", 40, "clean error"), ("mutations", 120, "refused")],
)
def test_nothing_happens_that_must_not(name, count, expected, tmp_path):
    outcomes = stress.TRIALS[name][0](tmp_path, count, random.Random(0))
    assert not stress.failures(outcomes)
    assert sum(counts.total() for counts in outcomes.values()) == count
    assert all(counts[expected] for counts in outcomes.values())
