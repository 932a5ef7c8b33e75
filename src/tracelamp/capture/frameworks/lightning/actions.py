"""Steps, stages and phases from the actions that Lightning reports to its profiler."""

from contextlib import ExitStack, suppress
from typing import Any

from tracelamp.capture.frameworks.torch_xla.annotations import step_annotation
from tracelamp.capture.policy.events import StepCancelled
from tracelamp.capture.policy.steps import Source
from tracelamp.capture.runtime.dispatcher import Dispatcher
from tracelamp.capture.runtime.spans import span
from tracelamp.common.lightning_actions import FETCHES, STAGES, hook_of
from tracelamp.common.stages import Label

_WHOLE_BATCH = frozenset({"run_training_batch", "optimizer_step"})
_WHOLE_EPOCH = "run_training_epoch"
_BETWEEN_STEPS = frozenset(
    {_WHOLE_EPOCH, "on_validation_model_zero_grad", "on_validation_model_eval", "on_validation_start"}
    | {f"on_{stage}_{edge}" for stage in STAGES.values() for edge in ("epoch_end", "end")}
)
_MOST_NAMES = 60
_NAMES_LISTED = 25


class Actions:
    """A step begins when its batch is fetched, but is only known to be one once a step action follows."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._trainer: Any = None
        self._batches_before = 0
        self._spans: dict[str, span] = {}
        self._stage: str | None = None
        self._confirmed = self._confirmed_in_batch = self._recognised = False
        self._batch_depth = 0
        self._step_annotation = ExitStack()
        self._names: dict[str, None] = {}

    def begin_loop(self, profiler: Any) -> None:
        with suppress(AttributeError, RuntimeError, ReferenceError):
            self._trainer = profiler._lightning_module.trainer
        self._batches_before = self._batches_run()

    def start(self, action: str) -> None:
        hook = hook_of(action)
        if len(self._names) < _MOST_NAMES or "step" in hook:
            self._names[action] = None
        if hook in _BETWEEN_STEPS:
            self._finish_step()
        elif getattr(self._trainer, "sanity_checking", False):
            # Its batches are no steps, and its module calls must not pass for some.
            self._dispatcher.mark(Source.FRAMEWORK, end=False, begin=False)
        elif hook in FETCHES:
            self._begin_step(FETCHES[hook])
        elif hook in _WHOLE_BATCH:
            if hook == "run_training_batch":
                self._begin_step("train")
            self._batch_depth += 1
        elif hook in STAGES:
            if not self._confirmed_in_batch:  # An optimizer such as L-BFGS calls it several times.
                self._begin_step(STAGES[hook])
                self._step_annotation.enter_context(
                    step_annotation(hook, self._dispatcher.policy.steps.finished)
                )
            self._confirmed = self._recognised = True
            self._confirmed_in_batch = self._batch_depth > 0
        self._spans.setdefault(action, span(action)).__enter__()

    def stop(self, action: str) -> None:
        if action in self._spans:
            self._spans[action].__exit__()
        hook = hook_of(action)
        if hook in _WHOLE_BATCH and self._batch_depth:
            self._batch_depth -= 1
            self._confirmed_in_batch &= self._batch_depth > 0
        elif hook == _WHOLE_EPOCH:
            self._finish_step()

    def end_loop(self) -> None:
        self._finish_step()
        # A checkpoint brings its own count of batches.
        resumed = {"on_load_checkpoint", "on_fit_start"} <= set(map(hook_of, self._names))
        if self._trainer is None or resumed:
            ran = any("batch" in name or "_epoch" in name for name in self._names)
        else:
            ran = self._batches_run() > self._batches_before
        if ran and not self._recognised:
            names = sorted(self._names, key=lambda name: ("step" not in name, name.startswith("[Callback]")))
            self._dispatcher.store.note("steps-not-recognised", f"it saw {', '.join(names[:_NAMES_LISTED])}")
        elif resumed and not self._recognised:
            self._dispatcher.store.note("no-step-left")
        self._trainer, self._recognised, self._names = None, False, {}

    def _begin_step(self, stage: str) -> None:
        if self._confirmed or self._stage != stage:
            self._step_annotation.close()
            if not self._confirmed:
                self._dispatcher.send(StepCancelled())
            self._dispatcher.mark(Source.FRAMEWORK, end=True, begin=True, label=Label(stage))
            self._stage, self._confirmed = stage, False

    def _finish_step(self) -> None:
        self._step_annotation.close()
        if self._confirmed:
            self._dispatcher.mark(Source.FRAMEWORK, end=True, begin=False)
        elif self._stage is not None:
            self._dispatcher.send(StepCancelled())
        self._stage, self._confirmed, self._confirmed_in_batch = None, False, False

    def _batches_run(self) -> int:
        """By the trainer's own count, which no renaming of actions can affect."""
        total = 0
        for path in ("fit_loop.epoch_loop", "validate_loop", "test_loop", "predict_loop"):
            loop = self._trainer
            for name in [*path.split("."), "batch_progress", "total", "processed"]:
                loop = getattr(loop, name, 0)
            total += loop
        return total
