"""Steps and stages in transformers' `generate` and `generate_batch`, and in SGLang's scheduler."""

import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tracelamp.capture.hooks.patches import Patches
from tracelamp.capture.labels import checked_label
from tracelamp.capture.recorder import Recorder
from tracelamp.capture.steps import Source
from tracelamp.capture.store import describe
from tracelamp.common.stages import DECODE, MIXED, PREFILL, UNLABELLED, Label, stage_name


class _StageHook(Patches):
    module: str
    purpose: str

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder
        try:
            self._attach(sys.modules[self.module])
        except Exception:
            self.remove()  # Half of a hook would begin steps that never end.
            raise

    def _attach(self, module: Any) -> None:
        raise NotImplementedError

    def _begin(self, describe_step: Callable[[], tuple[object, object, object]]) -> None:
        store = self._recorder.store
        try:
            label = checked_label(store, *describe_step())
        except Exception as error:
            store.note("hook-unavailable", f"{self.purpose}: {describe(error)}")
            label = UNLABELLED
        self._recorder.mark(Source.GENERATION, end=True, begin=True, label=label)

    def _end(self) -> None:
        if self._recorder.clock.open is not None:
            self._recorder.mark(Source.GENERATION, end=True, begin=False)


class GenerateHook(_StageHook):
    """A call's prefill runs until its first token is chosen. Each later turn of its loop is a decode step."""

    module, purpose = "transformers.generation.utils", "stages in transformers' generate"

    def _attach(self, module: Any) -> None:
        self._followed = threading.Lock()  # One call at a time: not an assistant's, nor another thread's.
        self._local = threading.local()
        self._turns = 0
        self._decoding = Label(DECODE)
        self.around(module.GenerationMixin, "generate", self._entered, self._left)
        self.after(module.GenerationMixin, "_has_unfinished_sequences", self._turned)

    def _entered(self, model: Any, inputs: Any = None, *args: Any, **kwargs: Any) -> bool:
        outer = getattr(self._local, "is_followed", False)
        self._local.is_followed = self._followed.acquire(False)
        if self._local.is_followed:
            self._turns = 0
            given = (inputs, kwargs.get("input_ids"), kwargs.get("inputs_embeds"))
            shape = next(
                (at for at in (getattr(tensor, "shape", ()) for tensor in given) if len(at) > 1), None
            )
            is_text = shape is not None and (len(shape) == 2 or kwargs.get("inputs_embeds") is not None)
            self._begin(
                lambda: (PREFILL, shape and shape[0], shape[0] * shape[1] if shape and is_text else None)
            )
        return bool(outer)

    def _left(self, outer: bool) -> None:
        was_followed, self._local.is_followed = self._local.is_followed, outer
        if was_followed:
            self._end()
            self._followed.release()

    def _turned(self, goes_on: object) -> None:
        if goes_on is not True or not getattr(self._local, "is_followed", False):
            return
        self._turns += 1
        if self._turns == 1:
            loop = sys._getframe(2)
            rows = next(iter(getattr(loop.f_locals.get("input_ids"), "shape", ())), None)
            # With an assistant, a turn accepts any number of tokens.
            self._decoding = Label(DECODE, rows, None if "assisted" in loop.f_code.co_name else rows)
        else:
            self._begin(lambda: self._decoding)


class ContinuousBatchingHook(_StageHook):
    module = "transformers.generation.continuous_batching.continuous_api"
    purpose = "stages in transformers' generate_batch"

    def _attach(self, module: Any) -> None:
        processor = module.ContinuousBatchProcessor
        self.before(
            processor, "_generation_step", lambda batch, *args, **kwargs: self._begin(lambda: _batch(batch))
        )
        self.after(processor, "prepare_next_batch", lambda has_work: None if has_work else self._end())


def _batch(processor: Any) -> tuple[str, int, int]:
    inputs = processor.inputs_and_outputs
    if hasattr(inputs, "io_pairs"):
        inputs = inputs.io_pairs[inputs.current_pair].host_io
    requests = inputs.requests_in_batch
    # A request's status says decoding already in its last chunk of prefill.
    stages = {DECODE if request.state.generated_len() else PREFILL for request in requests}
    return stages.pop() if len(stages) == 1 else MIXED, len(requests), sum(at.query_length for at in requests)


class SchedulerHook(_StageHook):
    """A step runs from one batch's launch to the next, or until the scheduler has nothing to do."""

    module, purpose = "sglang.srt.managers.scheduler", "stages in SGLang's scheduler"

    def _attach(self, module: Any) -> None:
        self.before(module.Scheduler, "run_batch", self._launching)
        self.before(module.Scheduler, "on_idle", lambda *args, **kwargs: self._end())

    def _launching(self, scheduler: Any, batch: Any = None, *args: Any, **kwargs: Any) -> None:
        self._begin(lambda: _scheduled(batch))


def _scheduled(batch: Any) -> tuple[object, object, object]:
    mode, size = batch.forward_mode, batch.batch_size()
    if stage_name(mode) in (PREFILL, MIXED):
        return mode, size, batch.extend_num_tokens
    speculation = getattr(batch, "spec_algorithm", None)
    one_each = stage_name(mode) == DECODE and (speculation is None or speculation.is_none())
    return mode, size, size if one_each else None


HOOKS = (GenerateHook, ContinuousBatchingHook, SchedulerHook)


def require_module(name: str) -> None:
    """A module that has moved is never imported, so its hook would wait in silence."""
    package, *parts = name.split(".")
    folders = [Path(folder) for folder in getattr(sys.modules[package], "__path__", ())]
    # Releases from before continuous batching have nothing to hook.
    is_expected = "continuous_batching" not in parts or any(
        any(at.glob("generation/continuous*")) for at in folders
    )
    paths = (folder.joinpath(*parts) for folder in folders)
    if is_expected and not any(path.is_dir() or any(path.parent.glob(f"{path.name}.*")) for path in paths):
        raise ImportError(f"there is no module {name}")
