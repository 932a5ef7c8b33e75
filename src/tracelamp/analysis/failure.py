"""How the job failed and, if it ran out of memory, why."""

import re
from dataclasses import dataclass

from tracelamp.analysis.growth import Growth, growth
from tracelamp.analysis.view import View
from tracelamp.common.roles import owning_index
from tracelamp.common.runfolder import Failure, Holder
from tracelamp.measures.allocations import Allocations, Held, held_by
from tracelamp.model.history import Ending

_AMOUNT = r"(\d[\d,]{0,24}(?:\.\d{1,9})?)\.? ?(bytes|[kKMGTPE]i?B|B\b)"
_ASKED = re.compile(rf"allocat(?:e|ing) {_AMOUNT}")
_UNUSED = re.compile(rf"{_AMOUNT} is reserved by PyTorch but unallocated")
_ALLOCATED = re.compile(rf"{_AMOUNT} is allocated by PyTorch")
_KILLED = (-9, 137)
_FRAGMENTED = 0.1
_MOSTLY = 0.5
_LEAST_KEPT = 8


@dataclass
class OutOfMemory:
    cause: str  # leak, fragmentation, activations, optimizer, parameters, request or unknown.
    asked_bytes: int | None
    device: str | None
    held_bytes: int | None
    unused_bytes: int | None  # Reserved by the allocator, and holding no tensor.
    by_kind: list[Held]
    holders: list[Holder]
    by_line: list[Held]
    by_line_step: int | None  # The last of the window that those are from.
    growth: Growth | None
    growth_line: str | None


@dataclass
class Failed:
    rank: int | None
    exception: str | None
    message: str
    line: str | None
    source: str
    step: int | None
    status: int | None
    out_of_memory: OutOfMemory | None


def failed(view: View) -> Failed | None:
    """Where several processes failed, the first: the others usually fail because of it."""
    ending = min(view.recording.endings, key=_precedence, default=None)
    if ending is None:
        return None
    history = next((at for at in view.recording.histories if at.rank == ending.rank), None)
    failure = ending.failure
    ran_out = failure.is_out_of_memory if failure else ending.status in _KILLED
    grown = growth(history, ran_out=failure is not None) if history and ran_out else None
    if failure is None:
        lack = _out_of_memory(view, ending, Failure("", "", [], None), grown) if grown else None
        return Failed(None, None, "", None, "", ending.steps or None, ending.status, lack)
    frames = [frame for frame in failure.frames if not frame.path.startswith("tracelamp/")]
    owner = frames[owning_index([frame.role for frame in frames])] if frames else None
    return Failed(
        ending.rank,
        failure.exception,
        failure.message,
        f"{owner.path}:{owner.line}" if owner else None,
        owner.source if owner else "",
        failure.step,
        ending.status,
        _out_of_memory(view, ending, failure, grown) if ran_out else None,
    )


def _precedence(ending: Ending) -> tuple[int, ...]:
    failure = ending.failure
    # torchrun's own exception only says that a rank has gone.
    is_telling = failure is not None and (ending.rank is not None or failure.exception != "ChildFailedError")
    is_lack = failure is not None and failure.is_out_of_memory
    return not is_lack, not is_telling, ending.rank is None, ending.ended_ns or 0


def _bytes(pattern: re.Pattern[str], message: str) -> int | None:
    if (match := pattern.search(message)) is None:
        return None
    unit = match[2]
    power = 0 if unit in ("bytes", "B") else "KMGTPE".index(unit[0].upper()) + 1
    return round(float(match[1].replace(",", "")) * int((1024 if "i" in unit else 1000) ** power))


def _out_of_memory(view: View, ending: Ending, failure: Failure, grown: Growth | None) -> OutOfMemory:
    held, message = failure.held, failure.message
    found = OutOfMemory(
        "", _bytes(_ASKED, message), None, None, _bytes(_UNUSED, message), [], [], [], None, grown, None
    )
    if held:
        found.device, found.holders, found.held_bytes = held.device, held.holders, sum(held.by_kind.values())
        found.by_kind = [Held(*pair) for pair in held.by_kind.items()]
        if found.unused_bytes is None and held.reserved_bytes is not None:
            found.unused_bytes = max(held.reserved_bytes - found.held_bytes, 0)
    _add_lines(found, view, ending)
    found.cause = _cause(found, failure)
    return found


def _add_lines(found: OutOfMemory, view: View, ending: Ending) -> None:
    """From the last window: what it had alive at its end if that was the job's, or a leak's; else at its peak."""
    for at in reversed([at for at in view.selected if at.window.rank == ending.rank]):
        devices = [
            known for known in at.window.measure(Allocations).devices if found.device in (None, known.device)
        ]
        if devices:
            device, steps = devices[-1], at.window.steps
            use = next(
                use for use in Allocations.merge([at]) if (use.device == "CPU") == (device.device == "CPU")
            )
            is_last = not steps or steps[-1].number + 1 >= ending.steps
            found.growth_line = use.growth_line if use.grows_steadily else None
            found.by_line_step = steps[-1].number if steps else None
            at_its_end = held_by(at.window, device.kept, device.end_bytes, "line")
            found.by_line = at_its_end if is_last or found.growth_line else use.by_line
            return


def _cause(found: OutOfMemory, failure: Failure) -> str:
    asked, unused, kinds = (
        found.asked_bytes or 0,
        found.unused_bytes or 0,
        {at.owner: at.bytes for at in found.by_kind},
    )
    held = _bytes(_ALLOCATED, failure.message) or found.held_bytes or 0
    if unused >= max(asked, _FRAGMENTED * (held + unused), 1):
        return "fragmentation"
    keeper = next((at for at in found.holders if at.line and at.tensors >= _LEAST_KEPT), None)
    is_hoarded = (
        keeper and keeper.bytes >= _MOSTLY * (found.held_bytes or 0) and (failure.step or 0) >= _LEAST_KEPT
    )
    if found.growth or found.growth_line or is_hoarded:
        return "leak"
    sizes = {
        "activations": kinds.get("activations", 0),
        "optimizer": kinds.get("optimizer", 0),
        "parameters": kinds.get("parameters", 0),
        "unknown": kinds.get("unknown", 0) + max(held - sum(kinds.values()), 0) * (found.device != "CPU"),
    }
    largest = max(sizes, key=sizes.__getitem__)
    # The state is made in the first update, which is where a job with too much of it dies.
    if largest != "activations" and any(frame.path.startswith("torch/optim/") for frame in failure.frames):
        return "optimizer"
    if asked > held and (largest not in ("activations", "optimizer") or asked > 100 * held):
        return "request"
    return largest if sizes[largest] else "unknown"
