"""Launches that their times, threads or ids do not tie to their operators and kernels."""

import numpy as np

from tracelamp.common.findings import Finding
from tracelamp.model.arrays import NONE, Array, find, group, runs
from tracelamp.model.meanings import Meaning
from tracelamp.model.trace import INFERRED_CORRELATIONS_FROM, Kind, is_device_work
from tracelamp.readers import dialects, encoded
from tracelamp.readers.builder import TraceBuilder

_MOST_SKEW_NS = 1_000_000
_LEAST_AGREEING = 0.9
_NAMELESS = ""


def move_into_operators(builder: TraceBuilder) -> None:
    """Another library stamps runtime calls, with its own clock and thread ids. `External id` names their operator.

    In traces from 2022 and 2023 that id is wrong, so it counts only where it nearly always names an operator close by.
    """
    if "begin_order" not in builder.columns:
        return
    kind, ids, track = (builder.column(name) for name in ("kind", "begin_order", "track"))
    start, duration = builder.column("start"), builder.column("duration")
    calls = np.flatnonzero((kind == Kind.RUNTIME) & (ids > 0))
    if not len(calls):
        return
    ops = np.flatnonzero((kind == Kind.OP) | (kind == Kind.ANNOTATION))
    at = find(ids[ops], ids[calls])
    named, op = calls[at != NONE], ops[at[at != NONE]]
    early, late = start[op] - start[named], start[named] + duration[named] - start[op] - duration[op]
    is_near = np.maximum(early, late) <= _MOST_SKEW_NS
    if is_near.sum() < max(_LEAST_AGREEING * len(named), 1):
        return
    has_ops = np.bincount(track[ops], minlength=len(builder.tracks)) > 0
    is_stray_thread = is_near & ~has_ops[track[named]]
    is_astray = is_stray_thread | ((track[named] != track[op]) & (early <= 0) & (late <= 0))
    is_outside = is_near & (is_astray | (track[named] == track[op])) & ((early > 0) | (late > 0))
    _adopt_threads(builder, named[is_stray_thread], track[op[is_stray_thread]])
    track[named[is_astray]] = track[op[is_astray]]
    _shift_into(builder, named[is_outside], op[is_outside])
    if moved := int((is_astray | is_outside).sum()):
        builder.findings.append(Finding("launches-relinked", moved, "to their operators, by External id"))


def _adopt_threads(builder: TraceBuilder, calls: Array, owners: Array) -> None:
    """Calls with no operator go to the thread that most of their neighbours went to."""
    track = builder.column("track")
    strays, is_call = track[calls], builder.column("kind") == Kind.RUNTIME
    for stray in np.unique(strays).tolist():
        track[(track == stray) & is_call] = np.bincount(owners[strays == stray]).argmax()


def _shift_into(builder: TraceBuilder, calls: Array, op: Array) -> None:
    """An operator's calls move together, so that they keep their order."""
    start, duration = builder.column("start"), builder.column("duration")
    which, samples = group(op)
    first, last = np.full(len(samples), 2**62), np.full(len(samples), -(2**62))
    np.minimum.at(first, which, start[calls])
    np.maximum.at(last, which, start[calls] + duration[calls])
    began, ended = start[op], start[op] + duration[op]
    shift = np.maximum(np.minimum(ended - last[which], 0), began - first[which])
    start[calls] = np.minimum(start[calls] + shift, ended)
    duration[calls] = np.minimum(duration[calls], ended - start[calls])


def pair_without_ids(builder: TraceBuilder) -> None:
    """ROCm gives some kernels the correlation 0. They go, in order, to launches that have no kernel.

    Streams keep no order between them, so a kernel's `External id`, or else its name, narrows the launches down.
    """
    kind, correlation = builder.column("kind"), builder.column("correlation")
    kernels = np.flatnonzero((kind == Kind.KERNEL) & (correlation == 0))
    if not len(kernels) or np.count_nonzero((kind == Kind.RUNTIME) & (correlation == 0)) == 1:
        return
    texts, name = list(builder.names), builder.column("name")
    calls = np.flatnonzero(kind == Kind.RUNTIME)
    calls = calls[~np.isin(correlation[calls], correlation[is_device_work(kind) & (correlation > 0)])]
    meaning = np.array([dialects.meaning_of(texts[at]) for at in name[calls].tolist()], np.int64)
    calls = calls[Meaning.LAUNCH.among(meaning) & ~Meaning.GRAPH_LAUNCH.among(meaning)]
    if not len(calls):
        return
    stated = encoded.attributes(builder.column("attributes")[calls], texts).text(
        "kernel", np.arange(len(calls))
    )
    wanted = np.array([builder.names.get(text, NONE) if text else NONE for text in stated], np.int64)
    key = np.where(np.isin(name[kernels], wanted), name[kernels], NONE)
    # A launch that names some other kernel is none of these kernels'.
    wanted[(wanted == NONE) & np.array([text != _NAMELESS for text in stated], np.bool_)] = NONE - 1
    ids = builder.column("begin_order")
    shared = np.intersect1d(ids[kernels][ids[kernels] > 0], ids[calls])
    key, wanted = (
        np.where(np.isin(ids[rows], shared), len(texts) + np.searchsorted(shared, ids[rows]), by_name)
        for rows, by_name in ((kernels, key), (calls, wanted))
    )
    by_key = np.lexsort([builder.column("start")[calls], wanted])
    calls, wanted = calls[by_key], wanted[by_key]
    start, paired = builder.column("start"), 0
    correlation[kernels] = NONE
    order = np.lexsort([start[kernels], key])
    for number, rows in runs(key[order]):
        its, free = kernels[order[rows]], calls[slice(*np.searchsorted(wanted, [number, number + 1]))]
        # How many are paired so far, when each kernel takes the earliest free launch that came before it.
        nth = np.arange(1, len(its) + 1)
        taken = nth + np.minimum(
            np.minimum.accumulate(np.searchsorted(start[free], start[its], "right") - nth), 0
        )
        its = its[np.diff(taken, prepend=0) > 0]
        correlation[its] = correlation[free[: len(its)]] = (
            INFERRED_CORRELATIONS_FROM + paired + nth[: len(its)]
        )
        paired += len(its)
    if paired:
        builder.findings.append(
            Finding("launches-relinked", paired, "to kernels with no id, by name and order")
        )
