"""Weighs the whole run against its recorded steps, and leads with whichever has the most to gain."""

from collections.abc import Iterator
from dataclasses import replace

from tracelamp.analysis.advice import failures, whole_run
from tracelamp.analysis.advice.found import Advice
from tracelamp.analysis.advice.verdict import Diagnosis
from tracelamp.analysis.failure import Failed
from tracelamp.analysis.growth import Growth
from tracelamp.analysis.run_time import RunTime
from tracelamp.analysis.slowdown import slowdown
from tracelamp.analysis.view import View
from tracelamp.common.stages import is_serving


def weighed(
    view: View, steps: Diagnosis, run: RunTime | None, failed: Failed | None, grown: Growth | None
) -> Diagnosis:
    of_the_run = sorted(_of_the_run(view, steps, run), key=lambda pair: -pair[0].ceiling_ns)
    useful_ns = run.useful_ns if run else 0

    def gain_ns(advice: Advice) -> float:
        return advice.ceiling_ns if advice.scope == "run" else advice.ceiling_share * useful_ns

    advice = (
        sorted([*steps.advice, *(given for given, _ in of_the_run)], key=gain_ns, reverse=True)
        if of_the_run
        else list(steps.advice)
    )
    before, after = list[str](), list[str]()
    if failed:
        before.append(failures.lead(failed, has_ranks=len({at.rank for at in view.recording.histories}) > 1))
    if failed and failed.out_of_memory:
        advice.insert(0, failures.about_memory(view, failed, failed.out_of_memory))
    elif grown and not any(given.code == "memory-growth" for given in steps.advice):
        advice.append(failures.about_growth(grown))
        before.append(f"memory-growth. {advice[-1].message}")
    for given, said in of_the_run[:1]:
        leads = steps.healthy or given.ceiling_ns >= max(map(gain_ns, steps.advice), default=0)
        (before if leads else after).append(said)
    about_steps = steps.verdict
    if before and steps.healthy:
        about_steps = "" if failed else "In the recorded steps, no known fix would gain much."
    elif before and view.windows:
        about_steps = f"In the recorded steps: {about_steps}"
    sentences = [*before, about_steps, *after, whole_run.about_a_trial(run) if run and not failed else ""]
    verdict = " ".join(filter(None, sentences))
    return replace(steps, healthy=steps.healthy and not before, verdict=verdict, advice=advice)


def _of_the_run(view: View, steps: Diagnosis, run: RunTime | None) -> Iterator[tuple[Advice, str]]:
    """Each with its sentences for the verdict."""
    for given, cause in whole_run.advise(view, run) if run else ():
        is_known = any(
            (at.code == "input-bound" and cause.phase == "data")
            or (cause.is_recorded and at.line == given.line)
            for at in steps.advice
        )
        if run and not is_known:  # Otherwise the recorded steps say more of the same fault.
            lead = whole_run.lead(given, cause, run.rank if len(view.sampled) > 1 else None)
            yield given, f"{lead} {whole_run.is_not_typical(run, cause) if view.windows else ''}".rstrip()
    serves = any(is_serving(at.stages) for at in view.histories)
    is_explained = run and any(at.holds_steps for at in run.slow_steps)
    # A loader that has run out of the batches that it had ready slows the later steps too.
    if not (serves or is_explained or any(at.code == "input-bound" for at in steps.advice)) and (
        found := slowdown(view)
    ):
        yield whole_run.about_a_slowdown(view, found, run)
