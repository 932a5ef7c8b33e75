"""What the names that PyTorch gives its spans mean, in whichever format they arrive."""

import re

from tracelamp.common import lightning_actions
from tracelamp.common.memo import remembered
from tracelamp.model.arrays import NONE
from tracelamp.model.stacks import Frame

_STEP = re.compile(r"ProfilerStep#(\d{1,18})")
_AUTOGRAD_WRAPPER = "autograd::engine::evaluate_function: "
_BACKWARD_NODE = re.compile(r"[\w:]*Backward[0-9s]*|torch::autograd::(AccumulateGrad|CopySlices|CppNode<.*>)")
_FUSED_KERNEL = re.compile(r"(graph_\d+_)?cpp_fused\w*")
_PHASE_ANNOTATIONS = (("enumerate(DataLoader)#", "data"), ("Optimizer.", "optimizer"))


@remembered
def step_number(name: str) -> int:
    match = _STEP.fullmatch(name)
    return int(match[1]) if match else NONE


@remembered
def is_annotation(name: str) -> bool:
    """For formats in which torch's own annotations cannot be told from operators by category."""
    return name.startswith("ProfilerStep#") or _annotated_phase(name) is not None


def special_frames(names: list[str]) -> dict[int, Frame]:
    return {number: frame for number, frame in enumerate(map(_special_frame, names)) if frame is not None}


@remembered
def _special_frame(name: str) -> Frame | None:
    if name.startswith(_AUTOGRAD_WRAPPER):
        return Frame("op", name, role="backward", wraps=name.removeprefix(_AUTOGRAD_WRAPPER))
    if _BACKWARD_NODE.fullmatch(name):
        return Frame("op", name, role="backward")
    if _FUSED_KERNEL.fullmatch(name):
        return Frame("op", name, is_kernel=True)
    phase = _annotated_phase(name) or lightning_actions.phase_of(name)
    return Frame("annotation", name, role=phase) if phase else None


def _annotated_phase(name: str) -> str | None:
    return next(
        (phase for prefix, phase in _PHASE_ANNOTATIONS if name.startswith(prefix) and "#" in name), None
    )
