"""Where a job's control sockets are, and how messages travel on them: a line of JSON each way."""

import json
import os
import socket
import stat
from pathlib import Path
from typing import Any

Message = dict[str, Any]

SUFFIX = ".sock"
# Beside each socket: the run folder's path on the first line, and then any dumps of stacks.
NOTES_SUFFIX = ".txt"
# Makes a process dump its stacks even while it hangs holding the GIL. Linux's real-time signals end at 64.
DUMP_SIGNAL = 61
# A client that cannot reach the socket leaves its message in the process's folder instead.
INBOX, ASKED, ANSWERED = ".inbox", ".asked", ".answered"
_LONGEST_MESSAGE = 16 << 20


def private_folder() -> Path:
    """The same for a job and a client whatever their environments, and short enough for a socket's path."""
    folder = Path(f"/tmp/tracelamp-{os.geteuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise PermissionError(0, f"{folder} must be a folder that only its owner can use. Remove it")
    return folder


def socket_path(pid: int, started_ns: int) -> Path:
    return private_folder() / f"{pid}-{started_ns}{SUFFIX}"


def send(connection: socket.socket, message: Message) -> None:
    # A job may have restored SIGPIPE's default, and a client that has gone must not kill it.
    connection.sendall(json.dumps(message).encode() + b"\n", getattr(socket, "MSG_NOSIGNAL", 0))


def receive(connection: socket.socket) -> Message:
    """Raises ValueError for anything but a whole message."""
    with connection.makefile("rb") as lines:
        message = json.loads(lines.readline(_LONGEST_MESSAGE))
    if not isinstance(message, dict):
        raise ValueError("a message must be an object")
    return message
