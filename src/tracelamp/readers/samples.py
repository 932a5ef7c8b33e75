"""Reads the samples of a whole run."""

import msgspec

from tracelamp.common.findings import Finding
from tracelamp.common.runfolder import CONTENDED, CUT, SAMPLES, SampledFrame
from tracelamp.model.arrays import NONE
from tracelamp.model.samples import Samples, Seen, Sum

_LONGEST_NS = 2**55
_WORTH_SAYING = 0.25
_LEAST_NS = 2 * 10**9


class _Line(msgspec.Struct):
    frames: list[SampledFrame]
    nodes: list[tuple[int, int]]
    seen: list[tuple[int, int, int, int, int]]
    sums: list[Sum]
    model_trains: bool = False


def read_samples(data: bytes) -> tuple[Samples, list[Finding]]:
    """A job that was killed may have written half of its last line, which is no damage."""
    samples, frames, sums = Samples([], [], [], [], False), list[SampledFrame](), dict[tuple[int, int], Sum]()
    findings = []
    for number, text in enumerate(data.split(b"\n")[:-1], 1):
        try:
            line = msgspec.json.decode(text, type=_Line)
            _check(line, len(frames) + len(line.frames), len(samples.parent))
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            findings.append(Finding("truncated", 1, f"line {number} of {SAMPLES} is damaged: {error}"))
            break
        frames += line.frames
        samples.parent += [parent for parent, _ in line.nodes]
        samples.frames += [frames[frame] for _, frame in line.nodes]
        samples.seen += [Seen(0, 0, 1, 1)] * len(line.nodes)
        for node, *seen in line.seen:
            samples.seen[node] = Seen(*seen)
        sums |= {(known.node, known.flags): known for known in line.sums}
        samples.model_trains = line.model_trains
    samples.sums = list(sums.values())
    least_ns = max(_WORTH_SAYING * sum(known.time_ns for known in samples.sums), _LEAST_NS)
    for flag, code in ((CONTENDED, "samples-biased"), (CUT, "samples-cut")):
        findings += [Finding(code)] * (sum(at.time_ns for at in samples.sums if at.flags & flag) > least_ns)
    return samples, findings


def _check(line: _Line, frames: int, earlier: int) -> None:
    nodes = earlier + len(line.nodes)
    if not (
        all(
            NONE <= parent < node and 0 <= frame < frames
            for node, (parent, frame) in enumerate(line.nodes, earlier)
        )
        and all(0 <= node < nodes and min(seen) >= 0 for node, *seen in line.seen)
        and all(NONE <= at.node < nodes and 0 <= min(at[2:]) <= max(at[2:]) < _LONGEST_NS for at in line.sums)
    ):
        raise ValueError("a number is out of range")
