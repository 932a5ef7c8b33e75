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

    def joining(function: Callable[..., Any]) -> Callable[..., Any]:
        def task(*args: Any, **kwargs: Any) -> Any:
            join()
            return function(*args, **kwargs)

        wakes()
        return task

    patches = Patches()
    patches.before(threading.Condition, "notify", notifies)
    patches.before(threading.Thread, "start", wakes)
    if task := getattr(sys.modules.get("concurrent.futures.thread"), "_WorkItem", None):
        patches.before(task, "__init__", wakes)
        patches.before(task, "run", lambda *args: join())
    # Its threads wait on queues written in C, so only a task can reach them.
    if pool := getattr(sys.modules.get("multiprocessing.pool"), "ThreadPool", None):
        patches.changing(pool, "apply_async", 1, joining)
        if hasattr(pool, "_guarded_task_generation"):
            patches.changing(pool, "_guarded_task_generation", 2, joining)
    return patches
