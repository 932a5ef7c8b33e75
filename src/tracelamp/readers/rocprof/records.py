"""rocprofv3's records as one process's spans. Its JSON and its database hold the same ones."""

from collections import Counter

from tracelamp.common.memo import memoized
from tracelamp.model.arrays import NONE
from tracelamp.model.devices import Device
from tracelamp.model.stacks import Frame
from tracelamp.model.trace import Kind, Process, Track
from tracelamp.readers import dialects, encoded, hardware
from tracelamp.readers.builder import TraceBuilder, not_read
from tracelamp.readers.dialects import pytorch, rocm, rocprof
from tracelamp.readers.span_rows import Described, SpanRows

Sizes = tuple[int, int, int]


class Records:
    """The host's records come first: with no HIP call traced, device work has the id of the range around its launch."""

    def __init__(self, source: str, process: Process) -> None:
        self._rows = SpanRows(source, process)
        self._ranges: dict[int, str] = {}
        self.unread: Counter[str] = Counter()

    def region(
        self, domain: str, name: str, message: str, thread: int, start: int, end: int, id: int
    ) -> None:
        track = Track(None, str(thread), f"thread {thread}")
        if domain.startswith(rocprof.RUNTIMES):
            self._rows.add(track, start, end, Described(Kind.RUNTIME, name), id)
        elif not domain.startswith("MARKER"):
            self._rows.add(track, start, end, Described(Kind.OP, name))
        elif domain.startswith(rocprof.MARKERS) and end > start and (what := _range(name, message)):
            self._ranges[id] = what.name
            self._rows.add(track, start, end, what)

    def kernel(
        self, name: str, launch: tuple[Sizes, Sizes, int], where: Track, start: int, end: int, id: int
    ) -> None:
        """`launch` is its work-items, its workgroup and its local memory."""
        self._on_a_device(_kernel(name, *launch), where, start, end, id)

    def copy(self, operation: str, size: int, where: Track, start: int, end: int, id: int) -> None:
        self._on_a_device(_copy(operation, size), where, start, end, id)

    def finish(self, devices: dict[str, Device]) -> TraceBuilder:
        builder = self._rows.finish()
        builder.devices = devices
        builder.findings += not_read(self.unread)
        return builder

    def _on_a_device(self, what: Described, where: Track, start: int, end: int, id: int) -> None:
        if (around := self._ranges.get(id)) is not None:
            frame = Frame("op", around, category=dialects.category_of(around, False))
            what = what._replace(origin=self._rows.builder.stacks.push(NONE, frame))
        self._rows.add(where, start, end, what, id if around is None else NONE)


@memoized
def track(device: object, stream: int | None, queue: int | None = None) -> Track:
    """Releases that do not know a kernel's stream give 0. Its hardware queue runs in order too."""
    name = f"queue {queue}" if queue and not stream else f"stream {stream or 0}"
    return Track(str(device), name.removeprefix("stream "), name)


def device(name: object, units: object, memory: object, target: object) -> Device:
    """`target` is 90402 for gfx942."""
    version = (target // 10_000, target // 100 % 100) if type(target) is int and target > 0 else (None, None)
    return hardware.described(name, units, memory, *version)


@memoized
def _range(call: str, message: str) -> Described | None:
    is_free = bool(rocprof.FREE_RANGE.match(call))
    if call.startswith("roctx") and not (is_free or rocprof.NESTED_RANGE.match(call)):
        return None
    name, sequence, shape = pytorch.nvtx_range(message or call)
    kind = Kind.ANNOTATION if pytorch.is_annotation(name) else Kind.OP
    return Described(kind, name, NONE if sequence is None else sequence, shape, is_free=is_free)


@memoized
def _kernel(name: str, items: Sizes, workgroup: Sizes, local_bytes: int) -> Described:
    facts: dict[str, float | str] = {}
    if min(*items, *workgroup) > 0:
        grid = [-(-count // size) for count, size in zip(items, workgroup, strict=True)]
        facts = {"grid": str(grid), "block": str(list(workgroup)), "shared_memory": local_bytes % 2**48}
    return Described(
        Kind.KERNEL, name.removesuffix(rocm.KERNEL_SUFFIX) or "kernel", attributes=encoded.encode(facts)
    )


@memoized
def _copy(operation: str, size: int) -> Described:
    facts = {"bytes": size} if 0 < size < 2**56 else {}
    return Described(Kind.MEMCPY, rocprof.copy_name(operation), attributes=encoded.encode(facts))
