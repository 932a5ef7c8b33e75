"""Runs the rules on the recorded steps, and says what those wait for and which fix would gain the most."""

from collections.abc import Iterator
from dataclasses import dataclass

from tracelamp.analysis.advice import busy
from tracelamp.analysis.advice.causes import host_causes
from tracelamp.analysis.advice.found import Advice, Found
from tracelamp.analysis.advice.job import Job, owned_by
from tracelamp.analysis.advice.rules import RULES
from tracelamp.analysis.critical import Bottleneck, Path
from tracelamp.analysis.ranks.collector_stalls import collector_stalls
from tracelamp.analysis.ranks.stragglers import Straggler
from tracelamp.analysis.top import source_of, tells_apart, top
from tracelamp.analysis.view import View
from tracelamp.common.text import at_line, duration, size
from tracelamp.measures.allocations import Allocations
from tracelamp.measures.breakdown import IDLE_PARTS
from tracelamp.measures.contents import Contents
from tracelamp.measures.pieces import Cause
from tracelamp.model.owners import PYTHON, UNOWNED
from tracelamp.model.summary import heaviest

_STARVED_WORTH_SAYING = 0.1
_HARDLY_STARVED = 0.02
_MOST_UNKNOWN = 0.25
_CLOSE_SECOND = 0.3
_MOSTLY = 0.5
_OFF_THE_PATH = 0.05
_CLEARLY_MORE = 1.25
_STALL_WORTH_SAYING = 0.1
_BOTTLENECKS = {
    "host": "the host",
    "input": "input",
    "copies": "copies",
    "compute": "compute",
    "communication": "communication",
}
_OPERATORS_MISSED = ("other-profiler-active", "other-thread-missed")
_IMPLAUSIBLE = ("stream-overlap", "clocks-disagree", "beyond-trace", "rank-without-work")
_TOO_SHORT_TO_JUDGE_NS = 5_000_000


@dataclass
class Diagnosis:
    healthy: bool
    verdict: str
    advice: list[Advice]
    bottleneck: Bottleneck


def diagnose(view: View, stragglers: list[Straggler]) -> Diagnosis:
    """Of the recorded steps."""
    if not view.windows:
        known = " and ".join(["step times"] * bool(view.histories) + ["samples"] * bool(view.sampled))
        return Diagnosis(
            False, f"No window was recorded, so there are only {known}.", [], Path([]).bottleneck()
        )
    if view.default_metric == "memory":
        return Diagnosis(False, _about_a_snapshot(view), [], Path([]).bottleneck())
    job, bottleneck = Job(view), view.paths.whole_steps.bottleneck()
    has_errors = any(finding.severity == "error" for finding in view.findings)
    if not Contents.merge(view.selected).is_of_a_framework:
        said = (
            "Cannot judge this job: the trace has no operator or kernel of a framework that tracelamp knows."
        )
        said = "The capture is incomplete: see the errors below." if has_errors else said
        return Diagnosis(False, said, [], Path([]).bottleneck())
    if bottleneck.kind == "host" and job.has_device and job.part(*IDLE_PARTS) < _HARDLY_STARVED * job.step_ns:
        bottleneck = Bottleneck(
            "unknown", bottleneck.share, None, None
        )  # Its waits for the device are not in the trace.
    ranked = sorted(_advice(job), key=lambda pair: -pair[0].ceiling_ns)
    advice = [given for given, _ in ranked]
    leads = [_late(late, job) for late in stragglers[:1]]
    ranked = [(given, found) for given, found in ranked if given.ceiling_ns >= found.least_to_lead_ns]
    if ranked and not (stragglers and ranked[0][0].ceiling_ns <= _CLEARLY_MORE * stragglers[0].delay_ns):
        leads.insert(0, _about(*ranked[0], job))
    stalled = _held_by_the_profiler(job)
    if not (leads or stalled):
        leads = list(filter(None, [_unexplained(job, bottleneck)]))
    if has_errors:
        leads.insert(0, "The capture is incomplete: see the errors below.")
    elif doubts := [finding.code for finding in view.findings if finding.code in _IMPLAUSIBLE]:
        leads.insert(0, f"The trace is not plausible ({', '.join(doubts)}), so what follows may be wrong.")
    elif stalled:
        leads.insert(0, stalled)
    is_trifling = not leads and bottleneck.kind != "compute" and _is_too_short(job)
    health = (
        "the work is too short for any known fix to matter" if is_trifling else "no known fix would gain much"
    )
    sentences = [*(leads or [f"Healthy: {health}."]), _named(bottleneck, job, advice)]
    is_busy = job.has_accelerator and bottleneck.kind == "compute"
    sentences += [busy.kinds_of_kernel(job)] if is_busy and not stragglers else []
    if not (ranked or stragglers):
        start = "" if leads else (is_busy and busy.where_to_start(job)) or _heaviest(job)
        sentences += [_starved(job), start]
    return Diagnosis(not leads, " ".join(filter(None, sentences)), advice, bottleneck)


