"""Mends the faults that collectors are known to have, whatever the file's format. Each repair is a finding."""

from tracelamp.readers.builder import TraceBuilder
from tracelamp.readers.repairs import device_times, launches, own_cost, unfinished


def repair(builder: TraceBuilder) -> None:
    builder.drop_impossible()
    unfinished.cut(builder)
    launches.move_into_operators(builder)
    launches.pair_without_ids(builder)
    device_times.drop_overlong(builder)
    device_times.align_clocks(builder)
    own_cost.pause_for(builder)
