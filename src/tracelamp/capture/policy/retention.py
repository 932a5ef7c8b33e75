"""Which closed windows are saved, and which earlier ones they replace."""

from collections import Counter
from dataclasses import replace

from tracelamp.capture.policy.request import Request
from tracelamp.common.lifecycle import Reason, Trigger
from tracelamp.common.runfolder import WindowEntry

# Findings which mean that part of a window is missing.
LOSSES = ("window-lost", "profiler-fault")
_WORTH_KEEPING_NS = 100_000_000


class SavedWindows:
    def __init__(self, request: Request) -> None:
        self.entries: list[WindowEntry] = []
        self._request = request

    def keeps_one_with_no_steps(self, reason: Reason, busy_ns: int, *, is_warm_up: bool) -> bool:
        if is_warm_up:
            return reason is not Reason.RENEW or busy_ns >= _WORTH_KEEPING_NS
        # The steps ran out just as this window opened, and an earlier one has some.
        return not (reason in (Reason.END, Reason.STEPS) and any(entry.steps for entry in self.entries))

    def add(self, new: WindowEntry, *, is_whole: bool) -> int:
        """Returns how many windows of triggers were dropped to make room. A damaged one replaces none."""
        earlier, self.entries = self.entries, [*self.entries, new]
        if not is_whole or not (new.steps or (new.ended_by == Reason.BUDGET and not new.warm_up)):
            return 0
        rotated = self._beyond_the_limits()
        dropped = [entry for entry in earlier if entry.warm_up] + rotated
        self.entries = [entry for entry in self.entries if entry not in dropped]
        return len(rotated)

    def demote_to_warm_up(self) -> None:
        """For when the steps in the windows of the job's own request turn out not to have been its steps."""
        self.entries = [
            replace(entry, warm_up=True) if entry.trigger == Trigger.START else entry
            for entry in self.entries
        ]

    def _beyond_the_limits(self) -> list[WindowEntry]:
        """The oldest windows of the triggers that repeat. The newest of all always stays."""
        request, dropped, size = self._request, [], 0
        kept: Counter[Trigger] = Counter()
        for entry in reversed(self.entries):
            trigger = Trigger(entry.trigger)
            trigger = Trigger.EVERY if trigger is Trigger.START and request.every else trigger
            if trigger not in (Trigger.START, Trigger.CAPTURE) and not entry.warm_up:
                is_newest, size = not size, size + entry.size_bytes
                kept[trigger] += 1
                if not is_newest and (kept[trigger] > request.keep or size > request.keep_mb * 1e6):
                    dropped.append(entry)
                    size -= entry.size_bytes
        return dropped
