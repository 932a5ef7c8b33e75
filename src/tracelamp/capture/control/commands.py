"""What a live job can be asked. Each command takes a message and returns one."""

import sys
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, replace

from tracelamp.capture import stacks
from tracelamp.capture.pauses import EVERYTHING
from tracelamp.capture.plan import Plan
from tracelamp.capture.recorder import Recorder
from tracelamp.capture.request import Request
from tracelamp.capture.store import describe, distributed_rank
from tracelamp.common.sockets import Message

_LOCK_SECONDS = 30.0
_BUSY: Message = {"refused": "busy", "why": "it is saving a window, or is stuck in doing so"}


class Commands:
    def __init__(self, recorder: Recorder, working_folder: str) -> None:
        self._recorder, self._working_folder = recorder, working_folder
        self._by_name: dict[str, Callable[[Message], Message]] = {
            "status": lambda message: {},
            "stacks": self._stacks,
            "pause": self._pause,
            "resume": self._resume,
            "capture": self._guarded(self._capture),
            "end": self._guarded(self._end),
            "stop": self._guarded(self._stop),
        }

    def answer(self, message: Message) -> Message:
        """Every answer holds the status. One with the key `refused` changed nothing."""
        try:
            command = self._by_name.get(str(message.get("command")))
            if command is None:
                raise ValueError("this job's tracelamp does not know that command")
            return {**command(message), **self._status()}
        except Exception as error:
            return {"refused": "error", "why": describe(error)}

    def _guarded(self, command: Callable[[Message], Message]) -> Callable[[Message], Message]:
        def run(message: Message) -> Message:
            reply = self._recorder.guard.run(command, message, timeout=_LOCK_SECONDS)
            return _BUSY if reply is None else reply

        return run

    def _status(self) -> Message:
        """Takes no lock, so that it works while the job hangs."""
        recorder = self._recorder
        manifest, clock, (rank, world_size) = recorder.store.manifest, recorder.clock, distributed_rank()
        step, last, order, folder = clock.open, clock.last, recorder.agenda.order, recorder.store.folder
        since_ns = step.start_ns if step else last and last.end_ns
        return {
            "host": manifest.host,
            "pid": manifest.pid,
            "rank": rank,
            "world_size": world_size,
            "folder": folder and folder.name,
            "state": "armed" if order and order.began_at is None else recorder.state.value,
            "paused": sorted(recorder.shutter.paused),
            "step_source": clock.source.name.lower() if clock.source else None,
            "steps_finished": clock.finished,
            "in_step": step is not None,
            "stage": step.label.stage if step else last and last.stage,
            "since_ns": since_ns and time.perf_counter_ns() - since_ns,
            "last_step_ns": last and last.end_ns - last.start_ns,
            "windows": len(manifest.windows),
            "captures": {plan.capture: self._progress(plan) for plan in list(recorder.agenda.captures)},
        }

    def _progress(self, plan: Plan) -> Message:
        under_way = "recording" if plan.began_at else "armed"
        return {
            "state": under_way if self._recorder.agenda.order is plan else "done",
            "recorded": {stage or "": count for stage, count in list(plan.recorded.items())},
            "expected": sorted(filter(None, plan.expected(list(self._recorder.agenda.stages)))),
            "ended_by": plan.ended_by,
            "windows": list(plan.windows),
            "faults": [asdict(note) for note in plan.faults],
        }

    def _stacks(self, message: Message) -> Message:
        clock, frames = self._recorder.clock, sys._current_frames()
        stepping = clock.open.thread if clock.open else threading.main_thread().ident
        threads = []
        for thread in sorted(threading.enumerate(), key=lambda thread: thread.ident != stepping):
            if thread.ident in frames:
                places = stacks.places(stacks.sample(frames[thread.ident]), self._working_folder)
                listed = [{"line": at.line, "function": at.function, "source": at.source} for at in places]
                threads.append({"name": thread.name, "line": stacks.owner(places).line, "frames": listed})
        return {"threads": threads}

    def _pause(self, message: Message) -> Message:
        self._recorder.change_pauses(lambda paused: paused | _activities(message))
        return {}

    def _resume(self, message: Message) -> Message:
        self._recorder.change_pauses(lambda paused: paused - _activities(message))
        return {}

    def _capture(self, message: Message) -> Message:
        recorder = self._recorder
        agenda, window, clock = recorder.agenda, recorder.shutter.window, recorder.clock
        if agenda.order is not None and agenda.order.capture:
            return {"refused": "capturing", "why": "another capture is under way"}
        if window is not None and window.plan.is_the_whole_block:
            return {"refused": "capturing", "why": "it is recording a whole tracelamp.profile() block"}
        if recorder.shutter.is_blind:
            return {"refused": "paused", "why": "its recording is paused"}
        first_step = message.get("first_step")
        if first_step is not None and first_step < clock.finished + (clock.open is not None):
            return {"refused": "late", "why": f"it has already begun step {first_step}"}
        request = Request(**message["request"])
        request = replace(request, memory=request.memory or recorder.store.request.memory)
        agenda.add_capture(
            Plan(
                request,
                "capture",
                capture=str(message["id"]),
                first_step=first_step or 0,
                wait_seconds=float(message["wait_seconds"]),
            )
        )
        return {}

    def _end(self, message: Message) -> Message:
        """Ends one capture early. With `discard`, its open window is not saved."""
        order = self._recorder.agenda.order
        if order is not None and order.capture == message.get("id"):
            order.end("cancel" if message.get("discard") else "stop")
            self._recorder.close_ended()
        return {}

    def _stop(self, message: Message) -> Message:
        self._recorder.agenda.end_all("cancel" if message.get("discard") else "stop")
        self._recorder.close_ended()
        return {}


def _activities(message: Message) -> frozenset[str]:
    return EVERYTHING.intersection(message.get("activities") or EVERYTHING)
