"""Marks the moments at which one thread wakes another, which are also our chance to reach a running thread."""

import sys
import threading
from collections.abc import Callable
from time import perf_counter_ns
from typing import Any

from tracelamp.capture.lines.log import LineLog
from tracelamp.capture.runtime.patches import Patches
from tracelamp.common.runfolder import WAKES


def watch_handoffs(log: LineLog, join: Callable[[], None]) -> Patches:
    """Queues, events, semaphores and futures all wait on a Condition."""

    def wakes(*args: Any, **kwargs: Any) -> None:
        if thread := log.threads.get(threading.get_native_id()):
            thread.fresh.extend((perf_counter_ns(), WAKES))

    def notifies(condition: Any, *args: Any, **kwargs: Any) -> None:
        join()
        if getattr(condition, "_waiters", None):
            wakes()

    patches = Patches()
    patches.before(threading.Condition, "notify", notifies)
    patches.before(threading.Thread, "start", wakes)
    if task := getattr(sys.modules.get("concurrent.futures.thread"), "_WorkItem", None):
        patches.before(task, "__init__", wakes)
        patches.before(task, "run", lambda *args: join())
    return patches
