"""A capture from a job that runs under tracelamp: arms every rank for the same steps, and waits for their files."""

import math
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tracelamp.common import runfolder
from tracelamp.common.errors import TracelampError
from tracelamp.common.findings import some_of
from tracelamp.common.lifecycle import Reason, State
from tracelamp.common.sockets import Message
from tracelamp.remote.job import MOST_AT_ONCE, Job, Process
from tracelamp.remote.peers import FolderPeer, GoneError, SilentError

STATUS: Message = {"command": "status"}
_POLL_SECONDS = 0.05
_COMMAND_SECONDS = 60.0
_FIRST_LEAD_SECONDS = 0.25
_FOLDER_LEAD_SECONDS = 1.5
_MOST_ATTEMPTS = 6
_IN_STEP_WITHIN_SECONDS = 5.0  # Ranks further apart than this do not run in lockstep.
_START_SECONDS = 3.0
# Saving a window holds the GIL, so a rank may be silent for long and still be well.
_SAVE_SECONDS = 120.0


class BusyError(TracelampError):
    """The job is in no state to begin a capture."""


@dataclass
class Member:
    process: Process
    progress: Message = field(default_factory=lambda: {"state": "armed", "recorded": {}})
    problem: str | None = None
    heard_at: float = field(default_factory=time.monotonic)

    @property
    def is_over(self) -> bool:
        return self.problem is not None or self.progress["state"] == "done"


