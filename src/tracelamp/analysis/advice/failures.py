"""What is said of a job that failed, or whose memory grows."""

import signal
from contextlib import suppress

from tracelamp.analysis.advice.found import Advice
from tracelamp.analysis.failure import Failed, OutOfMemory
from tracelamp.analysis.growth import Growth
from tracelamp.analysis.top import source_of
from tracelamp.analysis.view import View
from tracelamp.common.text import at_line, fitted, plural, size

_LONGEST_MESSAGE = 120
_LEAST_SHARE_LISTED = 0.01
_CAUSES = {
    "leak": (
        "a leak",
        "Something keeps tensors from each step. Keep fewer, store .item() instead, or clear what holds them.",
    ),
    "fragmentation": (
        "fragmentation",
        "Enough was reserved, but in pieces. Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, "
        "or pad batches to a few sizes.",
    ),
    "activations": (
        "activations",
        "Use a smaller batch with gradient accumulation, activation checkpointing or autocast. "
        "Where no backward follows, run under torch.no_grad().",
    ),
    "optimizer": (
        "optimizer state",
        "Shard the state with FSDP or ZeRO, use an 8-bit optimizer or Adafactor, or train fewer parameters. "
        "A smaller batch will not help.",
    ),
    "parameters": (
        "the model's parameters",
        "Load them in a 16-bit or quantized type, or shard them with FSDP. A smaller batch will not help.",
    ),
    "request": ("one very large request", "Check the shapes on that line, and compute it in chunks."),
    "unknown": ("", "Record with --memory to see the lines, and check what other processes hold."),
}


def lead(failed: Failed, *, has_ranks: bool) -> str:
    when = "" if failed.step is None else f" in step {failed.step}"
    cause = _CAUSES[failed.out_of_memory.cause][0] if failed.out_of_memory else ""
    if failed.exception is None:
        after = f" after {plural(failed.step, 'step')}" if failed.step else ""
        likely = f" Its memory was growing, so the likely cause is {cause}." * bool(cause)
        return f"The job failed{after}: {_status(failed.status or 0)}.{likely}"
    who = f"Rank {failed.rank}" if has_ranks and failed.rank is not None else "The job"
    if failed.out_of_memory:
        line = _leak_line(failed.out_of_memory)
        why = f" The cause is {cause}{at_line(line)}." * bool(cause)
        return f"{who} failed{when}: it ran out of memory ({failed.exception}){at_line(failed.line)}.{why}"
    said = f": {fitted(failed.message, _LONGEST_MESSAGE).rstrip('.')}" * bool(failed.message)
    return f"{who} failed{when}{at_line(failed.line)}, with {failed.exception}{said}."


def about_memory(view: View, failed: Failed, lack: OutOfMemory) -> Advice:
    said = [f"It asked for {size(lack.asked_bytes)}{at_line(failed.line)}."] if lack.asked_bytes else []
    if lack.held_bytes:
        kinds = sorted(lack.by_kind, key=lambda at: -at.bytes)
        parts = (
            f"{at.owner} {size(at.bytes)}"
            for at in kinds
            if at.bytes >= _LEAST_SHARE_LISTED * lack.held_bytes
        )
        said.append(f"Tensors held {size(lack.held_bytes)}: {', '.join(parts)}.")
    said += [f"Another {size(lack.unused_bytes)} was reserved and unused."] if lack.unused_bytes else []
    said += [_grew(lack.growth)] if lack.growth else []
    said += [
        f"The variable {at.name} keeps {size(at.bytes)}." for at in lack.holders[:1] if lack.cause == "leak"
    ]
    owned = (at for at in lack.by_line if not at.owner.startswith("["))
    said += [f"Of the recorded lines, {at.owner} held the most, {size(at.bytes)}." for at in list(owned)[:1]]
    line = _leak_line(lack) or failed.line
    sources = {at.line: at.source for at in lack.holders} | {failed.line: failed.source}
    remedy = _CAUSES[lack.cause][1]
    remedy += f" {_how_to_find(lack.growth)}" if lack.growth and not _leak_line(lack) else ""
    return Advice(
        "out-of-memory",
        " ".join(said),
        remedy,
        0,
        0.0,
        line,
        sources.get(line) or source_of(view, line),
        "run",
    )


def about_growth(growth: Growth) -> Advice:
    return Advice("memory-growth", _grew(growth), _how_to_find(growth), 0, 0.0, None, "", "run")


def _leak_line(lack: OutOfMemory) -> str | None:
    kept = (at.line for at in lack.holders[:1] if not lack.growth or 4 * at.bytes >= lack.growth.total_bytes)
    return (next(kept, None) or lack.growth_line) if lack.cause == "leak" else None


def _grew(growth: Growth) -> str:
    return (
        f"{growth.memory.capitalize()} memory grew by {size(growth.step_bytes)} a step from step {growth.first_step}, "
        f"{size(growth.total_bytes)} in all."
    )


def _how_to_find(growth: Growth) -> str:
    return f"Find the line with: tracelamp run --memory --skip {growth.first_step}"


def _status(status: int) -> str:
    with suppress(ValueError):
        if status < 0:
            return f"it was killed by {signal.Signals(-status).name}"
    return f"it exited with status {status}"
