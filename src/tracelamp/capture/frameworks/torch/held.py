"""What held the memory as a job ran out of it: by kind, and by the variables that keep it."""

import linecache
import re
from collections import Counter
from collections.abc import Iterator
from types import FrameType, ModuleType
from typing import Any

from tracelamp.capture.frameworks.torch.devices import device_in_use
from tracelamp.capture.frameworks.torch.tensors import (
    CONTAINERS,
    Address,
    blocks_of,
    census,
    saved_for_backward,
    tensors_in,
)
from tracelamp.capture.runtime.frames import Code
from tracelamp.capture.runtime.source import source_line
from tracelamp.common.runfolder import MEMORY_KINDS, HeldMemory, Holder
from tracelamp.common.text import encodable

_MOST_HOLDERS = 5
_MOST_ATTRIBUTES = 100_000
_ADDS_TO = (
    r"^[^#]*?\b{}(\[.*\]\s*=(?!=)|(\[.*\])?(\s*\+=|\.(append(left)?|extend|insert|setdefault|update)\())"
)


def held_memory(
    torch: Any,
    frames: list[FrameType],
    working_folder: str,
    totals: tuple[int, int] | None,
    *,
    on_the_host: bool,
) -> HeldMemory:
    """`totals` is what the accelerator's allocator has allocated and reserved."""
    name = None if on_the_host else device_in_use(torch)
    device = f"device {getattr(torch, name).current_device()}" if name else "CPU"
    blocks = {at: known for at, known in census(torch, with_graphs=True).items() if at[0] == device}
    by_kind = Counter(dict.fromkeys(MEMORY_KINDS, 0))
    for size, kind in blocks.values():
        by_kind[kind] += size
    allocated, reserved = totals if name and totals else (0, None)
    by_kind["unknown"] += max(allocated - by_kind.total(), 0)
    loose = {at: size for at, (size, kind) in blocks.items() if kind in ("activations", "unknown")}
    return HeldMemory(device, dict(by_kind), reserved, _holders(torch, frames, loose, working_folder))


def _holders(
    torch: Any, frames: list[FrameType], loose: dict[Address, int], working_folder: str
) -> list[Holder]:
    """Each block counts once. Containers go first, since a leak's last tensor has a variable of its own too."""
    holders, visited = [], set[Any]()
    for name, value, frame in sorted(
        _variables(frames), key=lambda at: issubclass(type(at[1]), torch.Tensor)
    ):
        tensors = list(tensors_in(torch, value))
        kept = [*tensors, *saved_for_backward(torch, tensors, visited)] if tensors else []
        sizes = [loose.pop(at) for tensor in kept for at in blocks_of(torch, tensor) if at in loose]
        if sizes:
            holders.append((Holder(encodable(name), sum(sizes), len(sizes)), frame))
    holders = sorted(holders, key=lambda pair: -pair[0].bytes)[:_MOST_HOLDERS]
    for holder, frame in holders:
        _find_line(holder, [frame, *frames], working_folder)
    return [holder for holder, _ in holders]


def _variables(frames: list[FrameType]) -> Iterator[tuple[str, object, FrameType]]:
    """Those of the frames and their modules, and the attributes of their objects, three deep."""
    waiting = [
        (name, value, frame, 0)
        for frame in frames
        for scope in (frame.f_locals, frame.f_globals)
        for name, value in list(scope.items())
        if type(name) is str and not name.startswith("__")
    ]
    seen = set()
    for name, value, frame, depth in waiting:
        if id(value) in seen or issubclass(type(value), (type, ModuleType)):
            continue
        seen.add(id(value))
        yield name, value, frame
        if name.endswith("._modules") and isinstance(value, dict):
            name, attributes = name.removesuffix("._modules"), value
        elif depth < 3 and type(value).__dictoffset__ and not issubclass(type(value), CONTAINERS):
            attributes, depth = _attributes(value), depth + 1
        else:
            continue
        if len(waiting) < _MOST_ATTRIBUTES:
            waiting += [(f"{name}.{key}", inner, frame, depth) for key, inner in list(attributes.items())]


def _attributes(value: object) -> dict[str, Any]:
    try:
        return dict(object.__getattribute__(value, "__dict__"))
    except Exception:
        return {}


def _find_line(holder: Holder, frames: list[FrameType], working_folder: str) -> None:
    """By its text: the line that adds to a variable of that name, where there is only one."""
    adds = re.compile(_ADDS_TO.format(re.escape(holder.name.rpartition(".")[2])))
    for code in dict.fromkeys(map(Code.of, frames)):
        lines = [at for at, text in enumerate(linecache.getlines(code.file), 1) if adds.match(text)]
        if len(lines) == 1:
            holder.line = encodable(f"{code.classify(working_folder)[1]}:{lines[0]}")
            holder.source = source_line(code.file, lines[0]).strip()
            return
