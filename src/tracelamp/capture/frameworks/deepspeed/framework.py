"""Steps under DeepSpeed, whose ZeRO calls torch's optimizer once for each group or sub-group of parameters."""

import sys
from functools import partial
from typing import Any

from tracelamp.capture.frameworks.base import Framework
from tracelamp.capture.frameworks.torch.framework import Torch
from tracelamp.capture.frameworks.torch.optimizers import OptimizerHook
from tracelamp.capture.runtime.patches import Patches


class DeepSpeed(Framework):
    def attach(self) -> None:
        self.once_imported("deepspeed", partial(self.hook, "steps from DeepSpeed", self._listen))

    def _listen(self) -> "EngineHook | None":
        optimizers = self.host.framework(Torch).optimizers
        if optimizers is None:  # That has a finding of its own.
            return None
        return EngineHook(sys.modules["deepspeed"].DeepSpeedEngine, optimizers)


class EngineHook(Patches):
    """The engine counts as the optimizer. Its `step` runs for every micro-batch, so we hear the method inside."""

    def __init__(self, engine: type, optimizers: OptimizerHook) -> None:
        super().__init__()

        def entered(instance: Any, *args: Any, **kwargs: Any) -> Any:
            optimizers.mute()
            return instance

        def updated(instance: Any) -> None:
            optimizers.unmute()
            optimizers.report(instance)

        self.around(engine, "_take_model_step", entered, updated)
        # Some releases step the optimizer once as they set up, to allocate its state.
        self.around(engine, "_configure_optimizer", entered, lambda instance: optimizers.unmute())
