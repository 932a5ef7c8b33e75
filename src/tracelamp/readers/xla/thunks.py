"""Finds the device work in an XSpace, once each, and gives it owners."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from tracelamp.common.findings import Finding, some_of
from tracelamp.model.arrays import NONE, Array, Interner, group
from tracelamp.model.owners import COMPILER_INSERTED, NO_METADATA
from tracelamp.model.trace import FusedOp, Kind, Track
from tracelamp.readers import encoded
from tracelamp.readers.builder import TraceBuilder
from tracelamp.readers.dialects import rocm, xla
from tracelamp.readers.xla import origins
from tracelamp.readers.xla.events import ABSENT
from tracelamp.readers.xla.hlo import CONTAINERS, Origin, Program
from tracelamp.readers.xla.planes import EventKind, Plane, Space

_HLO_TEXT = re.compile(r"%?([^\s=]+) = ")
_ANNOTATED = re.compile(r"\b(hlo_op|hlo_module|program_id)=([^,#]+)")
_MODULE_ID = re.compile(r"(.*)\((\d+)\)")
_NUMBERED = re.compile(r"[._]\d+$")
_DESCRIBING = ("hlo_op", "hlo_module", "tf_op", "name", "annotation")
_DETAILS = ("kernel_details", "memcpy_details", "memset_details")


class _Thunk(NamedTuple):
    name: int
    kind: int
    stack: int
    program: int
    cost: int = NONE
    shape: int = NONE
    attributes: int = NONE


@dataclass
class Thunks:
    """Columns for all device work, with what is needed to tell the runs of its programs apart."""

    programs: list[str]
    columns: dict[str, Array]  # A builder's, and also program and run_id.


def is_device(plane: Plane) -> bool:
    return plane.name.startswith("/device:") and not plane.name.startswith("/device:CUSTOM")


def cpu_thunks(space: Space, plane: Plane) -> Array:
    """On a GPU job the host has events named for instructions too, but there they are launches."""
    named = (plane.stat("hlo_op") != ABSENT) & (plane.stat("correlation_id") == ABSENT)
    chosen: Array = named & (plane.stat("run_id") != ABSENT) if any(map(is_device, space.planes)) else named
    return chosen


def read(space: Space, builder: TraceBuilder, working_folder: str) -> Thunks:
    reader = _Reader(space, builder, working_folder)
    parts = [reader.columns(plane, rows) for plane, rows in _work(space) if len(rows)]
    reader.note_findings()
    names = parts[0] if parts else ()
    return Thunks(
        list(reader.programs), {name: np.concatenate([part[name] for part in parts]) for name in names}
    )


def _work(space: Space) -> Iterator[tuple[Plane, Array]]:
    """A device's other lines repeat this time under other names."""
    for plane in space.planes:
        if not is_device(plane):
            yield plane, np.flatnonzero(cpu_thunks(space, plane))
        elif (streams := plane.on_lines("Stream #")).any():
            yield plane, np.flatnonzero(streams)
        else:
            yield plane, np.flatnonzero(plane.on_lines("XLA Ops", "Sparse Core Ops"))


