"""Kill commands, damage packs and mutate inputs, and count what happens: python -m tools.stress [--docs]

The exit status is 1 if anything happened that must not.
"""

from __future__ import annotations

import argparse
import random
import sys
import tempfile
from pathlib import Path

from tools.support.report import publish, table

from .trials import TRIALS, failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="*", help=f"some of {', '.join(TRIALS)}")
    parser.add_argument("--count", type=int, help="of each trial; by default, as in docs/reliability.md")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--docs", action="store_true", help="write the results into docs/")
    options, failed = parser.parse_args(), False
    for name in options.trials or TRIALS:
        trial, count, columns = TRIALS[name]
        with tempfile.TemporaryDirectory() as work:
            outcomes = trial(Path(work), options.count or count, random.Random(options.seed))
        rows = [[case, *(counts[column] for column in columns)] for case, counts in outcomes.items()]
        publish("reliability.md", name, table(["", *columns], rows), options.docs)
        failed |= bool(failures(outcomes))
    sys.exit(failed)


if __name__ == "__main__":
    main()