def _held_by_the_profiler(job: Job) -> str | None:
    worst = {at.step: at for at in sorted(collector_stalls(job.view), key=lambda at: at.time_ns)}
    steps = {step.number for window in job.view.windows for step in job.view.steps(window)}
    if sum(at.time_ns for at in worst.values()) <= _STALL_WORTH_SAYING * job.step_ns * max(len(steps), 1):
        return None
    rank, step, time_ns = max(worst.values(), key=lambda at: at.time_ns)
    return (
        f"The profiler itself held rank {rank} for {duration(time_ns)}{f' in step {step}' * (step is not None)}. "
        "The other ranks' waits for it are in these figures, so "
        f"{'choose other steps with --step' if steps - worst.keys() else 'record again after a warm-up step'}."
    )


def _about_a_snapshot(view: View) -> str:
    use = Allocations.merge(view.selected)[0]
    owned = next((held for held in use.by_line if not held.owner.startswith("[")), None)
    most = f" Of that, {size(owned.bytes)} was allocated{at_line(owned.owner)}." if owned else ""
    return f"A memory snapshot, which has no times. The peak on {use.device} is {size(use.peak_bytes)}.{most}"


def _advice(job: Job) -> Iterator[tuple[Advice, Found]]:
    for code, rule in RULES.items() if job.step_ns else ():
        if found := rule(job):
            ceiling = max(round(job.gain_ns(found.fix)), 0) if found.fix else 0
            share = ceiling / max(job.unrecorded_step_ns, 1) if ceiling else 0.0
            if found.logged_gain:
                ceiling, share = round(found.logged_gain[0]), found.logged_gain[1]
            if ceiling >= found.least_gain_ns:
                source = source_of(job.view, found.line) or found.source
                yield Advice(code, found.evidence, found.remedy, ceiling, share, found.line, source), found


def _whole(job: Job) -> str:
    return "a step" if job.has_steps else "the trace"


def _named(bottleneck: Bottleneck, job: Job, advice: list[Advice]) -> str:
    if bottleneck.kind not in _BOTTLENECKS:
        return ""
    shares = zip(map(str, Cause), job.view.paths.whole_steps.shares(), strict=True)
    others = (
        f"; {_BOTTLENECKS[kind]} has {share:.0%}"
        for kind, share in shares
        if share >= _CLOSE_SECOND and kind != bottleneck.kind and kind in _BOTTLENECKS
    )
    name, second = _BOTTLENECKS[bottleneck.kind], next(others, "")
    if bottleneck.kind == "compute" and any(given.code == "memory-bound-decode" for given in advice):
        name = "the device's kernels"  # "Compute" would contradict that advice.
    return f"The bottleneck is {name}, with {bottleneck.share:.0%} of the critical path{second}."


def _late(straggler: Straggler, job: Job) -> str:
    where = "".join(f",{at_line(cause.line)}" for cause in straggler.causes[:1] if cause.line)
    when = (
        " a step"
        if straggler.steps > 1
        else " in the one step recorded"
        if job.has_steps
        else " in a trace with no steps"
    )
    path = job.view.paths.whole_steps.works()
    own = sum(int(work.time.sum()) for window, work in path if window.rank == straggler.rank)
    is_hidden = own < _OFF_THE_PATH * sum(int(work.time.sum()) for _, work in path)
    hidden = " That wait is off the critical path." * is_hidden
    return f"Rank {straggler.rank} keeps the others waiting, by {duration(straggler.delay_ns)}{when}{where}.{hidden}"


