"""Advice about the run as a whole, and what the verdict says of it. docs/whole-run.md gives the thresholds."""

from collections.abc import Iterator
from math import ceil

from tracelamp.analysis import run_causes
from tracelamp.analysis.advice.found import Advice
from tracelamp.analysis.run_causes import Cause
from tracelamp.analysis.run_time import RunTime
from tracelamp.analysis.view import View
from tracelamp.analysis.whole_run import median_ns
from tracelamp.common.text import at_line, duration, plural

_LEAST_SHARES = {"checkpoint": 0.1}
_LEAST_SHARE = 0.2
_LEAST_REPEATED_NS, _LEAST_ONCE_NS, _LEAST_STARTUP_NS = 500_000_000, 10**9, 1_500_000_000
_SLOW_IMPORTS_NS = 30 * 10**9
_TYPICAL = 0.7
_SLOWER = 2
_STEPS_AROUND = 3
_REMEDIES = {
    "slow-startup": "Cache what is made anew at each start, such as a tokenized dataset, or make it in the background.",
    "evaluation-heavy": "Evaluate less often, on a subset, or in larger batches under torch.inference_mode(). "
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


def lead(advice: Advice, cause: Cause) -> str:
    where = f"{f' in {cause.function}' * bool(cause.function)}{at_line(cause.line)}"
    caller = f" (called{at_line(cause.called_at)})" * bool(cause.called_at)
    gain = f"{duration(advice.ceiling_ns)}, {advice.ceiling_share:.0%} of the run"
    return f"{advice.code}{',' * bool(where)}{where}{caller}. It took {gain}."


def is_not_typical(run: RunTime) -> str:
    """Said of a run that has advice of its own."""
    if not run.steps or run.steady_useful_share >= _TYPICAL:
        return ""
    return f"The recorded steps are not typical of the run: usual steps are {run.useful_share:.0%} of it."


def slowed_down(view: View) -> str:
    """Where most of the job's steps take far longer than those that were recorded."""
    for history in view.histories[:1] if view.is_whole_run else ():
        log = history.log[history.log["step"] > 0]
        recorded = log[log["recorded"] == 1]
        for stage in dict.fromkeys(recorded["stage"].tolist()):
            own = median_ns(recorded[recorded["stage"] == stage])
            rest = log[(log["stage"] == stage) & (log["recorded"] == 0)]
            slow = rest[rest["time_ns"] >= _SLOWER * own * rest["count"]]
            is_most = (
                3 * slow["count"].sum() > rest["count"].sum()
                and 2 * slow["time_ns"].sum() > log["time_ns"].sum()
            )
            if is_most and slow["time_ns"].sum() >= _LEAST_ONCE_NS and slow["count"].sum() > _STEPS_AROUND:
                return (
                    f"The recorded steps are not typical of the run: they took {duration(own)}, and "
                    f"{int(slow['count'].sum()):,} others {duration(median_ns(slow))}. "
                    f"Record those with --skip {int(slow['step'][len(slow) // 2])}."
                )
    return ""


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
        cause = run_causes.of_startup(view.sampled[0].wall, with_imports=True)
    is_slow = cause and cause.time_ns >= max(_LEAST_STARTUP_NS, _LEAST_SHARE * run.duration_ns)
    return cause if is_slow and run.steps and not run.is_trial else None


def _about_other_work(cause: Cause, run: RunTime) -> Advice:
    if cause.is_recorded:
        remedy = "Do it less often, faster, or on another thread or process. The recorded steps have it: see tracelamp top."
        return _advice(
            "slow-steps", f"Work in only a few of the steps took {how_often(cause)}.", remedy, cause, run
        )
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
