"""Weighs the whole run against its recorded steps, and leads with whichever has the most to gain."""

from dataclasses import replace

from tracelamp.analysis.advice import failures, whole_run
from tracelamp.analysis.advice.verdict import Diagnosis
from tracelamp.analysis.failure import Failed
from tracelamp.analysis.growth import Growth
from tracelamp.analysis.run_time import RunTime
from tracelamp.analysis.view import View

_HEALTHY = "Healthy: "


def weighed(
    view: View, steps: Diagnosis, run: RunTime | None, failed: Failed | None, grown: Growth | None
) -> Diagnosis:
    codes = {given.code for given in steps.advice}
    found = [
        (given, cause)
        for given, cause in (whole_run.advise(view, run) if run else ())
        # The recorded steps say more of the same fault.
        if not (cause.phase == "data" and "input-bound" in codes)
        and not (cause.is_recorded and any(at.line == given.line for at in steps.advice))
    ]
    found.sort(key=lambda pair: -pair[0].ceiling_ns)
    useful_ns = run.useful_ns if run else 0
    in_steps_ns = max((given.ceiling_share * useful_ns for given in steps.advice), default=0)
    advice = (
        sorted(
            [*steps.advice, *(given for given, _ in found)],
            key=lambda at: -(at.ceiling_ns if at.scope == "run" else at.ceiling_share * useful_ns),
        )
        if found
        else list(steps.advice)
    )
    before, after = list[str](), list[str]()
    if failed:
        before.append(failures.lead(failed, has_ranks=len({at.rank for at in view.recording.histories}) > 1))
    if failed and failed.out_of_memory:
        advice.insert(0, failures.about_memory(view, failed, failed.out_of_memory))
    elif grown and "memory-growth" not in codes:
        advice.append(failures.about_growth(grown))
        before.append(f"memory-growth. {advice[-1].message}")
    if run and found:
        said = [whole_run.lead(*found[0]), whole_run.is_not_typical(run) if view.windows else ""]
        (before if steps.healthy or found[0][0].ceiling_ns >= in_steps_ns else after).extend(said)
    elif view.windows and not any(at.serves for at in view.sampled):
        before.append(whole_run.slowed_down(view))
    is_healthy = steps.healthy and not any(before)
    about_steps = steps.verdict
    if steps.healthy and not is_healthy:
        about_steps = f"In the recorded steps, {about_steps.removeprefix(_HEALTHY).partition('.')[0]}."
    sentences = [*before, about_steps, *after, whole_run.about_a_trial(run) if run and not failed else ""]
    return replace(steps, healthy=is_healthy, verdict=" ".join(filter(None, sentences)), advice=advice)
