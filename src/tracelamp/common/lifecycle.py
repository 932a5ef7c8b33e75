"""The states of a recording, and why windows open and close. The values are stored in run folders."""

from enum import Enum


class State(str, Enum):
    IDLE = "idle"  # Not started.
    WARM_UP = "warm-up"  # The window that is open is the fallback for a job with no steps.
    WAITING = "waiting"  # For a step that the job's own request asked for.
    RECORDING = "recording"
    STANDBY = "standby"
    STOPPED = "stopped"


class Trigger(str, Enum):
    """What asked for a window. One that is listed later displaces one that is listed earlier."""

    START = "start"  # The request that the job started with.
    EVERY = "every"
    GROWTH = "growth"  # Of memory.
    SLOW = "slow"
    CAPTURE = "capture"


class Reason(str, Enum):
    """Why a window closed, or a request ended."""

    STEPS = "steps"  # It has its steps, or the next step is not one of them.
    SECONDS = "seconds"  # The time that was asked for is up.
    BUDGET = "budget"
    OVERFLOW = "overflow"  # The device's collector is full.
    PAUSE = "pause"  # Nothing has been recorded for a long time.
    THREAD = "thread"  # The work has moved to another thread, or a worker thread has finished its step.
    RENEW = "renew"  # A framework or a device has come into use, which only a new window can see.
    SWAP = "swap"  # The job swaps tensors, which fails while a profiler refers to them.
    OTHER_PROFILER = "other profiler"
    HELPER = "helper"  # The process only serves the job, as a data loader's worker does.
    STOP = "stop"  # A client ended it.
    CANCEL = "cancel"  # A client ended it, and does not want the open window.
    NO_STEPS = "no steps"  # Its first step did not come in time.
    QUIET = "quiet"  # Its further steps did not come in time.
    REPLACED = "replaced"  # By a later trigger or a capture.
    STANDBY = "standby"  # The job started with nothing to record.
    END = "end"  # Of the job, the `profile()` block or the window's thread.
    EXCEPTION = "exception"
    SIGTERM = "SIGTERM"
