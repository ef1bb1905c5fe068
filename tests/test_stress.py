"""A quick, seeded part of tools/stress/."""

import random

import pytest

from tools.stress.trials import TRIALS, failures


@pytest.mark.parametrize(
    ("name", "count", "expected"),
    [
        ("kills", 5, "equal"),
        ("damage", 40, "clean error"),
        ("mutations", 120, "refused"),
        ("curation-kills", 15, "as before"),
        ("column-damage", 20, "clean error"),
    ],
)
def test_nothing_happens_that_must_not(name, count, expected, tmp_path):
    outcomes = TRIALS[name][0](tmp_path, count, random.Random(0))
    assert not failures(outcomes)
    assert sum(counts.total() for counts in outcomes.values()) == count
    assert all(counts[expected] for counts in outcomes.values())
