"""Requests left in this process's folder, for clients on other hosts that share it."""

import _thread
import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tracelamp.common import runfolder, sockets
from tracelamp.common.sockets import Message


def check(folder: Path, answer: Callable[[Message], Message]) -> None:
    """Only a file of the job's own user is obeyed."""
    with suppress(OSError, ValueError, RuntimeError, AttributeError):
        for path in sorted((folder / sockets.INBOX).glob(f"[!.]*{sockets.ASKED}")):
            status = path.lstat()
            if status.st_uid == os.geteuid() and path.is_file():
                data = path.read_bytes()
                path.unlink()
                _thread.start_new_thread(_reply, (path.with_suffix(sockets.ANSWERED), data, answer))


def _reply(path: Path, data: bytes, answer: Callable[[Message], Message]) -> None:
    with suppress(OSError, ValueError, RecursionError), runfolder.appearing_whole(path) as partial:
        partial.write_text(json.dumps(answer(json.loads(data))))