def _about(advice: Advice, found: Found, job: Job) -> str:
    where = f"{f' in {found.culprit}' * bool(found.culprit)}{at_line(advice.line)}"
    lead = f"{advice.code}{',' * bool(where)}{where}."
    if not advice.ceiling_ns:
        return f"{lead} {advice.message}"
    return f"{lead} Fixing it could gain up to {duration(advice.ceiling_ns)}, {advice.ceiling_share:.0%} of {_whole(job)}."


def _unexplained(job: Job, bottleneck: Bottleneck) -> str | None:
    """No rule has a name for it, but it is not health either."""
    view = job.view
    is_unknown = bottleneck.kind == "unknown"
    unknown = bottleneck.share if is_unknown else view.paths.whole_steps.shares()[Cause.UNKNOWN]
    if is_unknown or unknown > _MOST_UNKNOWN:
        return (
            f"Cannot tell what the job waits for: {unknown or 1:.0%} of the critical path has no known cause."
        )
    if slow := next((finding for finding in view.findings if finding.code == "slow-step"), None):
        return f"Steps are uneven: {slow.detail}."
    if bottleneck.kind == "compute":
        return None
    if _is_too_short(job):
        return None
    if bottleneck.kind != "host":
        where = f"{f' in {bottleneck.op}' * bool(bottleneck.op)}{at_line(bottleneck.line)}"
        return f"The job waits for {bottleneck.kind}{f', most of all{where}' * bool(where)}."
    if job.has_device:
        return "The device waits for the host, and no one fix would gain much."
    own_cost = job.step_ns - job.unrecorded_step_ns
    plain = owned_by(job.work("host"), "op", PYTHON)
    share = (job.time(plain) - own_cost) / max(job.unrecorded_step_ns, 1)
    if share <= _MOSTLY:
        return None
    # The path, and not the steps' own thread, which may only wait for others.
    on_path = owned_by(view.paths.whole_steps.works(Cause.HOST), "op", PYTHON)
    line = heaviest(on_path, "line") or heaviest(plain, "line")
    where = f", most of all at {line}" * bool(line)
    if any(finding.code in _OPERATORS_MISSED for finding in view.findings):
        return f"{min(share, 1):.0%} of {_whole(job)} is in lines whose operators, if any, were not recorded{where}."
    return f"{min(share, 1):.0%} of {_whole(job)} is spent outside any operator{where}."


def _is_too_short(job: Job) -> bool:
    return not job.has_accelerator and job.unrecorded_step_ns < _TOO_SHORT_TO_JUDGE_NS


def _starved(job: Job) -> str:
    """A starved device always gets a cause, even where no fix would gain much."""
    share = job.part(*IDLE_PARTS) / max(job.step_ns, 1) if job.has_device else 0
    causes = host_causes(job.view.paths.whole_steps.works(Cause.HOST, Cause.INPUT))
    if share < _STARVED_WORTH_SAYING or not causes:
        return ""
    cause = next((at for at in causes if at.conditions and 2 * at.time_ns > causes[0].time_ns), causes[0])
    return f"The device is starved for {share:.0%} of {_whole(job)}, most of all by {cause.name}{at_line(cause.line)}."


def _heaviest(job: Job) -> str:
    """Healthy does not mean that all the work is needed, so it says where to start."""
    metric = job.view.default_metric
    for key in ("line", "module", "op"):
        table = top(job.view, (key,), metric, 1)
        if tells_apart(table) and (row := table.rows[0]).owners[0] not in UNOWNED:
            where = at_line(row.owners[0]) if key == "line" else f" in {row.owners[0]}"
            where = where.replace(" in ", f" in the {key} ") if row.owners[0].isdecimal() else where
            return f"To go faster, do less work: {row.share:.0%} of {metric} time is{where}."
    return ""
