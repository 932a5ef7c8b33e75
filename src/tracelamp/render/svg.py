"""A self-contained flame graph. It reads without its script, which adds zoom and search."""

import heapq
import zlib
from html import escape
from pathlib import Path

from tracelamp.analysis.flame import Flame
from tracelamp.common.findings import Finding
from tracelamp.common.text import amount, metric_name, printable
from tracelamp.model.stacks import Frame
from tracelamp.render.names import box_label, fitted, frame_label

_ROW = 18
_HEADER = 78
_MOST_BOXES = 25_000
_LONGEST_LABEL = 120
_LONGEST_TOOLTIP = 1000
_HUES = {
    "python": 205,
    "module": 140,
    "annotation": 60,
    "op": 32,
    "runtime": 325,
    "kernel": 4,
    "backward": 270,
    "program": 175,
}
_CHANGE_LEGEND = {"grew": "hsl(4,70%,52%)", "shrank": "hsl(212,70%,48%)"}
_FULL_COLOUR_AT = 0.3
_LEGEND = ("program", "python", "module", "annotation", "op", "runtime", "kernel", "backward")


def asset(name: str) -> str:
    return (Path(__file__).parent / "assets" / name).read_text("utf-8")


def _text(text: str, longest: int = _LONGEST_TOOLTIP) -> str:
    return escape(fitted(printable(text), longest))


def svg(flame: Flame, findings: list[Finding], before: list[int] | None = None) -> str:
    """With `before`, each node's earlier total, boxes are coloured by how they changed."""
    too_narrow = heapq.nlargest(_MOST_BOXES + 1, flame.node_ns)[_MOST_BOXES:] or [0]
    placed = list(flame.laid_out())
    # Among boxes of equal width the shallower come first, so a parent is never left out.
    shown = [(node, offset) for node, offset in placed if flame.node_ns[node] >= too_narrow[0]][
        : 2 * _MOST_BOXES
    ]
    boxes = [_box(flame, Frame("unowned", "all"), 0, 0, flame.total_ns, None)]
    boxes += [
        _box(
            flame,
            flame.frames[flame.frame[node]],
            flame.depth[node],
            offset,
            flame.node_ns[node],
            before[node] if before else None,
        )
        for node, offset in shown
    ]
    notes = [str(finding) for finding in findings]
    if len(shown) < len(placed):
        notes.append(
            f"{len(placed) - len(shown):,} narrow boxes are not drawn. Their time is in their callers."
        )
    bottom = _HEADER + _ROW * (max((flame.depth[node] for node, _ in shown), default=0) + 2)
    footer = "".join(
        f'<text class="note" x="8" y="{bottom + _ROW * at}"><title>{_text(note)}</title>{_text(note, 400)}</text>'
        for at, note in enumerate(notes)
    )
    used = {flame.frames[flame.frame[node]].kind for node, _ in shown}
    legend = "".join(
        f'<tspan fill="hsl({_HUES[kind]},60%,42%)">■ {kind}  </tspan>' for kind in _LEGEND if kind in used
    )
    heading = f"{amount(flame.metric, flame.total_ns)} of {metric_name(flame.metric)}"
    if before:
        heading += ", after the change"
        legend = "".join(f'<tspan fill="{fill}">■ {name}  </tspan>' for name, fill in _CHANGE_LEGEND.items())
        legend += "Widths are after the change, so what has vanished is not drawn."
    return f"""<svg xmlns="http://www.w3.org/2000/svg" id="flame" width="100%" height="{bottom + _ROW * len(notes)}">
<style>{asset("flame.css")}</style>
<rect class="paper" width="100%" height="100%"/>
<text class="heading" x="8" y="22">{heading}</text>
<text class="legend" x="8" y="44">{legend}</text>
<text id="status" x="8" y="66">Click a box to zoom in, and Escape to zoom out.</text>
<svg x="100%" overflow="visible"><foreignObject x="-248" y="6" width="240" height="30">
<input xmlns="http://www.w3.org/1999/xhtml" id="search" type="search" placeholder="Search (/)" aria-label="Search"/>
</foreignObject><text id="matched" x="-8" y="50" text-anchor="end"></text></svg>
<g id="boxes">
{chr(10).join(boxes)}
</g>
{footer}
<script>//<![CDATA[
{asset("flame.js")}//]]></script>
</svg>
"""


def _box(flame: Flame, frame: Frame, depth: int, offset: int, time: int, before: int | None) -> str:
    """Each box is an svg element of its own, which clips its label at any width."""
    left, share = offset / (flame.total_ns or 1), time / (flame.total_ns or 1)
    name = frame_label(frame)
    label = box_label(frame)
    lightness = 72 + zlib.crc32(frame.name.encode()) % 11
    fill = f"hsl({_HUES[frame.kind]},75%,{lightness}%)" if frame.kind in _HUES else "#cfd3d8"
    change = ""
    if before is not None:
        strength = min(abs(time - before) / max(before, 1) / _FULL_COLOUR_AT, 1)
        fill = f"hsl({4 if time > before else 212},85%,{94 - 28 * strength:.0f}%)"
        change = f", {time / before - 1:+.1%} from {amount(flame.metric, before)}" if before else ", new"
    return (
        f'<svg x="{left:.4%}" y="{_HEADER + depth * _ROW}" width="{share:.4%}" height="{_ROW - 1}" '
        f'data-start="{offset}" data-ns="{time}" data-depth="{depth}">'
        f"<title>{_text(name)}\n{amount(flame.metric, time)}, {share:.2%}{change}</title>"
        f'<rect width="100%" height="100%" fill="{fill}"/><text x="3" y="13">{_text(label, _LONGEST_LABEL)}</text></svg>'
    )