class Capture:
    def __init__(
        self, job: Job, request: dict[str, Any], wait_seconds: float, not_before: int | None = None
    ) -> None:
        self._not_before = not_before
        self.job, self.request, self._wait_seconds = job, request, wait_seconds
        self.id = ""
        self.members: list[Member] = []
        self.absent: list[int] = []

    def arm(self, patience: float) -> None:
        """`patience` is how long to wait for a job that is still starting."""
        lead = _FIRST_LEAD_SECONDS
        for _ in range(_MOST_ATTEMPTS):
            processes = self._ranks(patience)
            if any(isinstance(process.peer, FolderPeer) for process in processes):
                lead = max(lead, _FOLDER_LEAD_SECONDS)
            self.id, self.members = os.urandom(8).hex(), []
            message = {
                "command": "capture",
                "id": self.id,
                "request": self.request,
                "first_step": self._first_step(processes, lead),
                "wait_seconds": self._wait_seconds,
            }
            if self._arm(processes, message):
                return
            lead *= 3
        raise TracelampError("The job kept passing the step that was asked for. Try again with --seconds.")

    def wait(self, on_progress: Callable[[list[Member]], None]) -> None:
        """Returns when every rank has saved its windows or failed."""
        deadline = time.monotonic() + self._wait_seconds + self.request["max_seconds"] + _SAVE_SECONDS
        while True:
            _for_each(self._poll, [member for member in self.members if not member.is_over])
            on_progress(self.members)
            if all(member.is_over for member in self.members):
                return
            if time.monotonic() > deadline:
                self.end()
                for member in self.members:
                    member.problem = (
                        member.problem if member.is_over else "it hangs. See tracelamp ctl TARGET stacks"
                    )
            elif self._armed_only_a_launcher():
                self.end(discard=True)
                self.arm(self._wait_seconds)
            time.sleep(_POLL_SECONDS)

    def end(self, *, discard: bool = False) -> None:
        def end(member: Member) -> None:
            with suppress(GoneError, SilentError):
                member.process.peer.ask({"command": "end", "id": self.id, "discard": discard})

        _for_each(end, self.members)

    def failures(self) -> list[str]:
        found = [f"rank {rank} failed: it is not running, or cannot be reached" for rank in self.absent]
        for member in self.members:
            if problem := member.problem or self._problem(member.progress):
                found.append(f"{member.process.name} failed: {problem}")
        return found

    def shortfalls(self) -> list[str]:
        """Of the ranks that did not fail."""
        asked, found = self.request["steps"], []
        for member in self.members:
            progress = member.progress
            if asked and not member.problem and progress["windows"] and progress["ended_by"] != Reason.STEPS:
                recorded = dict.fromkeys(progress["expected"], 0) | progress["recorded"]
                why = {Reason.QUIET: "no more came", Reason.STOP: "it was stopped"}.get(
                    progress["ended_by"], "the job ended"
                )
                found.append(f"{member.process.name} recorded {counted(recorded, asked)}: {why}")
        return found

    def _problem(self, progress: Message) -> str | None:
        if progress["faults"]:
            return some_of((fault["detail"] for fault in progress["faults"]), "; ")
        if progress["windows"]:
            return None
        if progress["ended_by"] == Reason.NO_STEPS:
            return (
                f"no step that was asked for began in {self._wait_seconds:g} s. Raise --timeout, or give --seconds "
                "for a job that has no steps. If it hangs, see tracelamp ctl TARGET stacks"
            )
        return "it was stopped before it had recorded a step"

    def _ranks(self, patience: float) -> list[Process]:
        began = time.monotonic()
        while True:
            processes, waited = self.job.ask_all(STATUS), time.monotonic() - began
            statuses = [process.status for process in processes if process.status]
            world = max((status["world_size"] or 0 for status in statuses), default=0)
            self.absent = sorted(set(range(world)) - {process.rank for process in processes})
            is_starting = bool(processes) and not any(status["steps_finished"] for status in statuses)
            has_ended = not processes and bool(runfolder.peek_manifests(self.job.run_folder))
            is_whole = processes and not self.absent and len(statuses) == len(processes)
            is_silent = len(statuses) < len(processes)
            if is_whole or has_ended or waited > (patience if is_starting or is_silent else _START_SECONDS):
                if not processes:
                    raise self.job.not_running()
                return processes
            time.sleep(_POLL_SECONDS)

    def _first_step(self, processes: list[Process], lead: float) -> int | None:
        """A step that no rank has begun, far enough ahead that the request reaches all in time."""
        statuses = [process.status for process in processes if process.status]
        if self._not_before and all(
            status["steps_finished"] + status["in_step"] <= self._not_before for status in statuses
        ):
            return self._not_before
        if len(statuses) < 2 or not all(status["last_step_ns"] for status in statuses):
            return None
        seconds = max(min(status["last_step_ns"] for status in statuses) / 1e9, 1e-6)
        following = [status["steps_finished"] + status["in_step"] for status in statuses]
        if (max(following) - min(following) - 2) * seconds > _IN_STEP_WITHIN_SECONDS:
            return None
        is_idle = all(status["since_ns"] / 1e9 > 1 + 2 * seconds for status in statuses)
        return int(max(following) + (0 if is_idle else math.ceil(lead / seconds)))

    def _arm(self, processes: list[Process], message: Message) -> bool:
        """False if the step had begun. The first rank is armed alone, so two racing clients never split the ranks."""
        refusals: list[tuple[Process, Message]] = []

        def arm(member: Member) -> None:
            try:
                if member.process.status is None:
                    raise SilentError("it does not answer. See tracelamp ctl TARGET stacks")
                if "refused" in (reply := member.process.peer.ask(message, _COMMAND_SECONDS)):
                    refusals.append((member.process, reply))
            except (GoneError, SilentError) as error:
                member.problem = str(error)

        self.members = [Member(process) for process in processes]
        arm(self.members[0])
        _for_each(arm, [] if refusals else self.members[1:])
        if refusals:
            self.end(discard=True)
        for process, reply in refusals:
            if reply["refused"] != "late":
                remedy = (
                    "Resume it first"
                    if reply["refused"] == "paused"
                    else "Wait, or end that with tracelamp ctl TARGET stop"
                )
                raise BusyError(f"{process.name.capitalize()} refused: {reply['why']}. {remedy}.")
        return not refusals

    def _armed_only_a_launcher(self) -> bool:
        """The job was starting, and the processes that do its work have appeared since."""
        if any(
            member.progress["state"] != "armed" or (member.process.status or {}).get("step_source")
            for member in self.members
        ):
            return False
        working = self.job.ask_all(STATUS)
        is_sure = bool(working) and all(process.status for process in working)
        return is_sure and {process.peer for process in working} != {at.process.peer for at in self.members}

    def _poll(self, member: Member) -> None:
        try:
            member.process.status = status = member.process.peer.ask(STATUS)
            member.progress = status["captures"][self.id]
            member.heard_at = time.monotonic()
        except SilentError:
            if time.monotonic() > member.heard_at + _SAVE_SECONDS:
                member.problem = "it has stopped answering"
        except (GoneError, KeyError):
            self._read_what_it_left(member)

    def _read_what_it_left(self, member: Member) -> None:
        _, manifest = self.job.manifest_of(member.process.peer) or (None, {"windows": []})
        saved = [entry for entry in manifest["windows"] if entry["capture"] == self.id]
        if not saved or manifest["state"] == State.RECORDING:
            member.problem = "it ended before its window was saved"
            return
        member.progress = {
            "state": "done",
            "recorded": {"": sum(len(entry["steps"]) for entry in saved)},
            "expected": [],
            "ended_by": saved[-1]["ended_by"],
            "windows": [entry["folder"] for entry in saved],
            "faults": [],
        }


def _for_each(action: Callable[[Member], None], members: list[Member]) -> None:
    with ThreadPoolExecutor(MOST_AT_ONCE) as threads:
        list(threads.map(action, members))


def counted(recorded: dict[str, int], asked: int | None) -> str:
    of = f" of {asked}" if asked else ""
    return (
        ", ".join(f"{count}{of} {stage} steps".replace("  ", " ") for stage, count in recorded.items())
        or f"0{of} steps"
    )
