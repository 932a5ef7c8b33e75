"""The runtime under any order of calls and faults. Its backends are stand-ins for devices that we lack."""

import shutil
import signal
import tempfile
import threading
from dataclasses import asdict
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from support import manifests, until

from tracelamp.capture.control.commands import Commands
from tracelamp.capture.policy import events
from tracelamp.capture.policy.request import Request
from tracelamp.capture.policy.state import Policy
from tracelamp.capture.policy.steps import Source
from tracelamp.capture.runtime.dispatcher import Dispatcher
from tracelamp.capture.runtime.store import Store
from tracelamp.common.lifecycle import State
from tracelamp.common.ranks import Rank
from tracelamp.common.runfolder import ACTIVITIES
from tracelamp.common.stages import Label


class Device:
    """It objects to any call that a real collector would not survive."""

    activities = frozenset({"ops", "device"})
    stops_from_any_thread = False

    def __init__(self, name, machine):
        self.name, self.machine, self.off = name, machine, frozenset()

    def _called(self, action, *, needs_running=True):
        if (
            self.name in self.machine.running
        ) != needs_running or threading.current_thread() is not threading.main_thread():
            self.machine.abuses.append((self.name, action))
        if (self.name, action) in self.machine.faults:
            self.machine.faults.remove((self.name, action))
            raise RuntimeError("planted")

    def start(self, context):
        self._called("start", needs_running=False)
        self.machine.running[self.name] = self
        return True

    def switch_off(self, activities):
        self._called("switch_off")
        self.off = activities
        return activities

    def finish_dispatched_work(self):
        self._called("finish")

    def stop(self):
        self._called("stop")
        del self.machine.running[self.name]

    def abandon(self):
        self.machine.running.pop(self.name, None)

    def save(self, folder):
        self._called("save", needs_running=False)
        return {}

    def can_stop(self):
        return True

    def estimated_bytes(self):
        return 0

    exempt_ns = estimated_bytes


class Machine:
    """The frameworks of a job with a CUDA and an XPU device at once."""

    def __init__(self, folder, **request):
        self.running, self.faults, self.abuses = {}, set(), []
        request = Request.checked(**request)
        self.dispatcher = Dispatcher(Policy(request), Store(Path(folder), request, Rank), self)
        self.answer = Commands(self.dispatcher, "/").answer
        self.dispatcher.start()

    def backends(self, request, *, warm_up):
        return [Device("cuda", self), Device("xpu", self)]

    def entered(self, state, source):
        pass

    def helper_threads(self):
        return ()

    def can_start(self):
        return True

    def device_memory(self):
        return None

    def is_helper_process(self):
        return False

    collector_is_full = is_helper_process


def elsewhere(function, *arguments):
    thread = threading.Thread(target=function, args=arguments)
    thread.start()
    thread.join()


def test_a_stopped_recordings_handler_that_the_job_put_back_is_replaced(tmp_path):
    earlier = Machine(tmp_path / "earlier", whole_block=True)
    handler = signal.getsignal(signal.SIGURG)
    earlier.dispatcher.stop()
    signal.signal(signal.SIGURG, handler)
    later = Machine(tmp_path / "later", whole_block=True)
    try:
        assert later.dispatcher.watchdog.can_interrupt
    finally:
        later.dispatcher.stop()


def test_a_pause_reaches_cuda_and_xpu_together_from_any_thread(tmp_path):
    machine = Machine(tmp_path, whole_block=True)
    try:
        elsewhere(machine.answer, {"command": "pause", "activities": ["device"]})
        until(lambda: machine.running["cuda"].off)
        assert machine.running["cuda"].off == machine.running["xpu"].off == {"device"}
        machine.answer({"command": "resume"})
        assert [device.off for device in machine.running.values()] == [set(), set()]
    finally:
        machine.dispatcher.stop()
    assert machine.abuses == []


def test_a_pause_that_finds_another_thread_in_our_code_is_tried_again(tmp_path):
    machine, asked, may_leave = Machine(tmp_path, whole_block=True), threading.Event(), threading.Event()

    def pause_and_stay():
        with machine.dispatcher.guard.excluding_other_threads():
            machine.answer({"command": "pause", "activities": ["device"]})
            asked.set()
            may_leave.wait()

    threading.Thread(target=pause_and_stay).start()
    try:
        asked.wait()
        machine.dispatcher.safe_point()
        assert machine.running["cuda"].off == set()
        may_leave.set()
        until(lambda: machine.running["cuda"].off == {"device"})
    finally:
        may_leave.set()
        machine.dispatcher.stop()
    assert machine.abuses == []


@pytest.mark.parametrize("action", ["start", "save"])
def test_ctrl_c_inside_our_own_work_reaches_the_job_and_the_next_window_works(tmp_path, monkeypatch, action):
    def interrupted(*arguments):
        monkeypatch.undo()
        raise KeyboardInterrupt

    machine, raised = Machine(tmp_path, whole_block=False, standby=True, every=2, steps=1), 0
    monkeypatch.setattr(Device, action, interrupted)
    for _ in range(8):
        try:
            machine.dispatcher.mark(Source.EXPLICIT, end=True, begin=True)
        except KeyboardInterrupt:
            raised += 1
    machine.dispatcher.stop()
    (manifest,) = manifests(tmp_path)
    assert (raised, machine.running, machine.abuses, manifest["state"]) == (1, {}, [], "stopped")
    assert manifest["windows"][-1]["steps"]


