"""A real Dask cluster on 127.0.0.1."""

import contextlib
import os
import subprocess

import pytest

from tools.support.commands import ROOT, free_port, running


@contextlib.contextmanager
def running_cluster(folder):
    """Its address, and two workers. Each has its own TMPDIR, uses faults.py, and checkpoints every file."""
    distributed = pytest.importorskip("distributed")
    port, quiet = free_port(), {"stderr": subprocess.DEVNULL, "env": {**os.environ, "PYTHONPATH": str(ROOT)}}
    address, local = (
        f"tcp://127.0.0.1:{port}",
        ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    faults = "from lmdbvid.edit import draft\nfrom lmdbvid.edit.workers import pool\n"
    faults += "draft.CHECKPOINT_SECONDS = 0\n"
    faults += "pool.WORKER_PROGRAM = 'from tools.support.faults import main; main()'"
    options = ["--nthreads", 1, "--no-nanny", "--local-directory", folder, "--preload", faults]
    with contextlib.ExitStack() as stack:
        stack.enter_context(running("-m", "dask", "scheduler", "--port", port, *local, **quiet))
        workers = []
        for scratch in (folder / "scratch-0", folder / "scratch-1"):
            scratch.mkdir()
            quiet["env"]["TMPDIR"] = str(scratch)
            workers.append(
                stack.enter_context(running("-m", "dask", "worker", address, *local, *options, **quiet))
            )
        with distributed.Client(address, timeout=90, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=90)
        yield address, workers
