"""Tracebacks for faults that tracelamp survives, which otherwise leave only a one-line finding."""

import os
import sys
from contextlib import suppress

# In the environment, so that it reaches the job and every worker process.
_VARIABLE = "TRACELAMP_DEBUG"


def is_debugging() -> bool:
    return os.environ.get(_VARIABLE, "") not in ("", "0")


def start_debugging() -> None:
    """For this process, and those that it starts from now on."""
    os.environ[_VARIABLE] = "1"


def say_in_job(message: str) -> None:
    """The job's stderr may be closed, and its stdout is never ours."""
    with suppress(Exception):
        sys.stderr.write(f"tracelamp: {message}\n")
        sys.stderr.flush()


def log_fault(what: str) -> None:
    """Writes the exception that is being handled to stderr, if debugging is on.

    Not through `logging`: inside a job, its configuration and its handlers are the job's.
    """
    if is_debugging() and sys.stderr is not None:
        import traceback

        with suppress(OSError, ValueError):  # A job may close its stderr.
            sys.stderr.write(f"tracelamp: process {os.getpid()}: {what}\n{traceback.format_exc()}")
            sys.stderr.flush()
