"""Stopping a packer at a random moment."""

from __future__ import annotations

import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

from lmdbvid import PackError, annotate, pack
from tools.support.packs import content, listing, sources

from .common import Outcomes

# The command line, checkpointing so often that a short run meets every state of a long one.
_PACKER = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
from lmdbvid.cli import main
from lmdbvid.edit import draft
draft.CHECKPOINT_SECONDS = 0.01
print(flush=True)
main(sys.argv[1:])
"""


def _run(arguments: list[Any], stop: tuple[float, int] | None = None) -> tuple[int, float]:
    """The exit status and the seconds of a command. `stop` is when to send it which signal."""
    command = [sys.executable, "-c", _PACKER, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        process.stdout.readline()
        start = time.monotonic()
        if stop:
            time.sleep(stop[0])
            process.send_signal(stop[1])
        process.communicate(timeout=120)
    return process.returncode, time.monotonic() - start


def _state(path: Path) -> Any:
    try:
        return content(path)
    except PackError as error:
        return None if "unfinished" in str(error) or not (path / "data.mdb").exists() else str(error)


def kills(work: Path, count: int, rng: random.Random) -> Outcomes:
    """After a kill, the path holds the old pack or the new one. The same command then gives the new one."""
    folder, old, output = sources(work / "in", 60), work / "old.lmdb", work / "out.lmdb"
    pack(sources(work / "few", 5), old, progress=False)
    annotate(old, listing(work / "few.csv", work / "few"), split="extra")
    packing = ["pack", folder, output, "--workers", 2]
    cases = {
        "a new pack": [packing],
        "--overwrite": [[*packing, "--overwrite"]],
        "--append": [[*packing, "--append"]],
        "--annotations": [[*packing, "--annotations", listing(work / "list.csv", folder)]],
        "--part and finish": [[*packing, "--part", "0/2"], [*packing, "--part", "1/2"], ["finish", output]],
    }
    outcomes: Outcomes = {}
    for number, (name, commands) in enumerate(cases.items()):

        def reset(from_old: bool = name in ("--overwrite", "--append")) -> Any:
            shutil.rmtree(output, ignore_errors=True)
            return content(shutil.copytree(old, output)) if from_old else None

        reset()
        seconds = [_run(command)[1] for command in commands]
        wanted, outcomes[name] = content(output), Counter()
        for _ in range(number, count, len(cases)):
            before, victim = reset(), rng.randrange(len(commands))
            for command in commands[:victim]:
                _run(command)
            while True:  # until the signal meets a process that is still running
                how = rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT])
                kept = work / "kept.lmdb"
                shutil.rmtree(kept, ignore_errors=True)
                if output.exists():
                    shutil.copytree(output, kept)
                if _run(commands[victim], (rng.uniform(0, seconds[victim]), how))[0]:
                    break
                shutil.rmtree(output)
                if kept.exists():
                    shutil.copytree(kept, output)
            between = _state(output)
            statuses = [_run(command)[0] for command in commands[victim:]]
            # A pack that was published just before the kill is "in the way" of its own command.
            resumed = between in (before, wanted) and (between == wanted or not any(statuses))
            outcomes[name]["equal" if resumed and _state(output) == wanted else "different"] += 1
    return outcomes
