"""What the page's tables, charts and flame graph are drawn from. The page narrows it further by itself."""

from dataclasses import asdict, replace
from itertools import groupby
from typing import Any

import numpy as np

from tracelamp.analysis import facts as analysis
from tracelamp.analysis import transfers
from tracelamp.analysis.facts import Facts
from tracelamp.analysis.kernels import launch_sizes
from tracelamp.analysis.roofline import least_times
from tracelamp.analysis.stages import by_stage
from tracelamp.analysis.view import View
from tracelamp.measures.allocations import Allocations
from tracelamp.measures.breakdown import StepParts, comparable
from tracelamp.measures.idle_gaps import IdleGaps
from tracelamp.measures.periods import Periods
from tracelamp.model.owners import NO_STAGE
from tracelamp.model.stacks import Frame
from tracelamp.render import device, wording
from tracelamp.render.names import box_label, frame_label, short_kernel
from tracelamp.render.page.texts import Texts, as_text

MOST_LEAVES = 15_000
_MOST_STEP_ROWS = 20_000
_MOST_GAPS, _MOST_GAPS_A_WINDOW = 400, 60
_MOST_STAGES = 200
_MOST_MEMORY_RANKS = 8
_MOST_LAUNCH_WINDOWS = 16


def selected(view: View, facts: Facts, offsets: dict[int, int]) -> dict[str, Any]:
    """`offsets` has each window's place on the timeline's clock, by its id."""
    breakdown, steps = StepParts.merge(view.selected), _steps(view)
    left_out = {
        "of the narrowest boxes of the flame graph, whose time is in their callers": facts.nodes_left_out,
        f"of the smallest stacks' owners, whose time is under {analysis.SMALLER}": facts.leaves_left_out,
        "steps of the step chart": len(steps) - _MOST_STEP_ROWS,
    }
    has_device = any(len(window.work["device"]) for window in view.recording.windows)
    rest = {
        "breakdown": breakdown and asdict(breakdown),
        "steps": steps[:_MOST_STEP_ROWS],
        "stages": [asdict(row) for row in by_stage(view, "device" if has_device else None)[:_MOST_STAGES]],
        "gaps": _gaps(view, offsets),
        "memory": _memory(view),
        "leftOut": [f"{count:,} {what}" for what, count in left_out.items() if count > 0],
    }
    return {**_facts(view, facts), **as_text(rest)}


def _facts(view: View, facts: Facts) -> dict[str, Any]:
    texts, keys = Texts(), analysis.KEYS
    lines = {leaf[1 + keys.index("line")] for leaf in facts.leaves}
    kernels = {leaf[1 + keys.index("kernel")] for leaf in facts.leaves}
    owners = [texts(name, keep_end=at in lines) for at, name in enumerate(facts.owners)]
    ranks = frozenset(window.rank for window in view.windows[:_MOST_LAUNCH_WINDOWS])
    few = (
        view
        if len(view.windows) <= _MOST_LAUNCH_WINDOWS
        else view.choosing(replace(view.selection, rank=ranks))
    )
    launches = launch_sizes(few, {facts.owners[at] for at in kernels})
    kinds: dict[str, list[Any]] = facts.kinds
    return {
        "keys": keys,
        "owners": owners,
        "kernels": {
            at: [
                texts(short_kernel(name)),
                texts(device.launch(launches[name]) if name in launches else None),
            ]
            for at, name in ((at, facts.owners[at]) for at in kernels)
        },
        "nodes": [
            [
                parent,
                texts(at.kind),
                texts(box_label(at)),
                texts(frame_label(at)),
                texts(_line(at), keep_end=True),
            ]
            for parent, at in zip(facts.parents, facts.frames, strict=True)
        ],
        "leaves": facts.leaves,
        "cells": as_text(facts.cells),
        "tables": {
            name: {key: at.tolist() for key, at in table.items()} for name, table in facts.tables.items()
        },
        "costs": as_text(
            [
                {**dict(zip(cost._fields[:6], cost, strict=False)), "least": least_times(cost, peak)}
                for cost, peak in kinds.get("rated", [])
            ]
        ),
        "messages": as_text(
            [{**at._asdict(), "passes": transfers.bus_passes(at)} for at in kinds.get("collectives", [])]
        ),
        "routes": [
            {**at._asdict(), "direction": device.DIRECTIONS[at.direction]} for at in kinds.get("copies", [])
        ],
        "causes": kinds.get("path", []),
        "byRank": facts.by_rank,
        "byStep": facts.by_step,
        "texts": list(texts.known),
    }


def _line(frame: Frame) -> str | None:
    return f"{frame.path}:{frame.line}" if frame.path else None


def _steps(view: View) -> list[dict[str, Any]]:
    """All steps of the selected ranks, so that the chart has a selection's neighbours too."""
    found = []
    for window in (at.window for at in comparable(view.selected)):
        periods, parts = window.measure(Periods), window.measure(StepParts)
        found += [
            {
                "rank": window.rank,
                "step": step.number,
                "stage": step.stage or NO_STAGE,
                "period": int(periods.period[row]),
                "whole": bool(periods.bounds.is_whole[row]),
                "parts": {name: time for name, time in parts.of_step(row).items() if time},
            }
            for row, step in enumerate(window.steps)
        ]
    return found


def _gaps(view: View, offsets: dict[int, int]) -> list[dict[str, Any]]:
    longest = [int(at.window.measure(IdleGaps).duration.max(initial=0)) for at in view.selected]
    found = [
        (gap, at.window)
        for at in (view.selected[number] for number in np.argsort(longest)[::-1][:_MOST_GAPS])
        for gap in IdleGaps.merge([at], max(min(_MOST_GAPS_A_WINDOW, 4 * _MOST_GAPS // len(longest)), 3))
    ]
    found.sort(key=lambda pair: -pair[0].duration_ns)
    return [
        {
            **asdict(gap),
            "start_ns": gap.start_ns + offsets[id(window)],
            "stage": next((step.stage for step in window.steps if step.number == gap.step), None) or NO_STAGE,
            "cause": wording.gap_cause(gap),
            "next": short_kernel(gap.next_kernel or ""),
        }
        for gap, window in found[:_MOST_GAPS]
    ]


def _memory(view: View) -> list[dict[str, Any]]:
    """The highest peaks first."""
    uses = Allocations.merge(view.selected)
    by_rank = [list(its) for _, its in groupby(view.selected, lambda at: at.window.rank)]
    if uses and 1 < len(by_rank) <= _MOST_MEMORY_RANKS:
        uses += [use for of_rank in by_rank for use in Allocations.merge(of_rank)]
    return [asdict(use) for use in uses]
