"""Lightning's actions, which say the phase."""

from tracelamp.common import lightning_actions
from tracelamp.model.stacks import Frame
from tracelamp.readers.dialects.base import Dialect


def _frame(name: str) -> Frame | None:
    phase = lightning_actions.phase_of(name)
    return Frame("annotation", name, role=phase) if phase else None


DIALECT = Dialect(frame=_frame)
