"""What a live job can be asked. Each command takes a message and returns one."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import asdict

from tracelamp.capture.policy import events
from tracelamp.capture.policy.activities import EVERYTHING, Activities
from tracelamp.capture.policy.plan import Plan
from tracelamp.capture.policy.request import Request, positive_number, whole_number
from tracelamp.capture.runtime import snapshots, stacks
from tracelamp.capture.runtime.dispatcher import Dispatcher
from tracelamp.capture.runtime.store import describe
from tracelamp.common.debug import log_fault
from tracelamp.common.sockets import Message


class Commands:
    def __init__(self, dispatcher: Dispatcher, working_folder: str) -> None:
        self._dispatcher, self._policy, self._working_folder = dispatcher, dispatcher.policy, working_folder
        self._by_name: dict[str, Callable[[Message], Message]] = {
            "status": lambda message: {},
            "stacks": self._stacks,
            "pause": lambda message: self._send(events.PauseAsked(_activities(message))),
            "resume": lambda message: self._send(events.ResumeAsked(_activities(message))),
            "capture": lambda message: self._request(_capture(message)),
            "end": lambda message: self._request(
                events.StopAsked(str(message.get("id")), bool(message.get("discard")))
            ),
            "stop": lambda message: self._request(events.StopAsked(None, bool(message.get("discard")))),
        }

    def answer(self, message: Message) -> Message:
        """Every answer holds the status. One with the key `refused` changed nothing."""
        try:
            command = self._by_name.get(str(message.get("command")))
            if command is None:
                raise ValueError("this job's tracelamp does not know that command")
            return {**command(message), **self._status()}
        except Exception as error:
            log_fault("a control command failed")
            return {"refused": "error", "why": describe(error)}

    def _send(self, event: events.Event) -> Message:
        self._dispatcher.send(event)
        return {}

    def _request(self, event: events.Event) -> Message:
        refusal = self._dispatcher.request(event)
        return {} if refusal is None else {"refused": refusal.code, "why": refusal.why}

    def _status(self) -> Message:
        """Takes no lock, so that it works while the job hangs."""
        policy, store = self._policy, self._dispatcher.store
        manifest, steps, (rank, world_size) = store.manifest, policy.steps, store.rank()
        step, last, triggered, folder = steps.open, steps.last, policy.triggered, store.folder
        since_ns = step.start_ns if step else steps.last_end_ns
        return {
            "host": manifest.host,
            "pid": manifest.pid,
            "rank": rank,
            "world_size": world_size,
            "folder": folder and folder.name,
            "state": "armed" if triggered and triggered.began_ns is None else manifest.state,
            "paused": sorted(policy.paused),
            "step_source": steps.source.stored_name,
            "steps_finished": steps.finished,
            "in_step": step is not None,
            "stage": step.label.stage if step else last.label.stage if last else None,
            "since_ns": since_ns and time.perf_counter_ns() - since_ns,
            "last_step_ns": steps.last_ns if last else None,
            "windows": len(manifest.windows),
            "captures": {plan.capture: self._progress(plan) for plan in list(policy.captures)},
        }

    def _progress(self, plan: Plan) -> Message:
        under_way = "armed" if plan.began_ns is None else "recording"
        return {
            "state": under_way if self._policy.triggered is plan else "done",
            "recorded": {stage or "": count for stage, count in list(plan.recorded.items())},
            "expected": sorted(filter(None, plan.expected(list(self._policy.steps.stages)))),
            "ended_by": plan.ended_by and plan.ended_by.value,
            "windows": list(plan.windows),
            "faults": [asdict(note) for note in plan.faults],
        }

    def _stacks(self, message: Message) -> Message:
        step = self._policy.steps.open
        stepping = step.thread if step else threading.main_thread().ident
        threads = []
        for thread in sorted(threading.enumerate(), key=lambda thread: thread.ident != stepping):
            if frame := snapshots.copy_of(thread.ident or 0):
                places = stacks.places(stacks.sample(frame), self._working_folder)
                listed = [{"line": at.line, "function": at.function, "source": at.source} for at in places]
                threads.append({"name": thread.name, "line": stacks.owner(places).line, "frames": listed})
        return {"threads": threads}


def _capture(message: Message) -> events.CaptureAsked:
    first_step = message.get("first_step")
    return events.CaptureAsked(
        str(message["id"]),
        Request.received(message["request"]),
        None if first_step is None else whole_number("first_step", first_step, 0),
        positive_number("wait_seconds", message["wait_seconds"], math.inf),
    )


def _activities(message: Message) -> Activities:
    return EVERYTHING.intersection(message.get("activities") or EVERYTHING)
