"""Words, and a heat map in text, for the ranks together."""

from tracelamp.analysis.ranks.cluster import Cluster, HeatMap
from tracelamp.analysis.ranks.stragglers import Straggler
from tracelamp.common.text import duration

_SHADES = "·░▒▓█"
_SURELY_OFF = 3
_HEAT_ROWS = 3
_HEAT_COLUMNS = 56


def overview(cluster: Cluster | None) -> list[tuple[str, str]]:
    if cluster is None or not cluster.collectives:
        return []
    wait = sum(known.calls * known.wait_ns for known in cluster.collectives)
    whole = wait + sum(known.calls * known.transfer_ns for known in cluster.collectives)
    matched = f"matched by {cluster.matched_by} ({cluster.confidence} confidence)"
    said = f"{wait / (whole or 1):.0%} of collective time is waiting, {matched}"
    for clock in sorted(cluster.clocks, key=lambda clock: -abs(clock.offset_ns))[:1]:
        if abs(clock.offset_ns) > _SURELY_OFF * clock.uncertainty_ns:
            said += f"; rank {clock.rank}'s clock is off by {duration(clock.offset_ns)} ±{duration(clock.uncertainty_ns)}"
    if not cluster.stragglers:
        can_tell = cluster.clocks and cluster.confidence != "low"
        said += "; none is late" if can_tell else "; too unsure to say whether one is late"
    return [("Ranks", said)]


def why_late(straggler: Straggler) -> str:
    for cause in straggler.causes[:1]:
        where = f" at {cause.line}  {cause.source}".rstrip() if cause.line else ""
        return f"{duration(cause.excess_ns)} more in {cause.op}{where}"
    if straggler.late_start_ns > straggler.delay_ns / 2:
        return f"its step began {duration(straggler.late_start_ns)} later"
    return "no one operator or line stands out"


def heat_lines(heat: HeatMap) -> list[tuple[str, str]]:
    """Ranks run across. A cell that stands for several shows their worst, so that one among a thousand shows."""
    rows, columns = _pieces(len(heat.steps), _HEAT_ROWS), _pieces(len(heat.ranks), _HEAT_COLUMNS)
    cells = [
        [max(value or 0 for row in heat.values_ns[down] for value in row[across]) for across in columns]
        for down in rows
    ]
    most, width = max(max(map(max, cells)), 1), max(min(_HEAT_COLUMNS // len(columns), 4), 1)
    lines = []
    for down, row in zip(rows, cells, strict=True):
        step = heat.steps[down][0]
        label = "" if step is None else f"step {step}{'+' * (len(heat.steps[down]) > 1)}"
        lines.append((label, "".join(_SHADES[value * (len(_SHADES) - 1) // most] * width for value in row)))
    last = str(heat.ranks[-1])
    axis = f"{heat.ranks[0]:<{max(width * len(columns) - len(last), 2)}}{last}"
    return [*lines, ("rank", axis), ("", f"{heat.shows}: {_SHADES[0]} none {_SHADES[1:]} {duration(most)}")]


def _pieces(count: int, most: int) -> list[slice]:
    most = min(count, most)
    return [slice(count * at // most, count * (at + 1) // most) for at in range(most)]
