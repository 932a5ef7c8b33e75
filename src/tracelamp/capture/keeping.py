"""Which closed windows are saved, and which earlier ones they replace."""

import shutil
import time

from tracelamp.capture.store import Store
from tracelamp.capture.window import Window
from tracelamp.common.runfolder import WindowEntry

LOSSES = ("window-lost", "profiler-fault")
_WORTH_KEEPING_NS = 100_000_000
_REPEATING = ("every", "slow")


def keep(store: Store, window: Window, *, warm_up: bool, reason: str, busy_ns: int, stop_ns: int) -> None:
    """`reason` is why the window closed, and `stop_ns` when it began to."""
    record, plan = window.record, window.plan
    if reason == "cancel" or not _is_worth_keeping(store, window, warm_up, reason, busy_ns):
        return
    folder = store.new_window_folder()
    try:
        window.save(folder)
        size = sum(path.stat().st_size for path in folder.iterdir())
    except OSError:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    steps = [step.step for step in record.steps]
    waits = (window.start_wait_ns, time.perf_counter_ns() - stop_ns)
    earlier = list(store.manifest.windows)
    store.manifest.windows.append(
        WindowEntry(folder.name, warm_up, reason, steps, plan.trigger, plan.capture, size, *waits)
    )
    plan.windows.append(folder.name)
    is_whole = not any(note.code in LOSSES for note in record.findings)
    if is_whole and (record.steps or (reason == "budget" and not warm_up)):
        replaced = [entry for entry in earlier if entry.warm_up]
        store.drop_windows(replaced + _beyond_the_budget(store))


def _is_worth_keeping(store: Store, window: Window, warm_up: bool, reason: str, busy_ns: int) -> bool:
    if window.record.steps or window.record.findings:
        return True
    if warm_up:
        return reason != "renew" or busy_ns >= _WORTH_KEEPING_NS
    # The steps ran out just as this window opened, and an earlier one has some.
    return not (reason in ("end", "steps") and any(entry.steps for entry in store.manifest.windows))


def _beyond_the_budget(store: Store) -> list[WindowEntry]:
    """The oldest windows of the triggers that repeat. The newest of all always stays."""
    request, dropped, size = store.request, [], 0
    kept = dict.fromkeys(_REPEATING, 0)
    for entry in reversed(store.manifest.windows):
        trigger = "every" if entry.trigger == "start" and request.every else entry.trigger
        if trigger in _REPEATING and not entry.warm_up:
            is_newest, size = not size, size + entry.size_bytes
            kept[trigger] += 1
            if not is_newest and (kept[trigger] > request.keep or size > request.keep_mb * 1e6):
                dropped.append(entry)
                size -= entry.size_bytes
    for _ in dropped:
        store.note("windows-rotated")
    return dropped
