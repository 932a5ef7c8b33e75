"""Which line of source each instruction of a compiled program serves."""

import math
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tracelamp.readers.xla.protos import hlo, text

CONTAINERS = frozenset({"while", "call", "conditional"})

# What an instruction costs for each element, to choose the part of a fusion that has its time.
_FREE = frozenset(
    {"parameter", "constant", "bitcast", "reshape", "tuple", "get-tuple-element", "fusion", "call"}
)
_COSTS = {
    **dict.fromkeys(["broadcast", "slice", "dynamic-slice", "dynamic-update-slice", "iota", "convert"], 0.25),
    **dict.fromkeys(["divide", "sqrt", "rsqrt", "remainder", "gather", "scatter"], 4),
    **dict.fromkeys(["exponential", "exponential-minus-one", "log", "log-plus-one", "logistic", "power"], 10),
    **dict.fromkeys(["tanh", "sine", "cosine", "tan", "erf", "atan2", "cbrt", "sort"], 10),
}
_MOST_SEARCHED = 20_000


class Place(NamedTuple):
    path: str
    function: str
    line: int


class Origin(NamedTuple):
    op_name: str
    stack: tuple[Place, ...]  # From the outermost call.
    inferred: bool = False


@dataclass(eq=False)
class _Instruction:
    opcode: str
    elements: int
    origin: Origin
    element_type: int
    operands: list["_Instruction"] = field(default_factory=list)
    users: list["_Instruction"] = field(default_factory=list)
    inside: list["_Instruction"] = field(default_factory=list)  # The instructions of what it calls.
    callers: list["_Instruction"] = field(default_factory=list)


class Program:
    def __init__(self, serialised: bytes) -> None:
        module = hlo.Proto.FromString(serialised).module
        self._index, self._stacks = module.frames, dict[int, tuple[Place, ...]]()
        self._named: dict[str, _Instruction] = {}
        self._direct: dict[_Instruction, Origin] = {}
        members: dict[int, list[_Instruction]] = {}
        calls: list[tuple[_Instruction, int]] = []
        for computation in module.computations:
            by_id = {}
            for stored in computation.instructions:
                made = _Instruction(
                    text(stored.opcode),
                    _elements(stored.shape),
                    self._origin(stored.metadata),
                    (stored.shape.parts or [stored.shape])[0].element_type,
                )
                by_id[stored.id] = self._named[text(stored.name)] = made
                calls += [(made, called) for called in stored.called]
            for stored in computation.instructions:
                made = by_id[stored.id]
                made.operands = [by_id[operand] for operand in stored.operands if operand in by_id]
                for operand in made.operands:
                    operand.users.append(made)
            members[computation.id] = list(by_id.values())
        for caller, called in calls:
            caller.inside += members.get(called, [])
            for member in members.get(called, []):
                member.callers.append(caller)
        self.has_lines = any(instruction.origin.stack for instruction in self._named.values())
        self.only_copies = all(at.opcode in _FREE or at.opcode == "copy" for at in self._named.values())
        self.has_metadata = self.has_lines or any(at.origin.op_name for at in self._named.values())

    def __contains__(self, name: str) -> bool:
        return name in self._named

    def is_container(self, name: str) -> bool:
        return self._named[name].opcode in CONTAINERS

    def element_type(self, name: str) -> int:
        """Of its result."""
        return self._named[name].element_type

    def contents(self, name: str) -> list[Origin]:
        """The distinct operations inside a fusion, the costliest first."""
        costs = self._costs(self._named[name]) if self._named[name].opcode == "fusion" else Counter()
        return [origin for origin, _ in costs.most_common()]

    def origin(self, name: str) -> Origin:
        """Its own line if it has one. Otherwise that of the nearest instruction that it serves."""
        instruction = self._named[name]
        own = self._own(instruction)
        if own.stack or not self.has_lines:
            return own
        served = next((found for near in _neighbours(instruction) if (found := self._own(near)).stack), None)
        if served is None:
            return own
        return Origin(own.op_name if "/" in own.op_name else served.op_name, served.stack, inferred=True)

    def _own(self, instruction: _Instruction) -> Origin:
        """A fusion counts once: to the line that does most of its work, and that line's costliest operation."""
        if instruction.opcode != "fusion":
            return instruction.origin
        if instruction not in self._direct:
            costs, by_line = self._costs(instruction), Counter[tuple[Place, ...]]()
            for origin, cost in costs.items():
                by_line[origin.stack] += cost
            ranked = sorted(
                costs, key=lambda at: (bool(at.stack), by_line[at.stack], costs[at]), reverse=True
            )
            self._direct[instruction] = next(
                (at for at in [*ranked, instruction.origin] if at.stack), None
            ) or next((at for at in [*ranked, instruction.origin] if at.op_name), instruction.origin)
        return self._direct[instruction]

    def _costs(self, fusion: _Instruction) -> Counter[Origin]:
        costs: Counter[Origin] = Counter()
        waiting, seen = list(reversed(fusion.inside)), set(fusion.inside)
        for part in waiting:
            if part.opcode in ("fusion", "call"):
                waiting += [inner for inner in part.inside if inner not in seen]
                seen.update(part.inside)
            elif part.opcode not in _FREE and (part.origin.stack or part.origin.op_name):
                costs[part.origin] += _cost(part)
        return costs

    def _origin(self, metadata: hlo.Metadata) -> Origin:  # type: ignore[name-defined]
        stack = self._stack(metadata.frame)
        if not stack and metadata.file:
            stack = (Place(text(metadata.file), "", metadata.line),)
        return Origin(text(metadata.op_name) or text(metadata.op_type), stack)

    def _stack(self, frame: int) -> tuple[Place, ...]:
        """All ids count from 1, and 0 is unset."""
        if frame not in self._stacks:
            index, places, seen, at = self._index, [], set(), frame
            while 0 < at <= len(index.frames) and at not in seen:
                seen.add(at)
                number, at = index.frames[at - 1].location, index.frames[at - 1].parent
                where = index.locations[number - 1] if 0 < number <= len(index.locations) else None
                if where and 0 < where.file <= len(index.files):
                    function = (
                        index.functions[where.function - 1]
                        if 0 < where.function <= len(index.functions)
                        else b""
                    )
                    places.append(Place(text(index.files[where.file - 1]), text(function), where.line))
            self._stacks[frame] = tuple(reversed(places))
        return self._stacks[frame]


def _elements(shape: hlo.Shape) -> int:  # type: ignore[name-defined]
    return max(1, min(math.prod((shape.parts[0] if shape.parts else shape).dimensions), 2**62))


def _cost(part: _Instruction) -> int:
    inputs = [operand.elements for operand in part.operands] or [part.elements]
    if part.opcode in ("dot", "convolution"):  # For matrices this is 2·m·k·n.
        return 2 * math.isqrt(math.prod(inputs[:2]) * part.elements)
    elements = max(inputs) if part.opcode.startswith("reduce") else part.elements
    return math.ceil(elements * _COSTS.get(part.opcode, 1))


def _neighbours(start: _Instruction) -> Iterator[_Instruction]:
    """Nearest first: what uses its result, then what made its input, then what is around any of those."""
    reached = [start]
    for relations in (("users",), ("operands",), ("callers", "users", "operands")):
        waiting = deque(reached if len(relations) > 1 else [start])
        seen = set(waiting)
        while waiting and len(seen) < _MOST_SEARCHED:
            current = waiting.popleft()
            for near in (
                near for relation in relations for near in getattr(current, relation) if near not in seen
            ):
                seen.add(near)
                reached.append(near)
                waiting.append(near)
                if near.opcode != "parameter":
                    yield near
