"""Advice about the run as a whole, and what the verdict says of it. docs/whole-run.md gives the thresholds."""

from collections.abc import Iterator
from math import ceil

from tracelamp.analysis import run_causes
from tracelamp.analysis.advice.found import Advice
from tracelamp.analysis.run_causes import Cause
from tracelamp.analysis.run_time import RunTime
from tracelamp.analysis.slowdown import Slowdown
from tracelamp.analysis.top import source_of
from tracelamp.analysis.view import View
from tracelamp.common.text import at_line, duration, plural

_LEAST_SHARES = {"checkpoint": 0.1}
_LEAST_SHARE = 0.2
_LEAST_REPEATED_NS, _LEAST_ONCE_NS, _LEAST_STARTUP_NS = 500_000_000, 10**9, 1_500_000_000
_SLOW_IMPORTS_NS = 30 * 10**9
_TYPICAL = 0.7
_STEPS_AROUND = 3
_REMEDIES = {
    "slow-startup": "Cache what is made anew at each start, such as a tokenized dataset, or make it in the background.",
    "evaluation-heavy": "Evaluate on a subset, less often, or in larger batches with no gradients. "
    "Trainers have eval_steps, val_check_interval and limit_val_batches for that.",
    "checkpoint-stall": "Save less often, to a local disk, or in the background, as with "
    "torch.distributed.checkpoint.async_save or Lightning's AsyncCheckpointIO.",
}
_NAMED = {
    "evaluation": ("evaluation-heavy", "Evaluation"),
    "checkpoint": ("checkpoint-stall", "Saving checkpoints"),
}


def advise(view: View, run: RunTime) -> Iterator[tuple[Advice, Cause]]:
    if view.sampled[0].serves:
        return
    if startup := _slow_startup(view, run):
        imports = ", ".join(f"{at.package} {duration(at.time_ns)}" for at in run.imports[:3])
        said = f"The first step came after {duration(run.first_step_ns or 0)}.{f' Imports: {imports}.' * bool(imports)}"
        yield _advice("slow-startup", said, _REMEDIES["slow-startup"], startup, run), startup
    for cause in run.slow_steps:
        least_ns = _LEAST_REPEATED_NS if cause.count > 1 else _LEAST_ONCE_NS
        if cause.time_ns < max(least_ns, _LEAST_SHARES.get(cause.phase, _LEAST_SHARE) * run.steady_ns):
            continue
        if cause.phase in _NAMED and not run.is_trial:
            code, subject = _NAMED[cause.phase]
            yield _advice(code, f"{subject} took {how_often(cause)}.", _REMEDIES[code], cause, run), cause
        elif cause.phase not in (*_NAMED, "compiling"):
            yield _about_other_work(cause, run), cause


def how_often(cause: Cause) -> str:
    if cause.holds_steps:
        return f"{duration(cause.time_ns)} over steps {cause.first_step}-{cause.last_step}"
    if cause.count == 1:
        return f"{duration(cause.time_ns)}, once"
    every = f", about every {plural(cause.every, 'step')}" if cause.every else ""
    return f"{duration(cause.time_ns)}: {cause.count:,} times {duration(cause.time_ns / cause.count)}{every}"


def lead(advice: Advice, cause: Cause, rank: int | None) -> str:
    where = "".join([f" on rank {rank}" * (rank is not None), f" in {cause.function}" * bool(cause.function)])
    where += at_line(cause.line)
    caller = f" (called{at_line(cause.called_at)})" * bool(cause.called_at)
    gain = f"{duration(advice.ceiling_ns)}, {advice.ceiling_share:.0%} of the run"
    return f"{advice.code}{',' * bool(where)}{where}{caller}. It took {gain}."


def is_not_typical(run: RunTime, cause: Cause) -> str:
    """Said of a run that has advice of its own."""
    if not run.steps or run.steady_useful_share >= _TYPICAL or cause.every == 1:
        return ""
    return f"The recorded steps are not typical of the run: usual steps are {run.useful_share:.0%} of it."


def about_a_slowdown(view: View, found: Slowdown, run: RunTime | None) -> tuple[Advice, str]:
    """With its sentence for the verdict."""
    said = (
        f"Steps took {duration(found.early_ns)} when they were recorded, and {duration(found.late_ns)} later."
    )
    whole_ns = run.duration_ns if run else int(view.histories[0].log["time_ns"].sum())
    remedy = f"Record those with: tracelamp run --skip {found.late_step}"
    share, source = min(found.excess_ns / whole_ns, 1), source_of(view, found.line)
    advice = Advice("unrecorded-time", said, remedy, found.excess_ns, share, found.line, source, "run")
    where = f"{',' * bool(found.line)}{at_line(found.line)}"
    return advice, f"{advice.code}{where}. The recorded steps are not typical of the run. {said}"


def about_a_trial(run: RunTime) -> str:
    startup = run.startup
    if (
        not run.is_trial
        or startup is None
        or startup.time_ns < max(_LEAST_STARTUP_NS, _LEAST_SHARE * run.duration_ns)
    ):
        return ""
    where = f", most of all{at_line(startup.line)}" * bool(startup.line)
    return (
        f"This short trial is judged by its steady state: a longer run pays only once for the "
        f"{duration(run.first_step_ns or 0)} of start-up{where}."
    )


def _slow_startup(view: View, run: RunTime) -> Cause | None:
    """Importing a framework is nobody's fault, until it takes as long as on a slow network disk."""
    cause = run.startup
    if sum(at.time_ns for at in run.imports) >= _SLOW_IMPORTS_NS:
        cause = run_causes.of_startup(
            next(at.wall for at in view.sampled if at.rank == run.rank), with_imports=True
        )
    is_slow = cause and cause.time_ns >= max(_LEAST_STARTUP_NS, _LEAST_SHARE * run.duration_ns)
    return cause if is_slow and run.steps and not run.is_trial else None


def _about_other_work(cause: Cause, run: RunTime) -> Advice:
    if cause.is_recorded:
        remedy = "Do it less often, faster, or on another thread or process. The recorded steps have it: see tracelamp top."
        when = "in only a few of the steps" if cause.first_step < run.steps else "after the last step"
        return _advice("slow-steps", f"Work {when} took {how_often(cause)}.", remedy, cause, run)
    if not run.steps:
        command = f"tracelamp run --max-seconds {ceil(2 * run.duration_ns / 1e9)} --max-mb 2048"
    elif cause.first_step < run.steps:
        step = cause.first_step + (cause.every or 0) * (cause.first_step == 0)
        step = (cause.first_step + cause.last_step) // 2 if cause.holds_steps else step
        command = f"tracelamp run --skip {step} --steps {_STEPS_AROUND if cause.holds_steps else 1}"
    else:  # After the last step.
        command = f"tracelamp run --skip {max(run.steps - 1, 0)} --steps 2"
    said = f"Work outside the recorded steps took {how_often(cause)}."
    return _advice("unrecorded-time", said, f"Record it with: {command}", cause, run)


def _advice(code: str, message: str, remedy: str, cause: Cause, run: RunTime) -> Advice:
    return Advice(
        code, message, remedy, cause.time_ns, cause.time_ns / run.duration_ns, cause.line, cause.source, "run"
    )
