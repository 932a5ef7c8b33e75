"""Rules for code that is compiled again and again, or in pieces."""

from functools import partial

import numpy as np

from tracelamp.analysis.advice.found import Found, least_gain
from tracelamp.analysis.advice.job import Job
from tracelamp.analysis.compiled import compilations
from tracelamp.analysis.replay.subject import Change, Subject, without
from tracelamp.common.roles import is_framework_code
from tracelamp.common.text import duration, plural
from tracelamp.measures.breakdown import StepParts
from tracelamp.measures.graph import Link
from tracelamp.model.arrays import NONE, Array
from tracelamp.model.meanings import Meaning
from tracelamp.model.summary import Summary, heaviest
from tracelamp.model.trace import Compilation
from tracelamp.model.work import Work

# Tracing and cache misses around a compilation are not marked as part of it.
_MOST_AROUND_COMPILING = 3
_LEAST_SHARE = 0.03
_FUNCTIONS_TRIED = 3


def recompile(job: Job) -> Found | None:
    compiling = job.column(lambda window: window.measure(StepParts).compiling)
    steps = int(np.count_nonzero(compiling))
    # One compilation may be a function's first.
    if (
        not job.has_steps
        or steps < 2 * len({window.rank for window, _ in job.rows})
        or compiling.mean() < _LEAST_SHARE * job.step_ns
    ):
        return None
    calling = [(window, work.take(_compiles(window, work))) for window, work in job.work("host")]
    share = min(_MOST_AROUND_COMPILING * compiling.mean() / max(job.time(calling), 1), 1)
    causes = [cause for made in compilations(job.view) for cause in made.recompiles]
    cause = max(causes, key=lambda cause: cause.duration_ns, default=None)
    why = f", for the function at {cause.line}: {cause.reason}" if cause else ""
    return Found(
        heaviest(calling, "line"),
        f"Code is compiled again in {steps} of {job.count} steps{why}.",
        "Keep shapes, types and static values the same from step to step, by padding or dynamic=True."
        + " TORCH_LOGS=recompiles or JAX_EXPLAIN_CACHE_MISSES=1 says what changed." * (cause is None),
        lambda subject: Change(host=1 - share * _compiles(subject.window, subject.host)),
        _LEAST_SHARE * job.step_ns,
    )


def graph_break(job: Job) -> Found | None:
    breaks = [(made, cause) for made in compilations(job.view) for cause in made.graph_breaks]
    if not breaks:
        return None
    fixes = {made.function: partial(_as_one_graph, made) for made, _ in breaks}
    gains = {function: job.gain_ns(fixes[function]) for function in list(fixes)[:_FUNCTIONS_TRIED]}
    made, cause = max(breaks, key=lambda pair: (gains.get(pair[0].function, 0), pair[1].duration_ns))
    others = len({at.line for _, at in breaks}) - 1
    return Found(
        cause.line,
        f"torch.compile splits {made.function} here: {cause.reason.rstrip('.')}."
        + f" Compiling the rest took {duration(cause.duration_ns)}." * bool(cause.duration_ns)
        + f" It breaks at {plural(others, 'other line')} too." * bool(others),
        "Move this out of the compiled function, or write it with tensors, as torch.where does for a branch. "
        "fullgraph=True then keeps the graph whole.",
        fixes[made.function],
        least_to_lead_ns=least_gain(job, 0.05),
        source=cause.source,
    )


def _as_one_graph(made: Compilation, subject: Subject) -> Change:
    """Takes out what runs in that function between its graphs, with the waits for the device there."""
    stacks, name = subject.window.stacks, made.function.rpartition(".")[2]
    path = made.line.rpartition(":")[0]
    in_function = stacks.ending_in(lambda frame: frame.path == path and frame.name.rpartition(".")[2] == name)
    in_a_graph = stacks.ending_in(
        lambda frame: (
            frame.role in ("generated", "compile")
            or frame.kind == "backward"
            or bool(frame.meaning & Meaning.GRAPH_CALL)
        )
    )
    between = ((stacks.nearest(in_function) != NONE) & (stacks.nearest(in_a_graph) == NONE))[
        subject.host.stack
    ]
    graph, (node, _) = subject.graph, subject.piece_nodes
    return Change(
        host=without(between), unblocked=np.isin(graph.target, node[between]) & (graph.link == Link.SYNC)
    )


def _compiles(window: Summary, work: Work) -> Array:
    """Beside the work: whether it is on a line that compiles, in a step that does."""
    stacks = window.stacks
    inside = stacks.ending_in(lambda frame: frame.role == "compile" or bool(frame.meaning & Meaning.COMPILE))
    own_code = stacks.nearest(
        stacks.ending_in(lambda frame: frame.kind == "python" and not is_framework_code(frame.role))
    )
    under = stacks.nearest(np.isin(np.arange(len(stacks)), own_code[inside]) | inside) != NONE
    found: Array = under[work.stack] & (window.measure(StepParts).compiling[work.step] > 0)
    return found
