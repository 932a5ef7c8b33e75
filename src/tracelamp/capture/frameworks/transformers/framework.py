"""transformers' hooks. Its training loops need none beyond torch's."""

import sys
from pathlib import Path

from tracelamp.capture.frameworks.base import Framework
from tracelamp.capture.frameworks.stages import attach_stage_hook
from tracelamp.capture.frameworks.transformers.generation import ContinuousBatchingHook, GenerateHook


class Transformers(Framework):
    def attach(self) -> None:
        attach_stage_hook(self, GenerateHook)
        attach_stage_hook(self, ContinuousBatchingHook, is_expected=_has_continuous_batching)


def _has_continuous_batching() -> bool:
    folders = getattr(sys.modules["transformers"], "__path__", ())
    return any(any(Path(folder).glob("generation/continuous*")) for folder in folders)
