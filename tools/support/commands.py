"""Running the command line and other processes."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
from click.testing import CliRunner

from lmdbvid.cli import main

ROOT = Path(__file__).parents[2]
LOOPBACK = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


def cli(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def python(*arguments, **options):
    """The output of a Python that has to succeed."""
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=280, **{"cwd": ROOT, **options})
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@contextlib.contextmanager
def running(*arguments, **options):
    """A Python in the background, which ends with the block."""
    with subprocess.Popen([sys.executable, *map(str, arguments)], cwd=ROOT, **options) as process:
        try:
            yield process
        finally:
            kill_tree(process)


def kill_tree(process):
    if process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            for member in [
                psutil.Process(process.pid),
                *psutil.Process(process.pid).children(recursive=True),
            ]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()


def until(condition):
    deadline = time.monotonic() + 90
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
