"""A small GPU: it runs a scripted job, and writes the trace that Kineto would. It shares no code with the replay.

Times are microseconds. A job is a function of a `Rank` that yields from its actions, once for each step.
"""

import itertools
import math
import random
from contextlib import contextmanager
from dataclasses import dataclass, field

from support import event, write

COMPUTE, COMMS = 7, 20
CALL, LATENCY, GAP, WAKE_UP = 4, 6, 1, 3
NCCL = {
    "allreduce": "ncclDevKernel_AllReduce_Sum_f32",
    "send": "ncclDevKernel_SendRecv",
    "recv": "ncclDevKernel_SendRecv",
}


@dataclass
class Work:
    name: str
    stream: int
    length: float
    launched: float
    correlation: int
    step: int
    after: list = field(default_factory=list)
    meeting: tuple | None = None  # For a collective: what names it on every rank, and how many they are.
    args: dict = field(default_factory=dict)
    start: float | None = None
    end: float | None = None


class Rank:
    def __init__(self, job, number):
        self.job, self.number, self.now, self.thread, self.step = job, number, 0.0, 1, 0
        self.events, self.work, self.step_ends, self.step_starts = [], [], [], []
        self.streams, self.done, self.waits = {}, {}, {}
        self.ids, self.counts, self.noise = itertools.count(1), {}, random.Random(number)

    def _scaled(self, name, length):
        return (
            length
            * self.noise.uniform(1 - self.job.noise, 1 + self.job.noise)
            / self.job.speedups.get(name, 1)
        )

    def _event(self, category, name, since, **args):
        self.events.append(
            event(category, name, since, self.now - since, 100 + self.number, self.thread, **args)
        )

    @contextmanager
    def span(self, category, name, **args):
        since = self.now
        yield
        self._event(category, name, since, **args)

    def _call(self, name, since=None):
        since, self.now, correlation = self.now if since is None else since, self.now + CALL, next(self.ids)
        self._event("cuda_runtime", name, since, correlation=correlation)
        return correlation

    def _block(self, works):
        while any(work.end is None for work in works):
            yield
        self.now = max([self.now, *(work.end + WAKE_UP for work in works)])

    def _launch(self, name, length, stream, **more):
        since = self.now
        if len(self.work) >= self.job.queue:
            yield from self._block([self.work[-self.job.queue]])
        correlation = self._call("cudaLaunchKernel", since)
        work = Work(
            name, stream, length, self.now, correlation, self.step, self.waits.pop(stream, []), **more
        )
        self.work.append(work)
        self.streams.setdefault(stream, []).append(work)

    def python(self, name, length):
        with self.span("python_function", f"job.py(1): {name}"):
            self.now += self._scaled(name, length)

    def load(self, length):
        with self.span("user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
            self.python("load", length)

    def cpu_op(self, name, length):
        with self.span("cpu_op", name):
            self.now += self._scaled(name, length)

    def op(self, kernel, length, host=10, count=1):
        for _ in range(count):
            with self.span("cpu_op", f"aten::{kernel}"):
                self.now += self._scaled(f"aten::{kernel}", host)
                yield from self._launch(kernel, self._scaled(kernel, length), COMPUTE)

    def item(self):
        with self.span("cpu_op", "aten::item"):
            since = self.now
            yield from self._block(self.streams[COMPUTE][-1:])
            self._sync_event("Stream Sync", since, self._call("cudaStreamSynchronize", since), COMPUTE)

    def wait(self, stream, on):
        """Later work on `stream` waits for what the other has been given so far."""
        record, since = self._call("cudaEventRecord"), self.now
        stated = {"wait_on_stream": on, "wait_on_cuda_event_record_corr_id": record}
        self._sync_event("Stream Wait Event", since, self._call("cudaStreamWaitEvent"), stream, **stated)
        self.waits.setdefault(stream, []).extend(self.streams.get(on, [])[-1:])

    def _sync_event(self, name, since, correlation, stream, **args):
        if self.job.sync_events:
            args |= {"correlation": correlation, "stream": stream}
            self.events.append(event("cuda_sync", name, since, self.now - since, 0, stream, **args))

    def collective(self, op, length, peer=None):
        pair = (self.number, peer) if op == "send" else (peer, self.number) if op == "recv" else None
        self.counts[pair] = self.counts.get(pair, 0) + 1
        args = {"Collective name": op, "In msg nelems": 1000, "dtype": "Float"}
        if pair and self.job.sync_events:
            args["Dst Rank" if op == "send" else "Src Rank"] = peer
        meeting = (pair, self.counts[pair]), 2 if pair else self.job.ranks
        with self.span("cpu_op", "record_param_comms", **args):
            self.wait(COMMS, COMPUTE)
            yield from self._launch(
                NCCL[op], length / self.job.speedups.get("nccl", 1), COMMS, meeting=meeting
            )
            self._call("cudaEventRecord")

    @contextmanager
    def backward(self):
        """On the autograd engine's own thread, while the caller waits."""
        self.now, self.thread = self.now + 20, 2
        with self.span("cpu_op", "autograd::engine::evaluate_function: MmBackward0"):
            yield
        self.now, self.thread = self.now + 20, 1

    def run(self):
        for number in range(self.job.skip + self.job.steps):
            self.step = number
            self.step_starts.append(self.now)
            with self.span("user_annotation", f"ProfilerStep#{self.step}"):
                yield from self.job.script(self)
            self.step_ends.append(self.now)

    def advance(self, meetings):
        """Runs every kernel whose start can be told by now."""
        for stream, queue in self.streams.items():
            while (at := self.done.get(stream, 0)) < len(queue):
                work = queue[at]
                if any(other.end is None for other in work.after):
                    break
                if work.start is None:
                    earlier = [*work.after, *queue[max(at - 1, 0) : at]]
                    work.start = max([work.launched + LATENCY, *(other.end + GAP for other in earlier)])
                    meetings.setdefault(work.meeting, []).append(work.start)
                arrivals = meetings[work.meeting] if work.meeting else [work.start]
                if work.meeting and len(arrivals) < work.meeting[1]:
                    break
                work.end, self.done[stream] = max(arrivals) + work.length, at + 1

    def completion(self, step):
        return max([self.step_ends[step], *(work.end for work in self.work if work.step == step)])


@dataclass
class Job:
    script: object
    ranks: int = 1
    steps: int = 6
    skip: int = 0  # Steps before the window, which may leave a backlog.
    keeps_earlier_kernels: bool = False
    queue: int = 1024
    sync_events: bool = False
    noise: float = 0.02
    speedups: dict = field(default_factory=dict)  # By the name of a kernel, an operator or a Python function.

    def run(self):
        self.all, meetings = [Rank(self, number) for number in range(self.ranks)], {}
        hosts = [rank.run() for rank in self.all]
        for _ in range(100_000):
            hosts = [host for host in hosts if next(host, self) is not self]
            for rank in self.all:
                rank.advance(meetings)
            if not hosts and all(work.end is not None for rank in self.all for work in rank.work):
                return self
        raise AssertionError("the job is deadlocked")

    def period_ns(self):
        def of(rank):
            first = max([rank.step_starts[self.skip], *map(rank.completion, range(self.skip))])
            return (rank.completion(self.skip + self.steps - 1) - first) / self.steps

        return 1000 * math.fsum(map(of, self.all)) / self.ranks

    def write(self, folder):
        for rank in self.all:
            opened = rank.step_starts[self.skip]
            events = [at for at in rank.events if at["ts"] >= opened]
            events += [
                event(
                    "kernel", at.name, at.start, at.end - at.start, 0, at.stream, correlation=at.correlation
                )
                for at in rank.work
                if at.step >= self.skip or (self.keeps_earlier_kernels and at.start >= opened)
            ]
            for at in events:  # As two rounded ends, so that spans nest as they did.
                start, end = round(at["ts"], 3), round(at["ts"] + at["dur"], 3)
                at["ts"], at["dur"] = round(start + 1000, 3), round(end - start, 3)
            world = {"distributedInfo": {"rank": rank.number, "world_size": self.ranks}}
            write(folder, events, f"rank-{rank.number}.json", **(world if self.ranks > 1 else {}))
        return folder
