"""The status and stacks of a live job's processes."""

from typing import Any, TextIO

from tracelamp.common.findings import some_of
from tracelamp.common.sockets import Message
from tracelamp.common.text import duration, printable

_PUBLIC = (
    "rank",
    "host",
    "pid",
    "state",
    "paused",
    "steps_finished",
    "in_step",
    "stage",
    "since_ns",
    "windows",
)


def as_json(statuses: list[Message]) -> dict[str, Any]:
    ranks = [
        {key: status.get(key) for key in _PUBLIC}
        | ({"threads": status["threads"]} if "threads" in status else {})
        for status in statuses
    ]
    return {"schema": 1, "ranks": ranks, "findings": []}


def write(out: TextIO, statuses: list[Message]) -> None:
    """Ranks with the same stacks are shown once, so that the odd one stands out."""
    alike: dict[tuple[str, ...], list[str]] = {}
    for status in statuses:
        name = f"process {status['pid']}" if status["rank"] is None else f"rank {status['rank']}"
        print(printable(f"{name}: {_described(status)}"), file=out)
        if "threads" in status:
            alike.setdefault(tuple(_stack_lines(status["threads"])), []).append(name)
    for lines, names in sorted(alike.items(), key=lambda item: len(item[1])):
        print(f"\n{some_of(names)}:", *map(printable, lines), sep="\n", file=out)


def _described(status: Message) -> str:
    facts, finished = [status["state"]], status.get("steps_finished")
    if status.get("paused"):
        facts.append(f"paused ({', '.join(status['paused'])})")
    stage = f" ({status['stage']})" if status.get("stage") else ""
    if "in_step" not in status:
        facts += [f"last logged step {finished - 1}"] if finished else []
    elif status["in_step"]:
        facts.append(f"in step {finished}{stage} for {duration(status['since_ns'])}")
    else:
        facts.append(
            f"step {finished - 1}{stage} ended {duration(status['since_ns'])} ago"
            if finished
            else "no step yet"
        )
    return ", ".join([*facts, f"pid {status['pid']}"])


def _stack_lines(threads: list[Message]) -> list[str]:
    lines = []
    for thread in threads:
        lines.append(f"  {thread['name']}, at {thread['line']}")
        lines += [f"    {at['line']} in {at['function']}  {at['source']}".rstrip() for at in thread["frames"]]
    return lines or [
        "  Its stacks could not be read. Ask on its own host, and continue it first if it is suspended."
    ]
