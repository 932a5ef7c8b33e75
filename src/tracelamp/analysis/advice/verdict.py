"""Runs the rules, ranks what they find, and says it in a sentence."""

from dataclasses import dataclass

from tracelamp.analysis.advice.job import Job, owned_by
from tracelamp.analysis.advice.rules import RULES
from tracelamp.analysis.ranks.stragglers import Straggler
from tracelamp.analysis.top import source_of, tells_apart, top
from tracelamp.analysis.view import View
from tracelamp.common.text import duration
from tracelamp.model.owners import PYTHON, UNOWNED
from tracelamp.model.summary import heaviest

_WELL_USED = 0.5
_LONG_PATH = 40
_TOO_SHORT_TO_JUDGE_NS = 5_000_000


@dataclass
class Advice:
    code: str
    message: str
    remedy: str
    ceiling_ns: int  # The most that a fix could gain in a step.
    ceiling_share: float
    line: str | None
    source: str


@dataclass
class Diagnosis:
    healthy: bool
    verdict: str
    advice: list[Advice]


def diagnose(view: View, stragglers: list[Straggler]) -> Diagnosis:
    if not view.windows:
        return Diagnosis(False, "No window was recorded, so there are only step times.", [])
    job, advice = Job(view), []
    for code, rule in RULES.items() if job.step_ns else ():
        if found := rule(job):
            step_ns = max(job.step_ns - job.overhead_ns * found.is_unrecorded, 1)
            ceiling = round(min(found.ceiling_ns, step_ns))
            advice.append(
                Advice(
                    code,
                    found.evidence,
                    found.remedy,
                    ceiling,
                    ceiling / step_ns,
                    found.line,
                    source_of(view, found.line),
                )
            )
    advice.sort(key=lambda known: -known.ceiling_ns)
    is_partial = any(finding.severity == "error" for finding in view.findings)
    said = (
        _late(stragglers[0], job) if stragglers else _about(advice[0], job) if advice else _unexplained(job)
    )
    if is_partial:
        return Diagnosis(
            False, f"The capture is incomplete: see the errors below. {said or ''}".rstrip(), advice
        )
    return Diagnosis(said is None, said or f"Healthy: no known bottleneck.{_use(job)}", advice)


def _short(line: str) -> str:
    return line if len(line) <= _LONG_PATH else line.rpartition("/")[2]


def _late(straggler: Straggler, job: Job) -> str:
    """It comes before any advice, as it is why the others wait."""
    where = "".join(f", at {_short(cause.line)}" for cause in straggler.causes[:1] if cause.line)
    delay = duration(straggler.delay_ns) + " a step" * job.has_steps
    return f"Rank {straggler.rank} keeps the others waiting, by {delay}{where}."


def _about(advice: Advice, job: Job) -> str:
    where = f", at {_short(advice.line)}" if advice.line else ""
    if not advice.ceiling_ns:
        return f"{advice.code}{where}. {advice.message}"
    gain = f"{duration(advice.ceiling_ns)} ({advice.ceiling_share:.0%}){' a step' * job.has_steps}"
    return f"{advice.code}{where}. Fixing it could gain up to {gain}."


def _unexplained(job: Job) -> str | None:
    """No rule has a name for it, but it is not health either."""
    slow = next((finding for finding in job.view.findings if finding.code == "slow-step"), None)
    if slow is not None:
        return f"Steps are uneven: {slow.detail}."
    step_ns = job.step_ns - job.overhead_ns
    if step_ns < _TOO_SHORT_TO_JUDGE_NS and not job.has_accelerator:
        return None
    if job.has_device and job.mean("copies") > _WELL_USED * job.step_ns:
        return (
            f"Copies keep the device from computing for {job.mean('copies') / job.step_ns:.0%} of the time."
        )
    if job.has_device:
        if (share := _busy_share(job)) >= _WELL_USED:
            return None
        line = heaviest(job.work("host"), "line")
        host = f", and the host mostly at {_short(line)}" if line else ""
        return f"The device is idle for {1 - share:.0%} of the time{host}."
    plain = owned_by(job.work("host"), "op", PYTHON)
    share, line = (job.time(plain) - job.overhead_ns) / max(step_ns, 1), heaviest(plain, "line")
    if share <= _WELL_USED:
        return None
    return f"{min(share, 1):.0%} of the time is spent outside any operator{f', most of all at {line}' * bool(line)}."


def _busy_share(job: Job) -> float:
    """A step that only launches its work, as a server's does, lasts until that work is done."""
    if job.has_steps:
        return job.mean("working") / max(
            job.mean("until_done") - (job.measured_overhead_ns or 0), job.mean("working"), 1
        )
    return (job.mean("compute") + job.mean("communication") + job.mean("copies")) / max(job.step_ns, 1)


def _use(job: Job) -> str:
    """Healthy does not mean that all the work is needed, so it says where to start."""
    is_on_a_device = job.has_accelerator and job.has_steps
    busy = f" The device works for {_busy_share(job):.0%} of a step." if is_on_a_device else ""
    for key in ("line", "module", "op"):
        table = top(job.view, (key,), job.view.default_metric, 1)
        if tells_apart(table) and (row := table.rows[0]).owners[0] not in UNOWNED:
            name = _short(row.owners[0]) if key == "line" else row.owners[0]
            return f"{busy} To go faster, do less work: {row.share:.0%} is {'at' if key == 'line' else 'in'} {name}."
    return busy
