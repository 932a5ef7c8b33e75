"""Adds what our recorder kept of each whole process: its logs, its samples, and how it failed."""

import signal

from tracelamp.common.stages import is_serving
from tracelamp.common.text import encodable
from tracelamp.loading import ranks
from tracelamp.loading.own import OwnProcess
from tracelamp.loading.windows import Recording, SampledRun
from tracelamp.model.history import Ending, History
from tracelamp.model.trace import Compilation
from tracelamp.readers.samples import read_samples

_TRAINING_SOURCES = ("weights", "jit", "optimizer", "explicit")
# The job was asked to stop. A shell reports a signal as 128 and its number.
_STOPPED = {status for asked in (signal.SIGINT, signal.SIGTERM) for status in (-asked, 128 + asked)}


def add_whole_runs(recording: Recording, processes: list[OwnProcess], every: list[OwnProcess]) -> None:
    """`processes` are the ranks among `every` process."""
    rank_of = {}
    for process, rank in zip(processes, ranks.of_processes(processes, recording.windows), strict=True):
        manifest, rank_of[process.folder] = process.manifest, rank
        if counted := [
            Compilation(name, at.times, at.duration_ns, at.line, tuple(at.graph_breaks), tuple(at.recompiles))
            for name, at in manifest.compilations.items()
        ]:
            recording.compilations.setdefault(rank, []).extend(counted)
        if len(process.log):
            recording.histories.append(
                History(
                    rank,
                    process.log,
                    manifest.stages,
                    manifest.windows,
                    manifest.slow_steps,
                    process.memory_log,
                )
            )
        _add_samples(recording, process, rank)
    recording.histories.sort(key=lambda history: history.rank)
    recording.sampled.sort(key=lambda run: (run.rank, -run.steps))
    recording.endings = list(filter(None, (_ending(at, rank_of.get(at.folder)) for at in every)))


def _add_samples(recording: Recording, process: OwnProcess, rank: int) -> None:
    samples, findings = read_samples(process.samples or b"")
    recording.findings += findings
    if samples.sums:
        manifest, source = process.manifest, encodable(str(process.folder))
        serves = is_serving(manifest.stages)
        trains = "train" in manifest.stages or (manifest.step_source in _TRAINING_SOURCES and not serves)
        recording.sampled.append(
            SampledRun(
                rank,
                source,
                process.identity,
                samples,
                _steps(process),
                trains,
                serves,
                steps_are_updates=manifest.step_source in ("weights", "optimizer"),
                is_cut_short=manifest.ended_ns is None,
                was_stopped=process.status in _STOPPED,
            )
        )


def _steps(process: OwnProcess) -> int:
    """The log is the later of the two in a job that runs, or was killed."""
    return max(process.manifest.steps_seen, int(process.log["count"].sum()))


def _ending(process: OwnProcess, rank: int | None) -> Ending | None:
    failure, steps = process.manifest.failure, _steps(process)
    status = None if process.status in _STOPPED else process.status
    if failure and (steps > (failure.step or 0) + 1 or (rank is None and status is None)):
        failure = None  # The job went on.
    return Ending(rank, failure, status, steps, process.manifest.ended_ns) if failure or status else None
