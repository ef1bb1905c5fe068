"""A packing process whose decoder crashes, hangs or dawdles on certain keys."""

import ctypes
import faulthandler

from lmdbvid.packing import job, worker


def run(task, settings, spool):
    if "crash" in task.key:
        faulthandler.disable()
        ctypes.string_at(1)
    if "hang" in task.key:
        ctypes.PyDLL(None).sleep(1000)  # in C, and holding the GIL
    if "slow" in task.key:
        ctypes.CDLL(None).usleep(100_000)
    return job.run(task, settings, spool)


def main():
    worker.run = run
    worker.main()
