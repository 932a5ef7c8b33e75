"""Measures what a record costs the job, on this machine and as it is loaded now."""

from tracelamp.capture.lines.codes import Watch, Watched
from tracelamp.capture.lines.log import LineLog
from tracelamp.capture.runtime.uncompiled import uncompiled
from tracelamp.common.runfolder import LINE_BITS

_TRIES = 3
_USUAL_NS = 400


@uncompiled
def _call() -> None:
    pass


@uncompiled
def _probe() -> None:
    for _ in range(8):
        _call()


def event_ns(log: LineLog) -> int:
    """Called with the tracer on. Inside one of its callbacks, or an import, nothing is logged to measure."""
    for function in (_probe, _call):
        log.codes.watched[id(function.__code__)] = Watched(Watch.LINES, 1 << LINE_BITS)
    fresh, means = log.owner.fresh, []
    for _ in range(_TRIES):
        after_ns = fresh[-2]
        _probe()
        times, _tokens = log.owner.recent(after_ns)
        if len(times) > 1:
            del fresh[-2 * len(times) :]
            means.append((times[-1] - times[0]) // (len(times) - 1))
    return min(means, default=_USUAL_NS)
