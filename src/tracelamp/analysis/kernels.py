"""Kernels, each with the launch that took the most of its time."""

from collections import Counter

from tracelamp.analysis import where
from tracelamp.analysis.view import View
from tracelamp.measures.launch_sizes import LaunchSize, LaunchSizes
from tracelamp.model.arrays import group, sum_by
from tracelamp.model.owners import OWNER_KEYS

_FILTERED_BY = (*OWNER_KEYS, "step", "stage", "rank")


def launch_sizes(view: View, kernels: set[str]) -> dict[str, LaunchSize]:
    """For those of the kernels whose grid the trace has."""
    times: Counter[tuple[str, LaunchSize]] = Counter()
    for window, work in LaunchSizes.merge(view.selected):
        work = work.take(
            where.matching(window, work, [at for at in view.selection.where if at.key in _FILTERED_BY])
        )
        kernel, sizes = window.owners["kernel"][work.stack], window.measure(LaunchSizes).sizes
        groups, samples = group(kernel, work.shape)
        columns = (kernel[samples], work.shape[samples], sum_by(groups, work.time, len(samples)))
        for name, size, time in zip(*(column.tolist() for column in columns), strict=True):
            if window.owners.names[name] in kernels:
                times[window.owners.names[name], sizes[size]] += time
    return dict(sorted(times, key=times.__getitem__))
