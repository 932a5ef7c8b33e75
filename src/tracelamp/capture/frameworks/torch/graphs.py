"""Steps in a job that captures CUDA or XPU graphs.

A capture runs the hooks that mark steps and does no work. A replay does the work and runs no hook. So a mark that
comes during a capture is kept with the graph, and made at each replay.
"""

import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from threading import get_ident
from types import FrameType
from typing import Any

from tracelamp.capture.frameworks.torch.backend import in_backward
from tracelamp.capture.frameworks.torch.marker import Marker
from tracelamp.capture.policy import events
from tracelamp.capture.policy.steps import OpenStep, Source
from tracelamp.capture.runtime.dispatcher import Dispatcher
from tracelamp.capture.runtime.patches import Patches
from tracelamp.common import roles

_CLASSES = (
    ("torch.cuda.graphs", "CUDAGraph"),
    ("torch.xpu.graphs", "XPUGraph"),
    ("torch.accelerator.graphs", "Graph"),
)
_GRAPH_MODULES = frozenset(module for module, _ in _CLASSES)
_LEAST_UNMARKED_REPLAYS = 8


@dataclass
class _Capture:
    thread: int
    first_node: int  # Autograd's sequence number at its start.
    model_call: Source | None = None  # What a captured call of the model would have marked.
    optimizers: "weakref.WeakSet[Any]" = field(default_factory=weakref.WeakSet)
    replaces_eager_steps: bool = False


class GraphHook(Patches):
    def __init__(
        self,
        torch: Any,
        dispatcher: Dispatcher,
        on_update: Callable[[Any], None],
        on_fault: Callable[[Exception], None],
    ) -> None:
        super().__init__()
        self._torch, self._dispatcher, self._steps = torch, dispatcher, dispatcher.policy.steps
        self._on_update, self._on_fault = on_update, on_fault
        self._sequence_number = torch._C._autograd._get_sequence_nr
        self._open: weakref.WeakKeyDictionary[Any, _Capture] = weakref.WeakKeyDictionary()
        self._captured: weakref.WeakKeyDictionary[Any, _Capture] = weakref.WeakKeyDictionary()
        self._marker = Marker()
        self._has_replayed = False
        # The job's own replays that marked nothing: in which step, how many, and the most in any earlier step.
        self._unmarked_in: OpenStep | None = None
        self._unmarked = self._most_unmarked = 0
        for module, name in _CLASSES:
            if kind := getattr(sys.modules.get(module), name, None):
                self._watch(kind, "capture_begin", self._capture_begins, self._capture_began)
                self._watch(kind, "capture_end", lambda graph: None, self._capture_ended)
                self._watch(kind, "replay", self._replaying, self._replayed)

    @property
    def is_capturing(self) -> bool:
        """On any thread. Synchronising a device would ruin the capture."""
        return bool(self._open)

    def keeps_update(self, optimizer: Any) -> bool:
        """True if the update was only captured."""
        if capture := self._capture_here():
            capture.optimizers.add(optimizer)
        return capture is not None

    def keeps_model_call(self, source: Source) -> bool:
        """True if the call was only captured. It still ends the step of the call before it."""
        if capture := self._capture_here():
            capture.model_call = source
            self._dispatcher.mark(source, end=True, begin=False)
        return capture is not None

    def replays_after_the_last_step(self) -> int:
        """0 unless they are far more than any step has had, as when the job's loop is one that we cannot see."""
        is_last = self._unmarked_in is (self._steps.open or self._steps.last)
        is_many = self._unmarked >= max(_LEAST_UNMARKED_REPLAYS, 2 * self._most_unmarked)
        return self._unmarked if is_last and is_many else 0

    def _watch(
        self, kind: type, method: str, enter: Callable[[Any], None], leave: Callable[[Any, bool], None]
    ) -> None:
        """`leave` is also told whether the call succeeded."""

        def entering(graph: Any, *args: Any, **kwargs: Any) -> tuple[Any, object]:
            self._contain(enter, graph)
            return graph, sys.exc_info()[1]

        def leaving(entered: tuple[Any, object]) -> None:
            graph, earlier_error = entered
            self._contain(leave, graph, sys.exc_info()[1] is earlier_error)

        self.around(kind, method, entering, leaving)

    def _contain(self, listener: Callable[..., None], *arguments: Any) -> None:
        try:
            listener(*arguments)
        except Exception as error:
            self.remove()
            self._open.clear()
            self._on_fault(error)

    def _capture_here(self) -> _Capture | None:
        if not self._open:
            return None
        return next((at for at in list(self._open.values()) if at.thread == get_ident()), None)

    def _capture_begins(self, graph: Any) -> None:
        self._open[graph] = _Capture(get_ident(), self._sequence_number())

    def _capture_began(self, graph: Any, succeeded: bool) -> None:
        if not succeeded:
            self._open.pop(graph, None)

    def _capture_ended(self, graph: Any, succeeded: bool) -> None:
        capture = self._open.pop(graph, None)
        if capture is None or not succeeded:
            return
        self._captured[graph] = capture
        # A forward pass that built autograd nodes is training, even if its optimizer stays outside the graph.
        trains = self._sequence_number() != capture.first_node and _job_called(through=_GRAPH_MODULES)
        capture.replaces_eager_steps = bool(capture.model_call or capture.optimizers or trains)
        if capture.replaces_eager_steps and not self._has_replayed:
            self._dispatcher.send(events.GraphCaptured())

    def _replaying(self, graph: Any) -> None:
        source = self._steps.source
        if source > Source.OPTIMIZER or source is Source.GENERATION or in_backward(self._torch):
            return
        capture = self._captured.get(graph)
        if capture and capture.replaces_eager_steps and not self._has_replayed:
            self._has_replayed = True
            self._dispatcher.send(events.ReplaysBegan())
        if capture and capture.model_call and capture.model_call >= source:
            if not self._is_inside_a_module():
                self._dispatcher.mark(capture.model_call, end=True, begin=True)
        elif not (capture and capture.optimizers) and _job_called():
            if source > Source.GRAPH:
                self._count_unmarked()
            elif self._marker.ran(graph):
                self._dispatcher.mark(Source.GRAPH, end=True, begin=True)

    def _replayed(self, graph: Any, succeeded: bool) -> None:
        if succeeded and (capture := self._captured.get(graph)):
            for optimizer in list(capture.optimizers):
                self._on_update(optimizer)

    def _count_unmarked(self) -> None:
        step = self._steps.open or self._steps.last
        if step is not self._unmarked_in:
            self._most_unmarked = max(self._most_unmarked, self._unmarked)
            self._unmarked_in, self._unmarked = step, 0
        self._unmarked += 1

    def _is_inside_a_module(self) -> bool:
        """Only the outermost module marks steps, and that one's call has been heard."""
        call = self._torch.nn.Module._wrapped_call_impl.__code__
        return any(frame.f_code is call for frame in _callers())


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def _job_called(through: frozenset[str] = frozenset()) -> bool:
    """Not a framework for its own ends, as Inductor and Triton's autotuner do."""
    for frame in _callers():
        module = str(frame.f_globals.get("__name__"))
        if module not in through and not module.startswith("tracelamp."):
            return not roles.is_framework(module.partition(".")[0])
    return False
