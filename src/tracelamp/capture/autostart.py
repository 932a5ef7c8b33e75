"""Starts recording in each Python process under `tracelamp run`."""

import functools
import json
import os
import sys
from pathlib import Path
from typing import NoReturn

from tracelamp.capture.frameworks.registry import FRAMEWORKS
from tracelamp.capture.policy.request import Request
from tracelamp.capture.runtime.patches import Patches
from tracelamp.capture.runtime.watchdog import on_main_thread
from tracelamp.capture.session import Session
from tracelamp.common.runfolder import REQUEST_VARIABLE

# Python processes that libraries start for their own ends.
_SERVICES = (
    "multiprocessing.resource_tracker",
    *(name for framework in FRAMEWORKS for name in framework.services),
)


def start() -> None:
    asked = json.loads(os.environ[REQUEST_VARIABLE])
    if any(service in argument for argument in sys.orig_argv[:6] for service in _SERVICES):
        return
    # The program itself is recorded even if it uses no framework. Its children are only if they do.
    is_program = not asked.get("is_child")
    os.environ[REQUEST_VARIABLE] = json.dumps({**asked, "is_child": True})
    Session(Path(asked["folder"]), Request(**asked["request"]), automatic=True).start(record_now=is_program)
    _save_before_hard_exit()
    _notice_reported_failures()


def _notice_reported_failures() -> None:
    """Hydra and torch's spawn catch the job's exception, print it and exit, so Python never sees it uncaught."""

    def exiting(status: object = None, *others: object, **named: object) -> None:
        if (
            status is not None
            and (type(status) is not int or status)
            and Session.current is not None
            and on_main_thread()
        ):
            Session.current.failed(sys.exc_info()[1])

    Patches().before(sys, "exit", exiting)


def _save_before_hard_exit() -> None:
    """os._exit, which is how every forked multiprocessing child ends, skips atexit."""
    hard_exit = os._exit

    @functools.wraps(hard_exit)
    def _exit(status: int) -> NoReturn:
        try:
            if Session.current is not None:
                Session.current.stop()
        finally:
            hard_exit(status)

    os._exit = _exit
