"""The control socket, which only the job's owner can use, and the thread that serves it."""

import _thread
import faulthandler
import json
import os
import signal
import socket
import struct
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from tracelamp.capture.control import inbox
from tracelamp.capture.runtime.store import Store
from tracelamp.common import sockets
from tracelamp.common.sockets import Message

_TICK_SECONDS = 0.25
_CLIENT_SECONDS = 5.0


class ControlServer:
    """Its thread also calls `tick`, which goes on where no socket can be made."""

    def __init__(self, store: Store, answer: Callable[[Message], Message], tick: Callable[[], None]) -> None:
        self._store, self._answer, self._tick = store, answer, tick
        self._pid, self._is_running = os.getpid(), True
        self._listener: socket.socket | None = None
        self._notes: BinaryIO | None = None
        self._files: list[Path] = []
        self._dumps = False
        try:
            self._listen(store)
        except (OSError, AttributeError) as error:
            store.note_fault("control-unavailable", "", error)
        # Not a threading.Thread, which the job would see and perhaps try to join.
        _thread.start_new_thread(self._serve, ())

    def remove(self) -> None:
        """In a forked child, this leaves the parent's socket alone."""
        self._is_running = False
        if self._dumps:
            faulthandler.unregister(sockets.DUMP_SIGNAL)
        if os.getpid() == self._pid:
            for path in self._files:
                with suppress(OSError):
                    path.unlink()
        with suppress(OSError):
            if self._notes is not None:
                self._notes.close()
        if self._listener is not None:
            with suppress(OSError), self._listener:
                if os.getpid() == self._pid:
                    # Wakes the thread before its descriptor is reused.
                    self._listener.shutdown(socket.SHUT_RDWR)

    def _listen(self, store: Store) -> None:
        path = sockets.socket_path(store.manifest.pid, store.manifest.started_ns)
        self._files = [path, path.with_suffix(sockets.NOTES_SUFFIX)]
        self._notes = self._files[1].open("ab", buffering=0)
        self._notes.write(json.dumps(str(store.run_folder)).encode() + b"\n")
        self._listener = listener = socket.socket(socket.AF_UNIX)
        listener.settimeout(_TICK_SECONDS)
        listener.bind(str(path))
        path.chmod(0o600)
        listener.listen(64)
        if sys.platform == "linux" and signal.getsignal(sockets.DUMP_SIGNAL) is signal.SIG_DFL:
            faulthandler.register(sockets.DUMP_SIGNAL, self._notes, all_threads=True)
            self._dumps = True

    def _serve(self) -> None:
        next_tick = time.monotonic() + _TICK_SECONDS
        while self._is_running:
            if (connection := self._accept()) is not None:
                # A thread each, so that a client that says nothing holds up no other.
                with suppress(RuntimeError):
                    _thread.start_new_thread(self._converse, (connection,))
            if self._is_running and time.monotonic() >= next_tick:
                next_tick = time.monotonic() + _TICK_SECONDS * 0.9
                self._tick()
                if self._store.folder is not None:
                    inbox.check(self._store.folder, self._answer)

    def _accept(self) -> socket.socket | None:
        try:
            if self._listener is not None:
                return self._listener.accept()[0]
        except TimeoutError:
            return None
        except OSError:
            pass  # A job may close every descriptor, or run out of them.
        time.sleep(_TICK_SECONDS if self._is_running else 0)
        return None

    def _converse(self, connection: socket.socket) -> None:
        with connection, suppress(OSError, ValueError, RecursionError):
            connection.settimeout(_CLIENT_SECONDS)
            if _is_owner(connection):
                sockets.send(connection, self._answer(sockets.receive(connection)))


def _is_owner(connection: socket.socket) -> bool:
    """The folder's permissions keep others out. Where the system says who is calling, that is checked too."""
    if not hasattr(socket, "SO_PEERCRED"):
        return True
    _, user, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user == os.geteuid())
