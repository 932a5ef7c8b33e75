"""Which closed windows are saved, and which earlier ones they replace."""

from tracelamp.capture.store import Store
from tracelamp.capture.window import Window
from tracelamp.common.runfolder import WindowEntry

_WORTH_KEEPING_NS = 100_000_000


def keep(store: Store, window: Window, *, warm_up: bool, reason: str, busy_ns: int) -> None:
    """`reason` is why the window closed."""
    earlier, record = list(store.manifest.windows), window.record
    if not (record.steps or record.findings):
        if warm_up and reason == "renew" and busy_ns < _WORTH_KEEPING_NS:
            return
        # The steps ran out just as this window opened, and an earlier one has some.
        if not warm_up and reason in ("end", "steps") and any(entry.steps for entry in earlier):
            return
    folder = store.new_window_folder()
    window.save(folder)
    store.manifest.windows.append(
        WindowEntry(folder.name, warm_up, reason, [step.step for step in record.steps])
    )
    is_whole = not any(note.code in ("window-lost", "profiler-fault") for note in record.findings)
    if is_whole and (record.steps or (reason == "budget" and not warm_up)):
        store.drop_windows([entry for entry in earlier if entry.warm_up])