def test_a_pause_from_a_signal_handler_that_interrupts_us_is_not_lost(tmp_path):
    machine = Machine(tmp_path, whole_block=True)
    try:
        machine.dispatcher.guard.run(machine.answer, {"command": "pause", "activities": ["ops"]})
        assert [device.off for device in machine.running.values()] == [{"ops"}, {"ops"}]
    finally:
        machine.dispatcher.stop()


REQUESTS = [
    {"whole_block": True},
    {"whole_block": False, "skip": 0, "steps": 2},
    {"whole_block": False, "skip": 3, "steps": 1},
    {"whole_block": False, "standby": True},
    {"whole_block": False, "skip": 1, "steps": 1, "every": 2, "keep": 2},
    {"whole_block": False, "by_stage": True, "steps": 2},
]


class Recording(RuleBasedStateMachine):
    machine = None

    @initialize(request=st.sampled_from(REQUESTS))
    def start(self, request):
        self.folder, self.captures, self.switch_failed = tempfile.mkdtemp(), 0, False
        self.machine = Machine(self.folder, **request)
        self.dispatcher = self.machine.dispatcher

    @rule(
        source=st.sampled_from([Source.MODULE, Source.OPTIMIZER, Source.FRAMEWORK, Source.EXPLICIT]),
        stages=st.lists(st.sampled_from([None, "prefill", "decode", "idle"]), min_size=1, max_size=5),
        begin=st.booleans(),
    )
    def step(self, source, stages, begin):
        for stage in stages:
            self.dispatcher.mark(source, end=True, begin=True, label=Label(stage))
        self.dispatcher.mark(source, end=True, begin=begin)

    @rule(
        command=st.sampled_from(["pause", "resume", "resume"]),
        activities=st.lists(st.sampled_from(ACTIVITIES), max_size=3),
        from_a_thread=st.booleans(),
    )
    def toggle(self, command, activities, from_a_thread):
        message = {"command": command, "activities": activities}
        elsewhere(self.machine.answer, message) if from_a_thread else self.machine.answer(message)

    @rule(
        request=st.sampled_from(
            [{"steps": 1}, {"steps": 3}, {"by_stage": True, "steps": 1}, {"seconds": 1e-6}]
        )
    )
    def capture(self, request):
        self.captures += 1
        asked = asdict(Request.checked(whole_block=False, skip=0, **request))
        elsewhere(
            self.machine.answer,
            {"command": "capture", "id": self.captures, "request": asked, "wait_seconds": 9},
        )

    @rule(command=st.sampled_from(["end", "stop"]), discard=st.booleans())
    def end(self, command, discard):
        elsewhere(self.machine.answer, {"command": command, "id": str(self.captures), "discard": discard})

    @rule(
        device=st.sampled_from(["cuda", "xpu"]),
        action=st.sampled_from(["start", "stop", "save", "switch_off"]),
    )
    def fault(self, device, action):
        self.machine.faults.add((device, action))
        self.switch_failed |= action == "switch_off"

    @rule(
        event=st.sampled_from(
            [
                lambda dispatcher: dispatcher.send(events.BackendsChanged()),
                lambda dispatcher: dispatcher.work_began(window_lacks_backend=True),
                Dispatcher.yield_to_other_profiler,
                *[Dispatcher.tick] * 3,
                Dispatcher.poll,
                Dispatcher.stop,
            ]
        )
    )
    def happen(self, event):
        event(self.dispatcher)

    @invariant()
    def is_legal(self):
        # A safe point gives up while the watchdog's thread is at work, and that thread changes the state.
        with self.dispatcher.guard.excluding_other_threads():
            self.dispatcher.safe_point()
            self.check()

    def check(self):
        policy, window, machine = self.dispatcher.policy, self.dispatcher.window, self.machine
        assert machine.abuses == []
        assert [
            note for note in self.dispatcher.store.manifest.findings if note.code == "profiler-fault"
        ] == []
        assert (window is not None) == (policy.state in (State.WARM_UP, State.RECORDING))
        assert self.dispatcher.store.manifest.state == policy.state
        assert window is not None or not machine.running
        for device in () if self.switch_failed else machine.running.values():
            assert device.off >= policy.paused & device.activities

    def teardown(self):
        if self.machine is not None:
            self.dispatcher.stop()
            assert self.machine.running == {}
            assert {
                at["state"] for at in self.machine.answer({"command": "status"})["captures"].values()
            } <= {"done"}
            for manifest in manifests(self.folder):
                assert manifest["state"] == "stopped"
                stored = {path.parent.name for path in Path(self.folder).glob("*/*/window.json")}
                assert stored == {entry["folder"] for entry in manifest["windows"]}
            shutil.rmtree(self.folder)


TestRecording = Recording.TestCase
TestRecording.settings = settings(max_examples=120, stateful_step_count=30)
