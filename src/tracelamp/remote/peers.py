"""The two ways to reach one process of a job: its socket, or its folder."""

import json
import os
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tracelamp.common import runfolder, sockets
from tracelamp.common.errors import TracelampError
from tracelamp.common.lifecycle import State
from tracelamp.common.sockets import Message
from tracelamp.liveness import is_alive
from tracelamp.remote.processes import has_handler

ANSWER_SECONDS = 3.0
_DUMP_SECONDS = 2.0
# A network file system may take this much longer to show a new file.
_FOLDER_SECONDS = 7.0
_POLL_SECONDS = 0.03


class GoneError(TracelampError):
    """The process has ended."""


class SilentError(TracelampError):
    """The process lives, and has not answered: it is stopped, or holds the GIL."""


@dataclass(frozen=True)
class SocketPeer:
    """One process on this machine."""

    path: Path
    run_folder: Path

    @property
    def pid(self) -> int:
        return int(self.path.name.partition("-")[0])

    def is_described_by(self, manifest: Message) -> bool:
        return self.path.stem == f"{manifest.get('pid')}-{manifest.get('started_ns')}"

    def ask(self, message: Message, timeout: float = ANSWER_SECONDS) -> Message:
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(timeout)
                connection.connect(str(self.path))
                sockets.send(connection, message)
                return sockets.receive(connection)
        except (TimeoutError, BlockingIOError) as error:
            raise SilentError(f"process {self.pid} does not answer") from error
        except (OSError, ValueError) as error:
            if isinstance(error, ConnectionRefusedError) and not is_alive(self.pid):
                self._remove_stale_files()
            raise GoneError(f"process {self.pid} has ended") from error

    def dump_stacks(self) -> str:
        """Has the interpreter's own fault handler write them, which needs no GIL. Empty if it cannot."""
        notes = self.path.with_suffix(sockets.NOTES_SUFFIX)
        with suppress(OSError, ValueError):
            # Without a handler the signal would kill.
            if has_handler(self.pid, sockets.DUMP_SIGNAL):
                size = known = notes.stat().st_size
                os.kill(self.pid, sockets.DUMP_SIGNAL)
                deadline = time.monotonic() + _DUMP_SECONDS
                while time.monotonic() < deadline and not known < size == notes.stat().st_size:
                    size = notes.stat().st_size
                    time.sleep(0.05)
                return notes.read_bytes()[known:].decode(errors="replace")
        return ""

    def _remove_stale_files(self) -> None:
        for path in (self.path, self.path.with_suffix(sockets.NOTES_SUFFIX)):
            with suppress(OSError):
                path.unlink()


@dataclass(frozen=True)
class FolderPeer:
    """One process on another host, or in another container, that shares the run folder."""

    folder: Path
    pid: int
    started_ns: int

    def is_described_by(self, manifest: Message) -> bool:
        return (manifest.get("pid"), manifest.get("started_ns")) == (self.pid, self.started_ns)

    def ask(self, message: Message, timeout: float = ANSWER_SECONDS) -> Message:
        asked = self.folder / sockets.INBOX / f"{time.time_ns()}-{os.urandom(4).hex()}{sockets.ASKED}"
        answered, deadline = asked.with_suffix(sockets.ANSWERED), time.monotonic() + timeout + _FOLDER_SECONDS
        try:
            asked.parent.mkdir(mode=0o700, exist_ok=True)
            with runfolder.appearing_whole(asked) as partial:
                partial.write_text(json.dumps(message))
            # Listing the folder, unlike asking for one name, makes a network file system look again.
            while answered not in asked.parent.iterdir():
                if json.loads((self.folder / runfolder.MANIFEST).read_bytes()).get("state") == State.STOPPED:
                    raise GoneError(f"process {self.pid} has ended")
                if time.monotonic() > deadline:
                    raise SilentError(f"process {self.pid} does not answer")
                time.sleep(_POLL_SECONDS)
            reply: Message = json.loads(answered.read_bytes())
        except (OSError, ValueError) as error:
            raise GoneError(f"process {self.pid} cannot be reached through its folder ({error})") from error
        finally:
            for path in (asked, answered):
                with suppress(OSError):
                    path.unlink()
        return reply

    def dump_stacks(self) -> str:
        return ""


Peer = SocketPeer | FolderPeer


def local_peers() -> Iterator[SocketPeer]:
    try:
        paths = sorted(sockets.private_folder().glob(f"[0-9]*-*{sockets.SUFFIX}"))
    except (OSError, AttributeError) as error:
        raise TracelampError(f"Control sockets cannot be used here: {error}.") from error
    for path in paths:
        with (
            suppress(OSError, ValueError, TypeError),
            path.with_suffix(sockets.NOTES_SUFFIX).open("rb") as notes,
        ):
            yield SocketPeer(path, Path(json.loads(notes.readline())))
