"""From a trace to its work: kernel → launch → operator → module and line; backward → forward."""

from dataclasses import replace

import numpy as np

from tracelamp.attribution import handoffs, stream_waits, syncs, threads
from tracelamp.attribution.backward import backward_nodes, calling_stacks
from tracelamp.attribution.callers import calling_ranges
from tracelamp.attribution.costs import costed_spans
from tracelamp.attribution.owners import owners_of
from tracelamp.attribution.paths import Merger, SpanPath
from tracelamp.attribution.streams import Streams
from tracelamp.attribution.threads import StepIndex, Thread
from tracelamp.common.findings import Finding, some_of
from tracelamp.model.arrays import NONE, Array, find, group, none, pick, runs
from tracelamp.model.attributed import Attributed, PythonStretches
from tracelamp.model.edges import EdgeKind, Edges, Waits
from tracelamp.model.meanings import Meaning
from tracelamp.model.owners import NO_LAUNCH, PYTHON
from tracelamp.model.stacks import BACKWARD, Frame, FrameKind
from tracelamp.model.trace import INFERRED_CORRELATIONS_FROM, Kind, Trace, is_device_work, is_runtime_call
from tracelamp.model.work import Metric, Work

_FRAME_KINDS: dict[int, FrameKind] = {Kind.OP: "op", Kind.ANNOTATION: "annotation"}
_MAKES_NODE, _LINKED_NODE = 1, 2


def attribute(trace: Trace) -> Attributed:
    return _Attribution(trace).result()


