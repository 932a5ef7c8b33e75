"""Times the job's waits for a torch DataLoader.

A wrapper around `__next__` would show in the job's tracebacks and warnings. But `__next__` reads
`_profile_name` before it fetches and sets `_num_yielded` after, so two descriptors see both ends.
"""

import sys
from collections.abc import Callable
from time import perf_counter_ns
from typing import Any

from tracelamp.capture.runtime.uncompiled import uncompiled

_BEFORE, _AFTER = "_profile_name", "_num_yielded"
_MOST_OPEN = 64  # A fetch that raises, as the last of each epoch does, never ends.


class _Attribute:
    def __init__(
        self, name: str, on_read: Callable[[int], None] | None, on_set: Callable[[int], None] | None
    ):
        self._name, self._on_read, self._on_set = name, on_read, on_set

    @uncompiled
    def __get__(self, iterator: Any, owner: type | None = None) -> Any:
        if iterator is None or self._name not in vars(iterator):
            raise AttributeError(self._name)
        if self._on_read is not None:
            self._on_read(id(iterator))
        return vars(iterator)[self._name]

    @uncompiled
    def __set__(self, iterator: Any, value: Any) -> None:
        vars(iterator)[self._name] = value
        if self._on_set is not None:
            self._on_set(id(iterator) if value else 0)


class LoaderHook:
    def __init__(self, on_wait: Callable[[int], None]) -> None:
        self._on_wait = on_wait
        self._class = sys.modules["torch.utils.data.dataloader"]._BaseDataLoaderIter
        if not {_BEFORE, _AFTER} <= set(self._class.__next__.__code__.co_names):
            raise AttributeError(f"a DataLoader's __next__ does not use {_BEFORE} and {_AFTER}")
        self._began_ns: dict[int, int] = {}
        self._counted_to_ns = 0
        setattr(self._class, _BEFORE, _Attribute(_BEFORE, self._fetching, None))
        setattr(self._class, _AFTER, _Attribute(_AFTER, None, self._fetched))

    def remove(self) -> None:
        for name in (_BEFORE, _AFTER):
            delattr(self._class, name)

    def _fetching(self, iterator: int) -> None:
        if len(self._began_ns) > _MOST_OPEN:
            self._began_ns.clear()
        self._began_ns[iterator] = perf_counter_ns()

    def _fetched(self, iterator: int) -> None:
        if (began_ns := self._began_ns.pop(iterator, None)) is not None:
            # One loader may feed another, and that time is waited once.
            now_ns, since_ns = perf_counter_ns(), max(began_ns, self._counted_to_ns)
            self._counted_to_ns = now_ns
            self._on_wait(now_ns - since_ns)
