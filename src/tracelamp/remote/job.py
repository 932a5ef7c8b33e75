"""Finds the processes of a live job, and talks to them."""

import json
import os
import socket
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tracelamp.common import runfolder, sockets
from tracelamp.common.errors import TracelampError, UsageError
from tracelamp.common.sockets import Message

_ANSWER_SECONDS = 3.0
_DUMP_SECONDS = 2.0
_MOST_AT_ONCE = 64


class GoneError(TracelampError):
    """The process has ended."""


class SilentError(TracelampError):
    """The process lives, and has not answered: it is stopped, or holds the GIL."""


@dataclass(frozen=True)
class Peer:
    """One process on this machine."""

    path: Path
    run_folder: Path

    @property
    def pid(self) -> int:
        return int(self.path.name.partition("-")[0])

    def ask(self, message: Message, timeout: float = _ANSWER_SECONDS) -> Message:
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(timeout)
                connection.connect(str(self.path))
                sockets.send(connection, message)
                return sockets.receive(connection)
        except (TimeoutError, BlockingIOError) as error:
            raise SilentError(f"process {self.pid} does not answer") from error
        except (OSError, ValueError) as error:
            if isinstance(error, ConnectionRefusedError) and not _is_alive(self.pid):
                self._remove_stale_files()
            raise GoneError(f"process {self.pid} has ended") from error

    def dump_stacks(self) -> str:
        """Has the interpreter's own fault handler write them, which needs no GIL. Empty if it cannot."""
        notes = self.path.with_suffix(sockets.NOTES_SUFFIX)
        with suppress(OSError, ValueError):
            # Without a handler the signal would kill.
            if int(_proc_status(self.pid).get("SigCgt", "0"), 16) >> (sockets.DUMP_SIGNAL - 1) & 1:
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


@dataclass
class Process:
    peer: Peer
    status: Message | None  # None if it is silent.
    rank: int | None

    @property
    def name(self) -> str:
        return f"process {self.peer.pid}" if self.rank is None else f"rank {self.rank}"


class Job:
    def __init__(self, run_folder: Path) -> None:
        self.run_folder = run_folder

    @classmethod
    def find(cls, target: str) -> "Job":
        """`target` is a run folder, or the pid of any of the job's processes or of their launcher."""
        path = Path(target).expanduser()
        if path.is_dir():
            return cls(path.parent if (path / runfolder.MANIFEST).exists() else path)
        if not (target.isascii() and target.isdecimal()):
            raise UsageError(
                f"{target!r} is not a target. Give a live job's run folder or pid, http://HOST:PORT or xla://HOST:PORT."
            )
        folders = {peer.run_folder for peer in _peers() if int(target) in _lineage(peer.pid)}
        if len(folders) > 1:
            raise UsageError(
                f"Process {target} has several jobs. Give one: {', '.join(sorted(map(str, folders)))}"
            )
        if not folders:
            problem = "is not recording, or is another user's" if _is_alive(int(target)) else "does not exist"
            raise TracelampError(f"Process {target} {problem}. Start the job with tracelamp run --standby.")
        return cls(folders.pop())

    def ask_all(self, message: Message, timeout: float = _ANSWER_SECONDS) -> list[Process]:
        """The processes that do the job's work, in order of rank. Launchers and helpers are left out."""
        peers = [peer for peer in _peers() if _is_same_folder(peer.run_folder, self.run_folder)]
        with ThreadPoolExecutor(_MOST_AT_ONCE) as threads:
            alive = list(filter(None, threads.map(lambda peer: self._ask(peer, message, timeout), peers)))
        best = max((_standing(process) for process in alive if process.status), default=0)
        working = [process for process in alive if process.status is None or _standing(process) == best]
        return sorted(working, key=lambda process: (process.rank is None, process.rank, process.peer.pid))

    def require_alive(self, message: Message, timeout: float = _ANSWER_SECONDS) -> list[Process]:
        if processes := self.ask_all(message, timeout):
            return processes
        raise self.not_running()

    def not_running(self) -> TracelampError:
        manifests = runfolder.peek_manifests(self.run_folder).values()
        if not manifests:
            return TracelampError(
                f"No job of yours is running in {self.run_folder}. Start one with tracelamp run --standby."
            )
        hosts = {str(found.get("host")) for found in manifests if not found.get("ended_ns")}
        if elsewhere := sorted(hosts - {socket.gethostname()}):
            return TracelampError(f"The job in {self.run_folder} is not running here. Try on {elsewhere[0]}.")
        how = "was killed, or is another user's" if hosts else "has ended"
        return TracelampError(
            f"The job in {self.run_folder} {how}. See what it recorded with tracelamp report."
        )

    def _ask(self, peer: Peer, message: Message, timeout: float) -> Process | None:
        try:
            status = peer.ask(message, timeout)
        except GoneError:
            return None
        except SilentError:
            manifests = runfolder.peek_manifests(self.run_folder).values()
            return Process(
                peer, None, next((at.get("rank") for at in manifests if at.get("pid") == peer.pid), None)
            )
        if status.get("refused") == "error":
            raise TracelampError(f"Process {peer.pid} could not do that: {status['why']}.")
        return Process(peer, status, status["rank"])


def forget_dead_processes() -> None:
    """A process that is killed leaves its socket behind."""
    with suppress(TracelampError):
        for peer in _peers():
            if not _is_alive(peer.pid):
                with suppress(TracelampError):
                    peer.ask({"command": "status"}, 0.1)


def _standing(process: Process) -> int:
    source = (process.status or {}).get("step_source")
    return 2 if process.rank is not None or source not in (None, "module") else int(source is not None)


def _peers() -> Iterator[Peer]:
    try:
        paths = sorted(sockets.private_folder().glob(f"[0-9]*-*{sockets.SUFFIX}"))
    except (OSError, AttributeError) as error:
        raise TracelampError(f"Control sockets cannot be used here: {error}.") from error
    for path in paths:
        with (
            suppress(OSError, ValueError, TypeError),
            path.with_suffix(sockets.NOTES_SUFFIX).open("rb") as notes,
        ):
            yield Peer(path, Path(json.loads(notes.readline())))


def _is_same_folder(one: Path, other: Path) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        pass
    return not _proc_status(pid).get("State", "").startswith("Z")


def _proc_status(pid: int) -> dict[str, str]:
    try:
        lines = Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines()
    except OSError:
        return {}
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def _lineage(pid: int) -> list[int]:
    """A live process and its ancestors."""
    found = [pid] if _is_alive(pid) else []
    while found and (parent := int(_proc_status(found[-1]).get("PPid", 0))) > 1:
        found.append(parent)
    return found