class _Reader:
    def __init__(self, space: Space, builder: TraceBuilder, working_folder: str) -> None:
        self.programs: Interner[str] = Interner()
        self._builder, self._texts = builder, list(space.texts)
        self._origins = origins.Origins(builder.stacks, working_folder)
        self._stored = {
            kind.name: stored
            for plane in space.planes
            for kind in plane.kinds
            if isinstance(stored := kind.stats.get("Hlo Proto"), bytes)
        }
        self._module_of_id = {int(at[2]): name for name in self._stored if (at := _MODULE_ID.fullmatch(name))}
        for kind in (kind for plane in space.planes if is_device(plane) for kind in plane.kinds):
            if len(kind.name) < 300 and (at := _MODULE_ID.fullmatch(kind.name)):
                self._module_of_id.setdefault(int(at[2]), kind.name)
        self._parsed: dict[str, Program | None] = {}
        self._without_lines: dict[str, bool] = {}
        self._hidden = 0

    def columns(self, plane: Plane, rows: Array) -> dict[str, Array]:
        described = [
            plane.columns["kind"][rows],
            *(plane.stat(name)[rows] for name in (*_DESCRIBING, "program_id")),
        ]
        distinct, samples = group(*(np.unique(column, return_inverse=True)[1] for column in described))
        thunks = []
        for kind, *texts, program_id in zip(*(column[samples].tolist() for column in described), strict=True):
            stats = {
                name: self._texts[at]
                for name, at in zip(_DESCRIBING, texts, strict=True)
                if 0 <= at < len(self._texts)
            }
            ids = {} if program_id == ABSENT else {"program_id": program_id}
            thunks.append(self._thunk(plane.kinds[kind], {**plane.kinds[kind].stats, **stats, **ids}))
        name, kind, stack, program, cost, shape, offloads = np.array(thunks, np.int32)[distinct].T

        line, ordinal = plane.columns["line"][rows], np.maximum(plane.stat("device_ordinal")[rows], 0)
        track, samples = group(line, np.minimum(ordinal, 2**20))
        tracks = [
            Track(
                plane.name.removeprefix("/device:") if is_device(plane) else f"CPU:{ordinal[at]}",
                *plane.lines[line[at]],
            )
            for at in samples
        ]
        correlation = plane.stat("correlation_id")[rows]
        return {
            "track": self._builder.tracks.numbers(tracks)[track],
            "start": plane.columns["start"][rows],
            "duration": plane.columns["duration"][rows],
            "kind": kind,
            "name": name,
            "stack": stack,
            "cost": cost,
            "shape": shape,
            "attributes": np.maximum(self._attributes(plane, rows), offloads),
            "correlation": np.where(correlation == ABSENT, NONE, correlation),
            "program": program,
            "run_id": plane.stat("run_id")[rows],
        }

    def _attributes(self, plane: Plane, rows: Array) -> Array:
        details, which = np.unique(
            np.max([plane.stat(name)[rows] for name in _DETAILS], 0), return_inverse=True
        )
        texts = (
            encoded.encode(xla.launch_facts(self._texts[at])) if 0 <= at < len(self._texts) else ""
            for at in details.tolist()
        )
        column: Array = np.array([self._builder.names[text] if text else NONE for text in texts], np.int32)[
            which
        ]
        return column

    def _thunk(self, event: EventKind, stats: dict[str, object]) -> _Thunk:
        stats = {**dict(_ANNOTATED.findall(str(stats.get("annotation", "")))), **stats}
        name, module, instruction = self._identify(event, stats)
        program = self._program(module)
        known = program if program and instruction in program else None
        if instruction == name and (
            known.is_container(name) if known else _NUMBERED.sub("", name) in CONTAINERS
        ):
            return _Thunk(self._builder.names[name], Kind.DEVICE_MARK, NONE, self.programs[module])

        origin = known.origin(instruction) if known else Origin("", ())
        if not origin.stack:
            stated = _stated_origin(stats)
            origin = Origin(origin.op_name or stated.op_name, stated.stack)
        if instruction:
            self._without_lines[module] = self._without_lines.get(module, True) and not origin.stack
        op, flops, moved = (
            origins.split(origin.op_name)[1] or name,
            stats.get("flops"),
            stats.get("bytes_accessed"),
        )
        category = xla.category(origin.op_name.rpartition("/")[2], str(stats.get("hlo_category", "")), flops)
        stack = self._stack(module, known, origin, category) if instruction or origin.op_name else NONE
        if known:
            self._list_contents(name, module, known.contents(instruction))

        stored_type = xla.ELEMENT_TYPES.get(known.element_type(instruction), "") if known else ""
        texts = (
            encoded.encode(xla.cost(op, category, event.name, flops, moved)),
            encoded.inputs("", xla.dtype(stored_type) or xla.result_dtype(event.name)),
            encoded.encode(xla.offload_facts(event.name, moved)),
        )
        number, names = self.programs[module] if instruction else NONE, self._builder.names
        return _Thunk(
            names[name], xla.thunk_kind(name), stack, number, *(names[at] if at else NONE for at in texts)
        )

    def _identify(self, event: EventKind, stats: dict[str, object]) -> tuple[str, str, str]:
        """Its name, its program's key and its instruction. The last two are empty where nothing says."""
        written = _HLO_TEXT.match(event.name)
        name = written[1] if written else event.name
        instruction = str(stats.get("hlo_op") or (name if written or "hlo_category" in stats else ""))
        module = self._module(str(stats.get("hlo_module", "")), stats.get("program_id"))
        if not instruction and not module and "fusion" in name:  # ROCm drops some kernels' annotations.
            homes = [(at, guess) for at in self._stored for guess in self._fusions_named(name, at)]
            module, instruction = homes[0] if len(homes) == 1 else ("", "")
        if instruction.startswith("command_buffer") and self._program(module):
            guesses = self._fusions_named(name, module)
            self._hidden += not guesses
            instruction = guesses[0] if guesses else instruction
        return name, module, instruction

    def _fusions_named(self, kernel: str, module: str) -> list[str]:
        """A kernel is named for its fusion, with a dot turned into an underscore."""
        plain = kernel.removesuffix(rocm.KERNEL_SUFFIX)
        guesses = dict.fromkeys([plain, re.sub(r"_(\d+)$", r".\1", plain)])
        return [guess for guess in guesses if guess in (self._program(module) or ())]

    def _stack(self, module: str, program: Program | None, origin: Origin, category: str) -> int:
        if program and program.only_copies and self._origins.working_folder:
            return NONE  # In our own windows, the call that ran a bare copy has a line.
        nameless = COMPILER_INSERTED if not program or program.has_metadata else NO_METADATA
        return self._origins.stack(module, origin, nameless, category)

    def _list_contents(self, fusion: str, module: str, parts: list[Origin]) -> None:
        program = origins.program_name(module)
        self._builder.fused_ops += [
            FusedOp(program, fusion, origins.split(part.op_name)[1], self._origins.line(part))
            for part in parts
        ]

    def _module(self, name: str, program_id: object) -> str:
        """Its key among the stored programs. Ids are unsigned, and sometimes arrive signed."""
        if isinstance(program_id, int) or str(program_id).isdecimal():
            number = int(str(program_id)) % 2**64
            return f"{name}({number})" if name else self._module_of_id.get(number, "")
        return next((stored for stored in self._stored if origins.program_name(stored) == name), name)

    def _program(self, module: str) -> Program | None:
        if module not in self._parsed:
            try:
                self._parsed[module] = Program(self._stored[module]) if module in self._stored else None
            except DecodeError:
                self._parsed[module] = None
        return self._parsed[module]

    def note_findings(self) -> None:
        self._builder.fused_ops = list(dict.fromkeys(self._builder.fused_ops))
        if not all(self._without_lines.values()):
            self._builder.lines = "exact"
        # A program that only copies its argument has nothing to say where it came from.
        trivial = {module for module, known in self._parsed.items() if known and known.only_copies}
        bare = [
            origins.program_name(at)
            for at, lacks in self._without_lines.items()
            if lacks and at not in trivial
        ]
        if bare:
            self._builder.findings.append(Finding("no-hlo-metadata", len(bare), some_of(filter(None, bare))))
        if self._hidden:
            self._builder.findings.append(Finding("command-buffers", self._hidden))


def _stated_origin(stats: dict[str, object]) -> Origin:
    """From the event's own stats, for where its program is absent or has no lines."""
    source = origins.places(str(stats.get("source_stack") or stats.get("source") or ""))
    innermost = origins.places(str(stats.get("source", "")))
    names = [str(stats.get(key, "")) for key in ("name", "tf_op")]
    names.append(_tensorflow_op(str(stats.get("annotation", ""))))
    op_name = next((name for name in names if "/" in name or ":" in name[:-1]), "")
    return Origin(op_name, source[::-1] if innermost and source[:1] == innermost else source)


def _tensorflow_op(annotation: str) -> str:
    """The outermost level of `scope/op:Type#arguments#::inner level`."""
    return annotation.partition("#")[0].partition("::")[0]
