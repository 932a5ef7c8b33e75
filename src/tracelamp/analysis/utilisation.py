"""The roofline summed: by category, and over a whole step."""

from dataclasses import dataclass

from tracelamp.analysis.roofline import Bound, Modelled, roofline, share_of_peak
from tracelamp.analysis.view import View
from tracelamp.measures.breakdown import comparable
from tracelamp.measures.device_time import DeviceUse
from tracelamp.measures.measure import Selected
from tracelamp.measures.periods import Periods, whole_steps
from tracelamp.model.categories import PRODUCTS
from tracelamp.model.owners import UNOWNED
from tracelamp.model.summary import grouped


@dataclass
class CategoryTime:
    """The rates are of the time that has a model."""

    category: str
    time_ns: int
    count: int
    share: float
    modelled_share: float
    flops_per_second: float | None
    bytes_per_second: float | None
    peak_flops_share: float | None
    peak_bandwidth_share: float | None
    bound: Bound | None
    limit_share: float | None
    op: str | None  # The operator and the kernel with the most of it.
    kernel: str | None


@dataclass
class Utilisation:
    """Of one device over the steps' periods, idle time included."""

    flops_per_second: float  # Of matrix products, as executed: recomputation and padding count.
    mfu: float | None
    bytes_per_second: float
    bandwidth_share: float | None
    modelled_share: float  # Of the default metric.
    products_modelled_share: float  # Of the time in matrix products. Below 1, the FLOPs are too few.


def categories(view: View) -> list[CategoryTime]:
    works = view.works(view.default_metric)
    sums = {name: amounts for (name,), amounts in grouped(works, ["category"]).items()}
    total, heaviest = sum(time for time, _ in sums.values()), {}
    for key in ("op", "kernel"):
        ranked = sorted(grouped(works, ["category", key]).items(), key=lambda item: (item[1][0], item[0]))
        heaviest[key] = {name: None if owner in UNOWNED else owner for (name, owner), _ in ranked}
    rows = [
        CategoryTime(
            name,
            time,
            count,
            time / (total or 1),
            *_rates([row for row in view.roofline if row.rate.category == name], time),
            heaviest["op"][name],
            heaviest["kernel"][name],
        )
        for name, (time, count) in sums.items()
    ]
    return sorted(rows, key=lambda row: (-row.time_ns, row.category))


_Rates = tuple[float, float | None, float | None, float | None, float | None, Bound | None, float | None]


def _rates(rows: list[Modelled], of_ns: int) -> _Rates:
    time, judged = sum(row.rate.time_ns for row in rows), [row for row in rows if row.rate.limit_share]
    if not time:
        return 0.0, None, None, None, None, None, None
    by_memory = sum(row.rate.time_ns for row in rows if row.rate.bound == "memory")
    return (
        min(time / max(of_ns, 1), 1),
        sum(row.rate.flops * row.rate.count for row in rows) * 1e9 / time or None,
        sum(row.rate.bytes * row.rate.count for row in rows) * 1e9 / time or None,
        share_of_peak(sum(row.compute_ns for row in rows), time),
        share_of_peak(sum(row.memory_ns for row in rows), time),
        ("memory" if 2 * by_memory > time else "compute") if any(row.rate.bound for row in rows) else None,
        share_of_peak(sum(row.least_ns for row in judged), sum(row.rate.time_ns for row in judged)),
    )


def utilisation(view: View) -> Utilisation | None:
    selection = comparable(view.selected)
    steps = list(zip((at.window for at in selection), whole_steps(selection), strict=True))
    whole = [Selected.of_rows(window, rows) for window, rows in steps]
    period = sum(
        int(window.measure(Periods).period[rows].sum()) * max(len(window.measure(DeviceUse).devices), 1)
        for window, rows in steps
    )
    rows = roofline(whole, view.given_peak)
    if not period:
        return None
    products = [row for row in rows if row.rate.family in PRODUCTS]
    times = grouped([(at.window, at.work(at.window.work[view.default_metric])) for at in whole], ["category"])
    in_products = sum(time for (name,), (time, _) in times.items() if name in PRODUCTS)
    return Utilisation(
        flops_per_second=sum(row.rate.flops * row.rate.count for row in products) * 1e9 / period,
        mfu=share_of_peak(sum(row.compute_ns for row in products), period),
        bytes_per_second=sum(row.rate.bytes * row.rate.count for row in rows) * 1e9 / period,
        bandwidth_share=share_of_peak(sum(row.memory_ns for row in rows), period),
        modelled_share=min(
            sum(row.rate.time_ns for row in rows) / max(sum(time for time, _ in times.values()), 1), 1
        ),
        products_modelled_share=min(sum(row.rate.time_ns for row in products) / in_products, 1)
        if in_products
        else 1.0,
    )
