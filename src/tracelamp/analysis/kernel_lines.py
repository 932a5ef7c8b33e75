"""Which line to name for device work, and how to get one where the trace has none that helps."""

from tracelamp.common.text import fitted
from tracelamp.model.meanings import Meaning
from tracelamp.model.summary import Works, grouped, heaviest
from tracelamp.readers.dialects.pytorch import short_kernel

_LONGEST_NAME = 48


def helpful_line(works: Works) -> str | None:
    """The line that replays a graph is not that of any of its kernels."""
    return None if is_mostly_uncaptured(works) else heaviest(works, "line")


def how_to_get_a_line(works: Works) -> str:
    """Empty where the trace has one."""
    if is_mostly_uncaptured(works):
        return "For its line, record the graph's capture too, or turn graphs off."
    lacks_origins = any(
        not window.process.is_ours or any(at.code == "compiled-lines-missing" for at in window.findings)
        for window, _ in works
    )
    if lacks_origins and _is_most(_ending_in(works, Meaning.GENERATED), works):
        return "It is compiled: for the model's own line, record with tracelamp run --compiled-lines."
    if (
        all(window.lines == "none" and not window.fused_ops for window, _ in works)
        and heaviest(works, "program") is None
    ):
        return "For its line, record with tracelamp run."
    return ""


def is_mostly_uncaptured(works: Works) -> bool:
    return _is_most(_ending_in(works, Meaning.UNCAPTURED), works)


def heaviest_kernel(works: Works) -> str:
    """With its category, to name in place of a line."""
    times = grouped(works, ("category", "kernel"))
    category, kernel = max(sorted(times), key=times.__getitem__)
    return f"the {category} kernel {kernel_name(kernel)}"


def kernel_name(name: str) -> str:
    return fitted(short_kernel(name), _LONGEST_NAME)


def _ending_in(works: Works, meaning: Meaning) -> Works:
    wanted = int(meaning)
    return [
        (window, work.take(window.stacks.ending_in(lambda frame: bool(frame.meaning & wanted))[work.stack]))
        for window, work in works
    ]


def _is_most(part: Works, whole: Works) -> bool:
    return 2 * sum(int(work.time.sum()) for _, work in part) > sum(int(work.time.sum()) for _, work in whole)
