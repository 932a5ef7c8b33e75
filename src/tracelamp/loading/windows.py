"""What loading gives: every window's summary, and a way back to its spans."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

from tracelamp.attribution.wall import Wall, attribute_wall
from tracelamp.common.findings import Finding
from tracelamp.model.attributed import Attributed
from tracelamp.model.history import Ending, History
from tracelamp.model.samples import Samples
from tracelamp.model.summary import Summary
from tracelamp.model.trace import Compilation, Process


@dataclass(kw_only=True)
class Window(Summary):
    """One process's trace over one profiler window."""

    read_spans: Callable[[], Attributed]

    def open(self) -> Attributed:
        """Every span, with its owners. Where there are many windows this reads the file, or its cache, again."""
        attributed = self.read_spans()
        # Its path, its rank and the numbers of its steps were settled only once all files had been read.
        return replace(attributed, trace=replace(attributed.trace, **self.header_fields()))


@dataclass
class SampledRun:
    """One process from its start to its end."""

    rank: int
    source: str
    process: Process
    samples: Samples
    steps: int
    trains: bool
    serves: bool
    steps_are_updates: bool
    is_cut_short: bool  # It still runs, or it was killed, and its last samples are not there.
    was_stopped: bool  # By Ctrl-C or SIGTERM.

    @cached_property
    def wall(self) -> Wall:
        wall = attribute_wall(self.samples, self.source, self.process, self.steps, trains=self.trains)
        wall.summary.rank = self.rank
        return wall


@dataclass
class Recording:
    """Everything that was read, in order of rank and window."""

    windows: list[Window]
    findings: list[Finding]  # Those that belong to no one trace.
    # By rank, over the whole job, where our recorder counted them. They replace those in its windows.
    compilations: dict[int, list[Compilation]] = field(default_factory=dict)
    histories: list[History] = field(default_factory=list)
    sampled: list[SampledRun] = field(default_factory=list)
    endings: list[Ending] = field(default_factory=list)