class _Attribution:
    def __init__(self, trace: Trace) -> None:
        self._trace, count = trace, len(trace.spans)
        self._merger = Merger(trace.python_stacks)
        self._parent, self._stack, self._step, self._shape = (none(count) for _ in range(4))
        self._path, self._python = none(count), none(count)
        self._stretches = [(none(0), none(0), none(0), none(0), none(0))]
        self._main, self._for_collectives = NONE, Waits.of(0)
        self._meanings: list[int] = trace.meanings.tolist()
        events = trace.memory
        self._memory = Work(
            none(len(events)),
            none(len(events)),
            none(len(events)),
            events.bytes,
            np.ones_like(events.bytes),
            events.track,
        )

    def result(self) -> Attributed:
        trace, steps = self._trace, StepIndex(self._trace)
        rows_of_track = dict(runs(trace.spans.track))
        hosts = [
            threads.analyse(trace, number, rows_of_track.get(number, slice(0, 0)), steps)
            for number, track in enumerate(trace.tracks)
            if track.device is None and not track.python
        ]
        for thread in hosts:
            self._parent[thread.rows] = _shifted(thread.tree.parent, thread.rows.start)
            self._step[thread.rows], self._python[thread.rows] = thread.step, thread.python
        for number, rows in rows_of_track.items():
            if trace.tracks[number].python or trace.tracks[number].device:
                self._step[rows] = steps.at(trace.spans.start[rows])

        nodes, forward = backward_nodes(trace, self._parent)
        autograd = np.zeros(len(trace.spans), np.int8)
        autograd[forward[forward >= 0]] = _MAKES_NODE
        autograd[nodes[forward >= 0]] = _LINKED_NODE
        main = self._main = threads.main_track(trace, nodes)
        main_first, within = sorted(hosts, key=lambda thread: thread.track != main), none(len(trace.spans))
        for thread in main_first:
            self._add_callers_python(thread, nodes, forward)
            has_nodes = bool((trace.spans.track[nodes] == thread.track).any())
            caller = calling_ranges(trace, thread, main_first[0], has_nodes)
            self._number_paths(thread, autograd[thread.rows], caller)
            if has_nodes:
                within[thread.rows] = self._ranges_around(thread, caller)
        continues_from, linked = none(len(trace.spans)), nodes[forward >= 0]
        continues_from[linked] = self._forward_stacks(forward[forward >= 0], within[linked])
        del main_first, within

        working, self._memory.step = self._working_tracks(hosts), steps.at(trace.memory.time)
        trace.findings += self._left_out([thread for thread in hosts if thread.track not in working])
        host_parts = []
        self._for_collectives = handoffs.waits_for_collectives(trace, main)
        while hosts:
            thread = hosts.pop()
            parts = self._host_work(thread, continues_from[thread.rows])
            host_parts += parts if thread.track in working else []
        work: dict[Metric, Work] = {"host": Work.joined(host_parts), "device": self._device_work(steps)}
        work["memory"] = self._memory.take(self._memory.time > 0).summed()
        worker_work = self._worker_work(steps)
        unowned = self._merger.stacks.push(NONE, Frame("unowned", PYTHON))
        stacks = self._merger.stacks.build()
        on_device = np.flatnonzero(is_device_work(trace.spans.kind))
        streams = Streams(trace, self._parent)
        waits = Waits.joined(syncs.find(streams), handoffs.find(streams, main, nodes))
        stretches = PythonStretches(*map(np.concatenate, zip(*reversed(self._stretches), strict=True)))
        edges = Edges.joined(
            Edges.of(
                EdgeKind.LAUNCH,
                self._parent[on_device],
                on_device,
                inferred=self._matched_by_order(on_device),
            ),
            Edges.of(EdgeKind.BACKWARD, forward, nodes),
            stream_waits.find(streams),
            waits.edges(),
        )
        columns = (self._parent, self._stack, self._step, self._shape)
        return Attributed(
            trace,
            *columns,
            costed_spans(trace, self._parent),
            edges,
            waits,
            stretches,
            main,
            unowned,
            stacks,
            owners_of(stacks),
            work,
            self._memory,
            worker_work,
        )

    def _matched_by_order(self, work: Array) -> Array:
        inferred: Array = self._trace.spans.correlation[work] >= INFERRED_CORRELATIONS_FROM
        return inferred

    def _add_callers_python(self, thread: Thread, nodes: Array, forward: Array) -> None:
        """On a GPU, backward runs on a thread with no Python, on behalf of the one that called it."""
        trace, rows = self._trace, thread.rows
        made_by = forward[np.searchsorted(nodes, rows.start) : np.searchsorted(nodes, rows.stop)]
        if len(made_by) and trace.timelines.keys() - {thread.track}:
            lacking = (thread.python == NONE) & (thread.python_depth == threads.ENCLOSES_NOTHING)
            self._python[rows][lacking] = calling_stacks(
                trace, thread.tree.start[lacking], trace.spans.track[made_by[made_by != NONE]]
            )

    def _left_out(self, idle: list[Thread]) -> list[Finding]:
        """For threads whose spans are in no total. Our own recorder says for itself which threads it missed."""
        trace, names = self._trace, []
        for thread in () if trace.process.is_ours else idle:
            # The measure of collectives reads those, on whichever thread they are.
            is_read = Meaning.COLLECTIVE.among(trace.meanings[trace.spans.name[thread.rows]])
            is_read = thread.tree.innermost(is_read) != NONE
            if thread.track in trace.timelines or not is_read.all():
                names.append(trace.tracks[thread.track].name)
        return [Finding("threads-left-out", len(names), some_of(names))] if names else []

    def _ranges_around(self, thread: Thread, caller: Array) -> Array:
        """The row of each span's innermost annotation, on its own thread or else on the calling one."""
        tree = thread.tree
        own = _shifted(
            tree.innermost(self._trace.spans.kind[thread.rows] == Kind.ANNOTATION), thread.rows.start
        )
        return np.where(own == NONE, pick(caller, tree.outermost(tree.parent == NONE)), own)

    def _number_paths(self, thread: Thread, autograd: Array, caller: Array) -> None:
        spans, rows, tree = self._trace.spans, thread.rows, thread.tree
        name, kind = spans.name[rows], spans.kind[rows]
        python_depth = np.where(thread.python_depth == threads.ENCLOSES_NOTHING, NONE, thread.python_depth)
        # The operator that makes a node is often nested in others, all of which are forward work.
        outermost_op = tree.outermost(kind == Kind.OP)
        makers = outermost_op[autograd == _MAKES_NODE]
        autograd[makers[autograd[makers] != _LINKED_NODE]] = _MAKES_NODE
        called_from = pick(self._path, caller)
        path, samples = tree.paths(group(name, kind, autograd, python_depth, called_from)[0])
        first = len(self._merger.paths)
        self._path[rows] = path + first
        above = _shifted(pick(path, tree.parent[samples]), first)
        columns = (np.where(above == NONE, called_from[samples], above), name[samples], kind[samples])
        for parent, name_number, kind_number, depth, role in zip(
            *(column.tolist() for column in (*columns, thread.python_depth[samples], autograd[samples])),
            strict=True,
        ):
            frame = self._frame(name_number, kind_number, role)
            self._merger.paths.append(SpanPath(parent, frame, depth, role == _LINKED_NODE))
        self._shape[rows] = pick(spans.shape[rows], tree.innermost(kind == Kind.OP))

    def _frame(self, name: int, kind: int, autograd: int) -> Frame:
        frame = self._trace.named_frames.get(name)
        if frame is not None and frame.kind == _FRAME_KINDS.get(kind):
            return frame
        role = {_MAKES_NODE: "forward", _LINKED_NODE: "backward"}.get(autograd, "")
        category = self._trace.host_categories.get(name, "")
        return Frame(
            _FRAME_KINDS.get(kind, "runtime"),
            self._trace.names[name],
            role=role,
            meaning=self._meanings[name],
            # gloo marks its work with annotations. The others have names that users chose.
            category=category if kind == Kind.OP or category == "communication" else "",
        )

    def _forward_stacks(self, forward: Array, within: Array) -> Array:
        """The stack around each forward operator, less the operators and marked as backward.

        The range that its node ran `within` follows, if that was opened after the forward operator.
        """
        merger, spans = self._merger, self._trace.spans
        opened = np.where(pick(spans.start, within) > spans.start[forward], pick(spans.name, within), NONE)
        groups, samples = group(self._path[forward], self._python[forward], opened)
        columns = (self._path[forward[samples]], self._python[forward[samples]], opened[samples])
        rows = []
        for path, python, name in zip(*(column.tolist() for column in columns), strict=True):
            row = merger.stacks.push(merger.without_trailing(merger.stack(path, python), ("op",)), BACKWARD)
            rows.append(
                row if name == NONE else merger.stacks.push(row, Frame("annotation", self._trace.names[name]))
            )
        stacks: Array = np.array(rows, np.int32)[groups]
        return stacks

    def _stacks(self, path: Array, python: Array, forward: Array) -> Array:
        merger = self._merger
        groups, samples = group(path, python, forward)
        contexts = zip(*(column[samples].tolist() for column in (path, python, forward)), strict=True)
        rows = [merger.stack(*context) for context in contexts]
        rows = [merger.stacks.push(NONE, Frame("unowned", PYTHON)) if row == NONE else row for row in rows]
        stacks: Array = np.array(rows, np.int32)[groups]
        return stacks

    def _working_tracks(self, hosts: list[Thread]) -> set[int]:
        """Threads that run operators or steps. If there are none, those that run Python or annotations."""
        kind = self._trace.spans.kind
        working = {thread.track for thread in hosts if self._runs_operators(thread)}
        working |= {step.track for step in self._trace.steps} & {thread.track for thread in hosts}
        if self._trace.process.is_ours:  # Our own reader has left out the threads that only waited.
            working |= set(self._trace.timelines)
        annotated = {thread.track for thread in hosts if (kind[thread.rows] == Kind.ANNOTATION).any()}
        return working or set(self._trace.timelines) or annotated

    def _runs_operators(self, thread: Thread) -> bool:
        """gloo's threads do not count: they spend most of a collective waiting for their peers."""
        trace, rows = self._trace, thread.rows
        is_op = trace.spans.kind[rows] == Kind.OP
        is_collective = Meaning.COLLECTIVE.among(trace.meanings[trace.spans.name[rows]])
        is_for_collectives = (
            thread.track != self._main and (is_collective & (thread.tree.parent == NONE)).any()
        )
        return bool(is_op.any() and (not is_for_collectives or is_runtime_call(trace.spans.kind[rows]).any()))

    def _host_work(self, thread: Thread, continues_from: Array) -> list[Work]:
        rows, gaps = thread.rows, thread.gaps
        path, shape = self._path[rows], self._shape[rows]
        forward = pick(continues_from, thread.tree.innermost(continues_from >= 0))
        stack = self._stack[rows] = self._stacks(path, self._python[rows], forward)
        self._own_memory(thread, forward)
        is_op = self._trace.spans.kind[rows] == Kind.OP
        gap_stack = self._stacks(pick(path, gaps.span), gaps.python, pick(forward, gaps.span))
        if thread.track == self._main:
            self._name_waits(gaps, gap_stack)
        gap_shape, track = pick(shape, gaps.span), np.full(len(gaps.time), thread.track, np.int32)
        self._stretches.append((track, gaps.start, gaps.start + gaps.time, gap_stack, gap_shape))
        tables = [
            Work(stack, shape, thread.step, thread.native_time, is_op).summed(),
            Work(gap_stack, gap_shape, gaps.step, gaps.time, np.zeros_like(gaps.time)).summed(),
        ]
        return [replace(work, track=np.full(len(work), thread.track, np.int32)) for work in tables]

    def _name_waits(self, gaps: threads.Gaps, stack: Array) -> None:
        """A wait for a collective has no span of its own, and would pass for Python."""
        trace, waits = self._trace, self._for_collectives
        at = np.searchsorted(gaps.start, waits.source_time) - 1
        is_gap = pick(gaps.start + gaps.time, at) >= waits.source_time
        at, first = np.unique(at[is_gap], return_index=True)
        name = trace.spans.name[waits.source[is_gap][first]]
        groups, samples = group(stack[at], name)
        rows = [
            self._merger.stacks.push(
                self._merger.without_trailing(row, ("unowned",)),
                Frame("op", f"[waiting for {trace.names[collective]}]", category="communication"),
            )
            for row, collective in zip(stack[at][samples].tolist(), name[samples].tolist(), strict=True)
        ]
        stack[at] = np.array(rows, np.int32)[groups]

    def _worker_work(self, steps: StepIndex) -> Work:
        tables = []
        for batch in self._trace.workers:
            time, python = batch.timeline.time, batch.timeline.stack[:-1]
            count, track = np.zeros(len(python), np.int64), np.full(len(python), batch.track)
            work = Work(python, none(len(python)), steps.at(time[:-1]), np.diff(time), count, track)
            tables.append(work.take(python != NONE).summed())
        work = Work.joined(tables)
        return replace(work, stack=self._stacks(none(len(work)), work.stack, none(len(work))))

    def _own_memory(self, thread: Thread, forward: Array) -> None:
        events = np.flatnonzero(self._trace.memory.track == thread.track)
        if not len(events):
            return
        time = self._trace.memory.time[events]
        rows = thread.rows
        timeline = self._trace.timelines.get(thread.track)
        changes, innermost = thread.tree.timeline(np.arange(len(forward), dtype=np.int32))
        span = pick(innermost, np.searchsorted(changes, time, "right") - 1)
        python = none(len(time)) if timeline is None else threads.stack_at(timeline, time)
        is_native = pick(thread.python_depth, span) == threads.ENCLOSES_NOTHING
        python = np.where(is_native, pick(self._python[rows], span), python)
        own = self._trace.memory.stack[events]
        python = np.where(own == NONE, python, own).astype(np.int32)
        self._memory.stack[events] = self._stacks(pick(self._path[rows], span), python, pick(forward, span))
        self._memory.shape[events] = pick(self._shape[rows], span)

    def _device_work(self, steps: StepIndex) -> Work:
        spans, merger = self._trace.spans, self._merger
        rows = np.flatnonzero(is_device_work(spans.kind))
        calls = np.flatnonzero(is_runtime_call(spans.kind) & (spans.correlation >= 0))
        launch = self._parent[rows] = pick(calls, find(spans.correlation[calls], spans.correlation[rows]))
        origin, name = spans.stack[rows], spans.name[rows]
        # Compiled work knows its own origin, which says more than the call that ran its program.
        launch_stack = np.where(origin == NONE, pick(self._stack, launch), NONE)
        call, is_copy = pick(spans.name, launch), spans.kind[rows] != Kind.KERNEL
        groups, samples = group(launch_stack, origin, name, call, is_copy)
        stacks = []
        for launcher, compiled, kernel, called, copies in zip(
            *(at[samples].tolist() for at in (launch_stack, origin, name, call, is_copy)), strict=True
        ):
            if compiled != NONE:
                above = merger.stack(NONE, compiled)
            elif launcher != NONE:
                above = merger.without_trailing(launcher, ("runtime",))
            else:
                above = merger.stacks.push(NONE, Frame("unowned", NO_LAUNCH))
            names, meaning = self._trace.names, self._meanings[kernel] | int(Meaning.COPY) * copies
            if compiled == NONE and called != NONE and self._meanings[called] & Meaning.GRAPH_LAUNCH:
                meaning |= int(Meaning.UNCAPTURED)
            frame = Frame(
                "kernel",
                names[kernel],
                meaning=meaning,
                call="" if called == NONE else names[called],
                category=self._trace.kernel_categories.get(kernel, ""),
            )
            stacks.append(merger.stacks.push(above, frame))
        stack = self._stack[rows] = np.array(stacks, np.int32)[groups]
        step = pick(self._step, launch)
        if any(self._trace.tracks[known.track].device for known in self._trace.steps):
            step = steps.at(spans.start[rows])
        self._step[rows] = step
        shape = self._shape[rows] = pick(self._shape, launch)
        return Work(stack, shape, step, spans.duration[rows], np.ones_like(rows), spans.track[rows]).summed()


def _shifted(rows: Array, offset: int) -> Array:
    return np.where(rows == NONE, rows, rows + offset)
