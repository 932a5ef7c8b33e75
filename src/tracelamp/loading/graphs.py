"""Joins each rank's graph replays to their captures, which are often in other files."""

from tracelamp import measures
from tracelamp.attribution import replays
from tracelamp.loading.windows import Window
from tracelamp.measures.contents import Contents


def with_replays_joined(window: Window, capturing: list[Window]) -> Window:
    if not window.measure(Contents).replays_graphs:
        return window
    # Pipeline stages have graphs of their own, so another rank's serve only where it has none.
    own = [at for at in capturing if at.process.rank == window.process.rank]
    likeliest_first = sorted(own or capturing, key=lambda at: at is not window)
    attributed = window.open()
    joined = replays.join(attributed, [at.open() for at in likeliest_first])
    is_unchanged = joined.stacks is attributed.stacks
    measured = tuple(window.measures.values()) if is_unchanged else measures.measured(joined)
    return Window(**vars(measures.summary(joined, measured)), read_spans=lambda: joined)
