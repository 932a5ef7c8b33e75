"""Names what holds the host on the critical path."""

from collections import Counter
from dataclasses import dataclass
from glob import escape

from tracelamp.model.owners import NO_CALL, PYTHON, UNOWNED
from tracelamp.model.selection import Condition
from tracelamp.model.summary import Works, grouped


@dataclass
class HostCause:
    name: str
    call: str | None
    line: str | None
    time_ns: int
    conditions: tuple[Condition, ...]  # Empty for time in no span and on no line.


def host_causes(works: Works) -> list[HostCause]:
    """The longest first. A runtime call is one cause wherever it is made, an operator one for each line."""
    times: Counter[tuple[tuple[str, str], ...]] = Counter()
    lines: dict[tuple[tuple[str, str], ...], Counter[str]] = {}
    for (call, op, line, within), (time, _) in grouped(works, ("call", "op", "line", "range")).items():
        owners = {"call": call} if call != NO_CALL else {"call": call, "op": op, "line": line}
        if call == NO_CALL and op == PYTHON and line in UNOWNED:
            owners["range"] = within
        times[key := tuple(owners.items())] += time
        lines.setdefault(key, Counter())[line] += time
    return [_cause(dict(key), time, lines[key].most_common(1)[0][0]) for key, time in times.most_common()]


def _cause(owners: dict[str, str], time: int, line: str) -> HostCause:
    named = {key: name for key, name in owners.items() if name not in UNOWNED}
    name = (
        named.get("call")
        or named.get("op")
        or ("Python" if "range" not in named else f"the range {named['range']}")
    )
    conditions = tuple(Condition(key, escape(owner)) for key, owner in owners.items()) if named else ()
    return HostCause(
        name if named else "code that the trace does not show",
        named.get("call"),
        None if line in UNOWNED else line,
        time,
        conditions,
    )
