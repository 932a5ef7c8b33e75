"""What the verdict says of a busy device: which kinds of kernel have its time, and where to start."""

from tracelamp.analysis import kernel_lines
from tracelamp.analysis.advice.found import a_step
from tracelamp.analysis.advice.job import Job, owned_by
from tracelamp.analysis.roofline import roofline
from tracelamp.analysis.top import top
from tracelamp.common.text import at_line, duration
from tracelamp.model.summary import heaviest

_SECOND_WORTH_SAYING = 0.15
_WORTH_TUNING = 0.05


def kinds_of_kernel(job: Job) -> str:
    rows = top(job.view, ("category",), "device", 2).rows
    if not rows or rows[0].owners == ("other",):
        return ""
    shown = [row for row in rows if row is rows[0] or row.share >= _SECOND_WORTH_SAYING]
    return f"Device time is {' and '.join(f'{row.share:.0%} {row.owners[0]}' for row in shown)}."


def where_to_start(job: Job) -> str:
    """The operator with the most to save at its limit. With no model of the heaviest category, its heaviest kernel."""
    category = heaviest(job.work("device"), "category")
    works = owned_by(job.work("device"), "category", category)
    rates = [row.rate for row in roofline(job.selected, job.view.given_peak)]
    total = sum(int(work.time.sum()) for _, work in works)
    if 2 * sum(rate.time_ns for rate in rates if rate.category == category and rate.bound) > total:
        best = rates[0]
        saving = (best.saving_ns or 0) * job.on_a_device(works) / total
        if saving < _WORTH_TUNING * job.step_ns:
            return "No one operator has much to gain at the device's limit, so to go faster, do less work."
        limit = "arithmetic" if best.bound == "compute" else "memory"
        return (
            f"The most to gain is in {f'{best.op} {best.shape}'.rstrip()}{at_line(best.line)}, which reaches "
            f"{best.limit_share:.0%} of the peak of {limit}. At the peak it would save {duration(saving)}{a_step(job)}."
        )
    if category in (None, "other"):
        return ""
    works = owned_by(works, "kernel", heaviest(works, "kernel"))
    where = f"{kernel_lines.heaviest_kernel(works)}{at_line(kernel_lines.helpful_line(works))}"
    return f"Start with {where}. {kernel_lines.how_to_get_a_line(works)}".rstrip()
