"""A job's own account of its time, which it leaves in timers.json."""

import atexit
import json
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

BEGAN = time.perf_counter()
seconds = Counter()


@contextmanager
def timed(phase):
    began = time.perf_counter()
    yield
    seconds[phase] += time.perf_counter() - began


def timing(phase, function):
    def wrapper(*args, **kwargs):
        with timed(phase):
            return function(*args, **kwargs)

    return wrapper


def first_step_begins():
    seconds.setdefault("startup", time.perf_counter() - BEGAN)


def lasting(duration):
    """A loop that takes as long on any machine."""
    until = time.perf_counter() + duration
    while time.perf_counter() < until:
        yield


@atexit.register
def _write():
    Path("timers.json").write_text(json.dumps({**seconds, "all": time.perf_counter() - BEGAN}))
