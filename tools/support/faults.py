"""A packing process whose decoder crashes, hangs or dawdles on certain keys."""

import ctypes
import faulthandler

from lmdbvid.edit.workers import job, process


def pack_item(item, *arguments):
    if "crash" in item.key:
        faulthandler.disable()
        ctypes.string_at(1)
    if "hang" in item.key:
        ctypes.PyDLL(None).sleep(1000)  # in C, and holding the GIL
    if "slow" in item.key:
        ctypes.CDLL(None).usleep(100_000)
    return job.pack_item(item, *arguments)


def main():
    process.main(pack_item)
