"""Which steps are still to be recorded. Under a framework with stages, each stage has its own count."""

from collections import Counter

from tracelamp.capture.request import Request


class Plan:
    def __init__(self, request: Request, *, by_stage: bool) -> None:
        self._request, self._by_stage = request, by_stage and not request.is_whole_block
        self._seen: Counter[str | None] = Counter()
        self._recorded: Counter[str | None] = Counter()
        self._finished: set[str | None] = set()

    def wants(self, stage: str | None) -> bool:
        key = self._key(stage)
        return key not in self._finished and self._seen[key] >= self._request.skip

    def count(self, stage: str | None, *, recorded: bool) -> None:
        key = self._key(stage)
        self._seen[key] += 1
        self._recorded[key] += recorded
        if self._recorded[key] == self._request.steps:
            self.give_up(stage)

    def give_up(self, stage: str | None) -> None:
        self._finished.add(self._key(stage))

    def _key(self, stage: str | None) -> str | None:
        return stage if self._by_stage else None
