"""What the trials share: a process to risk, and a count of outcomes."""

from __future__ import annotations

import os
import signal
import traceback
from collections import Counter
from collections.abc import Callable

Outcomes = dict[str, Counter[str]]  # by case


def in_a_child(work: Callable[[], int]) -> int:
    if not (child := os.fork()):
        status = 99
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)
            status = work()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
