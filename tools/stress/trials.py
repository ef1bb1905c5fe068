"""Each trial with its default count and its outcomes, and which of those must not happen."""

from __future__ import annotations

from .common import Outcomes
from .copies import copy_kills
from .curation import column_damage, curation_kills
from .damage import damage
from .kills import kills
from .mutations import mutations

FAILURES = ("different", "wrong", "signal", "hang", "crash", "unnoticed")

TRIALS = {
    "kills": (kills, 200, ["equal", "different"]),
    "damage": (damage, 1000, ["right", "clean error", "signal", "hang", "crash", "wrong", "unnoticed"]),
    "curation-kills": (curation_kills, 150, ["as before", "as after", "different"]),
    "copy-kills": (copy_kills, 75, ["started again", "carried on", "different"]),
    "column-damage": (
        column_damage,
        200,
        ["right", "clean error", "signal", "hang", "crash", "wrong", "unnoticed"],
    ),
    "mutations": (mutations, 2000, ["taken", "refused", "hang", "crash"]),
}


def failures(outcomes: Outcomes) -> dict[tuple[str, str], int]:
    """LMDB trusts its own pages, so a signal from those is counted, but is no failure."""
    return {
        (case, what): counts[what]
        for case, counts in outcomes.items()
        for what in FAILURES
        if counts[what] and not (what == "signal" and "LMDB" in case)
    }
