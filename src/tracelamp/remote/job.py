"""Finds the processes of a live job, and talks to them."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tracelamp.common import runfolder
from tracelamp.common.errors import TracelampError, UsageError
from tracelamp.common.lifecycle import State
from tracelamp.common.ranks import evidence_of_work
from tracelamp.common.sockets import Message
from tracelamp.liveness import is_alive
from tracelamp.remote.peers import ANSWER_SECONDS, FolderPeer, GoneError, Peer, SilentError, local_peers
from tracelamp.remote.processes import lineage

MOST_AT_ONCE = 256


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
        folders = {peer.run_folder for peer in local_peers() if int(target) in lineage(peer.pid)}
        if len(folders) > 1:
            raise UsageError(
                f"Process {target} has several jobs. Give one: {', '.join(sorted(map(str, folders)))}"
            )
        if not folders:
            problem = "is not recording, or is another user's" if is_alive(int(target)) else "does not exist"
            raise TracelampError(f"Process {target} {problem}. Start the job with tracelamp run --standby.")
        return cls(folders.pop())

    def ask_all(self, message: Message, timeout: float = ANSWER_SECONDS) -> list[Process]:
        """The processes that do the job's work, in order of rank. Launchers and helpers are left out."""
        peers = self._peers()
        with ThreadPoolExecutor(MOST_AT_ONCE) as threads:
            alive = list(filter(None, threads.map(lambda peer: self._ask(peer, message, timeout), peers)))
        best = max((_evidence_of_work(process) for process in alive if process.status), default=0)
        # A rank that was restarted leaves its earlier self behind.
        answering = {process.rank for process in alive if process.status} - {None}
        working = [
            at for at in alive if (_evidence_of_work(at) == best if at.status else at.rank not in answering)
        ]
        return sorted(working, key=lambda process: (process.rank is None, process.rank, process.peer.pid))

    def require_alive(self, message: Message, timeout: float = ANSWER_SECONDS) -> list[Process]:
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
        how = "was killed, or is another user's" if hosts else "has ended"
        return TracelampError(
            f"The job in {self.run_folder} {how}. See what it recorded with tracelamp report."
        )

    def _peers(self) -> list[Peer]:
        here = os.path.realpath(self.run_folder)
        peers: list[Peer] = [peer for peer in local_peers() if os.path.realpath(peer.run_folder) == here]
        nearby = list(peers)
        for folder, manifest in runfolder.peek_manifests(self.run_folder).items():
            is_dead = manifest["state"] == State.STOPPED or (
                manifest["host"] == socket.gethostname() and not is_alive(manifest["pid"])
            )
            if not is_dead and not any(peer.is_described_by(manifest) for peer in nearby):
                peers.append(FolderPeer(folder, manifest["pid"], manifest["started_ns"]))
        return peers

    def manifest_of(self, peer: Peer) -> tuple[Path, Message] | None:
        return next(
            (
                found
                for found in runfolder.peek_manifests(self.run_folder).items()
                if peer.is_described_by(found[1])
            ),
            None,
        )

    def _ask(self, peer: Peer, message: Message, timeout: float) -> Process | None:
        try:
            status = peer.ask(message, timeout)
        except GoneError:
            return None
        except SilentError:
            _, manifest = self.manifest_of(peer) or (None, {})
            # On another host, a helper that was killed cannot be told from one that hangs.
            is_helper = isinstance(peer, FolderPeer) and not evidence_of_work(
                manifest.get("rank"), manifest.get("step_source")
            )
            return None if is_helper else Process(peer, None, manifest.get("rank"))
        if status.get("refused") == "error":
            raise TracelampError(f"Process {peer.pid} could not do that: {status['why']}.")
        return Process(peer, status, status["rank"])


def forget_dead_processes() -> None:
    """A process that is killed leaves its socket behind."""
    with suppress(TracelampError):
        for peer in local_peers():
            if not is_alive(peer.pid):
                with suppress(TracelampError):
                    peer.ask({"command": "status"}, 0.1)


def _evidence_of_work(process: Process) -> int:
    return evidence_of_work(process.rank, (process.status or {}).get("step_source"))
