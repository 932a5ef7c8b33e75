"""Where a whole run's wall time went."""

from collections import Counter
from dataclasses import dataclass

from tracelamp.analysis import run_causes
from tracelamp.analysis.run_causes import Cause, Recorded
from tracelamp.analysis.view import View
from tracelamp.analysis.whole_run import median_ns
from tracelamp.attribution.wall import RUN_PHASES
from tracelamp.common.runfolder import BEFORE_WORK, BETWEEN_STEPS, PROFILER
from tracelamp.loading.windows import SampledRun

_TRIAL_STEPS = 50
_TRIAL_NS = 10**9
_LEAST_REAL_WORK_NS = 500_000_000
_LEAST_SHARE_LISTED = 0.01
_MOST_LISTED = 10
_RANKS_COMPARED = 16
_CLEARLY_MORE = 1.25


@dataclass
class Import:
    package: str
    time_ns: int


@dataclass
class RunTime:
    """Of the first rank, which is the one that saves and logs, unless another has clearly more stalls."""

    rank: int
    duration_ns: int
    steps: int
    first_step_ns: int | None
    useful_ns: int
    useful_share: float
    steady_ns: int  # Without the start-up, the first compilations and the profiler's own time.
    steady_useful_share: float
    is_trial: bool
    is_cut_short: bool
    was_stopped: bool
    phases: dict[str, int]
    imports: list[Import]
    startup: Cause | None  # Without imports.
    slow_steps: list[Cause]  # The longest first.


def run_time(view: View) -> RunTime | None:
    if not (view.sampled and view.is_whole_run):
        return None
    first, *others = (_of(view, run) for run in view.sampled[:_RANKS_COMPARED])
    worst = max(others, key=_stalled_ns, default=first)
    return worst if _stalled_ns(worst) > _CLEARLY_MORE * _stalled_ns(first) + _LEAST_REAL_WORK_NS else first


def _stalled_ns(run: RunTime) -> int:
    return sum(cause.time_ns for cause in run.slow_steps)


def _of(view: View, run: SampledRun) -> RunTime:
    wall, phases, imports = run.wall, Counter[str](), Counter[str]()
    early_ns = between_ns = first_step_ns = 0
    for known, (phase, _) in zip(wall.samples.sums, wall.phase_of, strict=True):
        phases[phase] += known.time_ns
        if phase == "startup" and (package := wall.phases.contexts[known.node].package):
            imports[package] += known.time_ns
        is_first = known.node >= 0 and wall.samples.seen[known.node].last_step == 0
        is_early = phase == "startup" or (
            phase == "compiling" and (is_first or bool(known.flags & BEFORE_WORK))
        )
        early_ns += known.time_ns * is_early
        first_step_ns += known.time_ns * (is_early or bool(known.flags & BEFORE_WORK))
        between_ns += known.time_ns * bool(known.flags & BETWEEN_STEPS and phase not in RUN_PHASES)
    total_ns = phases.total()
    steady_ns = total_ns - early_ns - phases[PROFILER]
    apart = [] if run.serves else list(run_causes.others(wall, run.steps, _recorded(view, run)))
    named = [
        run_causes.of_phase(wall, phase, steps_are_updates=run.steps_are_updates)
        for phase in ("evaluation", "checkpoint", "compiling")
    ]
    causes = [at for at in named if at and (at.phase != "compiling" or at.last_step > 0)] + apart
    # Work between steps is mostly among those causes too.
    lost_ns = max(sum(at.time_ns for at in apart if not at.holds_steps), between_ns)
    useful_ns = max(total_ns - sum(phases[at] for at in RUN_PHASES) - lost_ns, 0) if run.steps else 0
    is_whole_job = any(
        at.time_ns >= _LEAST_REAL_WORK_NS
        and at.last_step > 1  # An evaluation of the untrained model says nothing of how often the next comes.
        and (at.phase == "evaluation" or (at.phase == "checkpoint" and at.count > 1))
        for at in causes
    )
    causes = sorted(
        (at for at in causes if at.time_ns >= _LEAST_SHARE_LISTED * steady_ns), key=lambda at: -at.time_ns
    )
    return RunTime(
        rank=run.rank,
        duration_ns=total_ns,
        steps=run.steps,
        first_step_ns=first_step_ns if run.steps else None,
        useful_ns=useful_ns,
        useful_share=useful_ns / max(total_ns, 1),
        steady_ns=steady_ns,
        steady_useful_share=min(useful_ns / max(steady_ns, 1), 1),
        is_trial=bool(run.steps) and (run.steps < _TRIAL_STEPS or steady_ns < _TRIAL_NS) and not is_whole_job,
        is_cut_short=run.is_cut_short,
        was_stopped=run.was_stopped,
        phases=dict(phases.most_common()),
        imports=[Import(*pair) for pair in imports.most_common(_MOST_LISTED)],
        startup=run_causes.of_startup(wall, with_imports=False),
        slow_steps=causes[:_MOST_LISTED],
    )


def _recorded(view: View, run: SampledRun) -> Recorded:
    windows = [window for window in view.windows if window.rank == run.rank]
    steps = [step for window in windows for step in window.steps]
    times = sorted(step.time for step in steps) or [0]
    history = next((at for at in view.histories if at.rank == run.rank), None)
    return Recorded(
        {f"{at.path}:{at.line}" for window in windows for at in window.stacks.frames if at.path},
        [step.number for step in steps],
        times[len(times) // 2],
        median_ns(history.log) if history else 0,
    )
