"""Steps and stages in SGLang's scheduler."""

from typing import Any

from tracelamp.capture.frameworks.base import Framework
from tracelamp.capture.frameworks.stages import StageHook, attach_stage_hook
from tracelamp.common.stages import DECODE, MIXED, PREFILL, stage_name


class Sglang(Framework):
    def attach(self) -> None:
        attach_stage_hook(self, SchedulerHook)


class SchedulerHook(StageHook):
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
