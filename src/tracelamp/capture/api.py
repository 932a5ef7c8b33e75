"""`tracelamp.profile`."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from tracelamp.capture.frameworks.registry import current_rank
from tracelamp.capture.policy import events
from tracelamp.capture.policy.activities import EVERYTHING, Activities
from tracelamp.capture.policy.request import Request
from tracelamp.capture.policy.steps import Source
from tracelamp.capture.runtime.dispatcher import Dispatcher
from tracelamp.capture.runtime.labels import checked_label
from tracelamp.capture.runtime.uncompiled import being_traced, uncompiled
from tracelamp.capture.session import Session
from tracelamp.common.claims import claim_for_process
from tracelamp.common.errors import UsageError
from tracelamp.common.stages import label_text


def profile(
    path: str | os.PathLike[str],
    *,
    skip: int | None = None,
    steps: int | None = None,
    max_seconds: float | None = None,
    max_mb: float | None = None,
    by_stage: bool = False,
    stages: str | Sequence[object] | None = None,
    min_batch: int | None = None,
    memory: bool = False,
    standby: bool = False,
    every: int | None = None,
    on_slow: float | str | None = None,
    sample: bool = True,
) -> "Profile":
    """Records a block of code into the run folder `path`.

    `skip=2, steps=3` records steps 2, 3 and 4. With neither, the whole block is recorded. Either way
    recording ends early at the time or size budget. Wrong arguments raise here; after that nothing
    that goes wrong in the profiler reaches the job. The other arguments are `tracelamp run`'s options.
    """
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise UsageError(f"path must name a folder, not {path!r}")
    request = Request.checked(
        whole_block=True,
        skip=skip,
        steps=steps,
        max_seconds=max_seconds,
        max_mb=max_mb,
        by_stage=by_stage,
        stages=stages,
        min_batch=min_batch,
        memory=memory,
        standby=standby,
        every=every,
        on_slow=on_slow,
        sample=sample,
    )
    folder = Path(path).expanduser().absolute()
    claim_for_process(folder, current_rank().rank)
    return Profile(folder, request)


class _Depth(threading.local):
    """How many `step()` blocks this thread is inside."""

    value = 0


class Profile:
    """What `profile()` returns and its `with` block gives."""

    def __init__(self, path: Path, request: Request) -> None:
        self.path = path
        self._request = request
        self._session: Session | None = None
        self._depth = _Depth()

    def __enter__(self) -> "Profile":
        outer = Session.current
        if self._session is not None or (outer is not None and not outer.automatic):
            raise UsageError("tracelamp.profile() blocks cannot be nested or entered twice. Make a new one.")
        self._session = Session(self.path, self._request, automatic=False)
        self._session.start(record_now=True)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._session is not None:
            self._session.failed(next((at for at in exception if isinstance(at, BaseException)), None))
            self._session.stop()

    @uncompiled
    def step(
        self, stage: object = None, *, batch_size: object = None, tokens: object = None
    ) -> AbstractContextManager[None]:
        """Marks one step. Optional: without it, steps are detected. A step inside a step is part of it."""
        return _Step(
            self._session.dispatcher if self._session else None, self._depth, (stage, batch_size, tokens)
        )

    @uncompiled
    def pause(self, *activities: str) -> None:
        """Stops recording "ops", "device", "python" or "memory"; with none, all. From any thread."""
        self._change_pauses(activities, events.PauseAsked)

    @uncompiled
    def resume(self, *activities: str) -> None:
        """Undoes `pause`, however many times that was called."""
        self._change_pauses(activities, events.ResumeAsked)

    def _stand_by(self) -> None:
        """For a control app: a block that would be recorded whole waits to be asked instead."""
        if self._request.is_whole_block:
            self._request = replace(self._request, standby=True)
            if self._session is not None:
                self._session.dispatcher.send(events.StopAsked(None, discard=True))

    def _change_pauses(self, given: tuple[object, ...], event: Callable[[Activities], events.Event]) -> None:
        if being_traced() or self._session is None:
            return
        dispatcher = self._session.dispatcher
        names = [(label_text(name) or f"a {type(name).__name__}").lower() for name in given]
        for unknown in (name for name in names if name not in EVERYTHING):
            dispatcher.store.note("unknown-activity", unknown)
        dispatcher.send(event(EVERYTHING.intersection(names or EVERYTHING)))


class _Step:
    __slots__ = ("_depth", "_dispatcher", "_given")

    def __init__(
        self, dispatcher: Dispatcher | None, depth: _Depth, given: tuple[object, object, object]
    ) -> None:
        self._dispatcher, self._depth, self._given = dispatcher, depth, given

    @uncompiled
    def __enter__(self) -> None:
        if being_traced() or self._dispatcher is None:
            return
        depth = self._depth.value = self._depth.value + 1
        if depth == 1:
            stage, batch_size, tokens = self._given
            label = checked_label(self._dispatcher.store, stage, batch_size, tokens)
            self._dispatcher.mark(Source.EXPLICIT, end=True, begin=True, label=label)

    @uncompiled
    def __exit__(self, *exception: object) -> None:
        if being_traced() or self._dispatcher is None:
            return
        depth = self._depth.value
        self._depth.value = depth and depth - 1
        if depth <= 1:
            self._dispatcher.mark(Source.EXPLICIT, end=True, begin=False)
