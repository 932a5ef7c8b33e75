"""What the terminal and the page say about a device's work: rates, categories, launches and transfers."""

from tracelamp.analysis.report import Report
from tracelamp.analysis.roofline import Rate
from tracelamp.analysis.utilisation import CategoryTime
from tracelamp.common.text import duration, plural, size
from tracelamp.measures.launch_sizes import LaunchSize
from tracelamp.model.categories import PRODUCTS
from tracelamp.render.names import short_kernel

CATEGORY_TITLES = ("device", "share", "category", "rate", "of peak", "mostly")
DIRECTIONS = {
    "to_device": "to the device",
    "to_host": "to the host",
    "on_device": "on the device",
    "between_devices": "between devices",
}
_SHARE_WORTH_SAYING = 0.02
_EXPOSED_WORTH_SAYING = 0.05
_MOSTLY = 0.5
_NEXT_TO_ALL = 0.95
_BUSY = 0.3


def is_busy(report: Report) -> bool:
    """Whether what its kernels are bears on the verdict."""
    is_known = any(row.category != "other" for row in report.categories)
    return report.metric == "device" and is_known and report.path_shares.get("compute", 0) >= _BUSY


def overview(report: Report) -> list[tuple[str, str]]:
    lines = [
        ("Rates", "" if is_busy(report) else _rates(report.rates, report.total_ns)),
        ("Roofline", _utilisation(report)),
        ("Comms", _collectives(report)),
        ("Copies", _copies(report)),
    ]
    return [line for line in lines if line[1]]


def _speed(flops: float) -> str:
    return f"{flops / 1e12:,.{int(flops < 1e14)}f} TFLOP/s" if flops >= 1e12 else f"{flops / 1e9:.3g} GFLOP/s"


def _bandwidth(rate: float) -> str:
    return f"{size(rate)}/s"


def _rates(rates: list[Rate], total_ns: int) -> str:
    said = []
    for family in dict.fromkeys(rate.family for rate in rates):
        chosen = [rate for rate in rates if rate.family == family]
        time = sum(rate.time_ns for rate in chosen)
        if time >= _SHARE_WORTH_SAYING * total_ns:
            flops = sum(rate.flops_per_second * rate.time_ns for rate in chosen) / time
            share = sum((rate.peak_flops_share or 0) * rate.time_ns for rate in chosen) / time
            is_known = all(rate.peak_flops_share for rate in chosen)
            said.append(
                " ".join(filter(None, (family, chosen[0].dtype, _speed(flops))))
                + f" ({share:.0%} of peak)" * is_known
            )
    return ", ".join(said)


def _utilisation(report: Report) -> str:
    use = report.utilisation
    if use is None or not (is_busy(report) or (use.mfu and report.metric == "host")):
        return ""
    modelled = f"{use.modelled_share:.0%} of {report.metric} time has a model"
    if use.modelled_share < _SHARE_WORTH_SAYING:
        # For graphs, a finding says what is missing and how to record it.
        return (
            "" if report.is_mostly_uncaptured else modelled + ", for want of shapes" * (not report.has_shapes)
        )
    facts = []
    if use.flops_per_second and use.products_modelled_share >= _MOSTLY:
        amount = f"MFU {_percent(use.mfu)}" if use.mfu else _speed(use.flops_per_second)
        facts.append(f"{amount}{' or more' * (use.products_modelled_share < _NEXT_TO_ALL)} as executed")
    if use.bandwidth_share and use.modelled_share >= _MOSTLY:
        facts.append(f"bandwidth {_percent(use.bandwidth_share)}")
    whole = "in a step" if report.breakdown and report.breakdown.steps else "in the trace"
    return f"{whole}: {', '.join(facts)}; {modelled}" if facts else modelled


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "<1%"


def _is_exposed(report: Report, part: str) -> bool:
    parts = report.breakdown
    return parts is not None and parts.parts.get(part, 0) >= max(_EXPOSED_WORTH_SAYING * parts.step_ns, 1)


def _collectives(report: Report) -> str:
    if not (report.collectives and _is_exposed(report, "communication")) or (
        report.cluster and report.cluster.collectives
    ):
        return ""
    worst = max(report.collectives, key=lambda rate: rate.exposed_ns)
    facts = [f"{worst.op}{f' of {size(worst.bytes)}' if worst.bytes else ''}"]
    facts += [plural(worst.ranks, "rank")] if worst.ranks else []
    facts += [f"bus {_bandwidth(worst.bus_bytes_per_second)}"] if worst.bus_bytes_per_second else []
    return ", ".join([*facts, f"{worst.exposed_ns / max(worst.time_ns, 1):.0%} exposed"])


def _copies(report: Report) -> str:
    if not (report.copies and _is_exposed(report, "copies")):
        return ""
    worst = max(report.copies, key=lambda rate: rate.exposed_ns)
    memory = f", {'probably ' * worst.inferred}{worst.memory}" if worst.memory else ""
    rate = f" at {_bandwidth(worst.bytes_per_second)}" if worst.bytes_per_second else ""
    return f"most {DIRECTIONS[worst.direction]}{memory}{rate}, {worst.exposed_ns / max(worst.time_ns, 1):.0%} exposed"


def category_cells(row: CategoryTime) -> tuple[str, ...]:
    """Beside CATEGORY_TITLES. The rate is of whichever binds, and only where most of the time has a model."""
    rate, share = "", None
    if row.modelled_share >= _MOSTLY:
        if row.flops_per_second and (
            row.bound == "compute" or (row.bound is None and row.category in PRODUCTS)
        ):
            rate, share = _speed(row.flops_per_second), row.peak_flops_share
        elif row.bytes_per_second:
            rate, share = _bandwidth(row.bytes_per_second), row.peak_bandwidth_share
    mostly = row.op if row.category != "communication" else None
    return (
        duration(row.time_ns),
        f"{row.share:.1%}",
        row.category,
        rate,
        _percent(share) if share else "",
        mostly or short_kernel(row.kernel or ""),
    )


def launch(known: LaunchSize) -> str:
    facts = [
        f"grid {_sizes(known.grid)}",
        known.block and f"block {_sizes(known.block)}",
        known.registers and f"{known.registers} regs",
        known.shared_memory and f"{size(known.shared_memory)} shared",
        known.occupancy and f"occupancy {known.occupancy}%",
    ]
    return ", ".join(str(fact) for fact in facts if fact)


def _sizes(written: str) -> str:
    sizes = written.strip("[]").split(", ")
    while sizes[1:] and sizes[-1] == "1":
        sizes.pop()
    return "\u00d7".join(sizes)
