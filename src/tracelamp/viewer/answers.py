"""What the served page asks for. Each question is a mapping of texts, and each answer is JSON."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from glob import escape
from typing import Any

import numpy as np

from tracelamp.analysis import facts as analysis
from tracelamp.analysis import whatif, where
from tracelamp.analysis.report import report
from tracelamp.analysis.timeline import zooming
from tracelamp.analysis.timeline.layout import BoxKind
from tracelamp.analysis.timeline.ranks import Timelines, WindowTimeline
from tracelamp.analysis.view import View
from tracelamp.common.errors import UsageError
from tracelamp.common.text import printable
from tracelamp.model.arrays import NONE, Array
from tracelamp.model.selection import Condition, Selection, parse_range
from tracelamp.render import wording
from tracelamp.render.page import boxes
from tracelamp.render.page.document import document
from tracelamp.render.page.overall import overall
from tracelamp.render.page.selected import MOST_LEAVES, selected
from tracelamp.render.page.texts import as_text

Question = Mapping[str, str]

_MOST_BOXES = 16_000
_MOST_RANKS_SHOWN = 16
_NUMBER = re.compile(r"-?[0-9]{1,18}")


class Answers:
    def __init__(self, view: View) -> None:
        self._view, self._timelines = view, Timelines(view)
        self._offsets = dict(zip(map(id, view.windows), self._timelines.offsets, strict=True))
        self._chosen = lru_cache(maxsize=8)(self._choose)
        self._matches = lru_cache(maxsize=32)(self._match)
        self.routes: dict[str, Callable[[Question], Any]] = {
            "/selected": self._selected,
            "/outlines": self._outlines,
            "/boxes": self._boxes,
            "/box": self._box,
            "/find": self._find,
            "/whatif": self._whatif,
        }

    @cached_property
    def page(self) -> str:
        return document({"overall": overall(self._view, report(self._view), self._timelines)}, is_served=True)

    def _selected(self, question: Question) -> Any:
        return selected(*self._chosen(self._selection(question)), self._offsets)

    def _outlines(self, question: Question) -> Any:
        return [boxes.outline(timeline) for timeline in self._shown(question)]

    def _boxes(self, question: Question) -> Any:
        since, until, pixels = (_number(question, key) for key in ("from", "to", "pixels"))
        shown, pixel_ns = self._shown(question), (until - since) / max(pixels, 1)
        chunks = []
        for timeline in shown:
            edges = (since - timeline.offset, until - timeline.offset)
            part = zooming.between(
                timeline.layout.boxes, *edges, pixel_ns, max(_MOST_BOXES // len(shown), 2000)
            )
            chunks.append(boxes.chunk(self._timelines, timeline, part, detailed=False))
        return chunks

    def _box(self, question: Question) -> Any:
        number, box = _number(question, "window"), _number(question, "id")
        if not (
            0 <= number < len(self._view.windows) and 0 <= box < len(self._timelines[number].layout.boxes)
        ):
            raise UsageError("This recording has no such span. The link may be from another.")
        timeline = self._timelines[number]
        shown = zooming.whole(timeline.layout.boxes, timeline.details.around(box))
        return boxes.chunk(self._timelines, timeline, shown, detailed=True)

    def _find(self, question: Question) -> Any:
        """The match that follows a box, or with `back` the one before it, in order of time."""
        selection, words = (
            self._selection(question),
            (question.get("q", "").lower(), question.get("phase", "")),
        )
        parts = [np.empty((3, 0), np.int64)]
        for timeline in self._shown(question):
            every, ids = timeline.layout.boxes, self._matches(timeline.number, *words)
            ids = ids[selection.admitted(timeline.window.steps)[every.step[ids]]]
            parts.append(
                np.stack([every.start[ids] + timeline.offset, np.full(len(ids), timeline.number), ids])
            )
        start, window, box = found = np.concatenate(parts, axis=1)
        if not len(start):
            return {"count": 0}
        at = [_number(question, key) for key in ("after", "window", "id")]
        is_same = (start == at[0]) & (window == at[1])
        earlier = int(
            ((start < at[0]) | ((start == at[0]) & (window < at[1])) | (is_same & (box < at[2]))).sum()
        )
        position = (
            earlier - 1 if question.get("back") else earlier + int((is_same & (box == at[2])).any())
        ) % len(start)
        row = np.lexsort(found[::-1])[position]
        return {"count": len(start), "position": position, "window": int(window[row]), "id": int(box[row])}

    def _whatif(self, question: Question) -> Any:
        """Of a table's row, by its key and owner, or of a flame graph's box."""
        view, facts = self._chosen(self._selection(question))
        conditions = [Condition("phase", escape(question["phase"]))] if question.get("phase") else []
        if "node" in question:
            node = _number(question, "node", len(facts.frames))
            while node != NONE:
                frame, node = facts.frames[node], facts.parents[node]
                if frame.kind != "unowned":
                    conditions.append(
                        Condition("phase", "backward") if frame.kind == "backward" else where.under(frame)
                    )
                elif frame.name:
                    conditions.append(Condition("op", escape(frame.name)))
        elif question.get("key") in analysis.KEYS:
            owner = facts.owners[_number(question, "owner", len(facts.owners))]
            conditions.append(Condition(question["key"], escape(owner)))
        speedup = whatif.parse_speedup(question.get("speedup", ""))
        found = whatif.whatif(view, tuple(dict.fromkeys(conditions)), speedup, question.get("side"))
        doubts = [at.message for at in found.findings if at.code == "prediction-uncertain"]
        return as_text(
            {"lines": wording.prediction(found)[1:], "matched_ns": found.matched_ns, "doubts": doubts}
        )

    def _selection(self, question: Question) -> Selection:
        """Within that of the command line."""
        given, ranks = self._view.selection, _ranks(question.get("rank"), self._ranks)
        step = parse_range("step", question.get("step") or None)
        if step and given.step:
            step = range(max(step.start, given.step.start), min(step.stop, given.step.stop))
        stages = {
            printable(at.stage): at.stage for window in self._view.windows for at in window.steps if at.stage
        }
        stage = stages.get(question.get("stage", ""), question.get("stage"))
        return replace(
            given,
            rank=given.rank if ranks is None else frozenset(ranks),
            step=given.step if step is None else step,
            stage=stage or given.stage,
        )

    @cached_property
    def _ranks(self) -> list[int]:
        view = self._view
        return sorted({at.rank for at in view.windows or view.histories or view.sampled})

    def _choose(self, selection: Selection) -> tuple[View, analysis.Facts]:
        view = self._view if selection == self._view.selection else self._view.choosing(selection)
        # The page asks again for other ranks and steps, so they need not be kept apart.
        return view, analysis.facts(view, 0, MOST_LEAVES)

    def _shown(self, question: Question) -> list[WindowTimeline]:
        ranks = (_ranks(question.get("ranks"), self._ranks) or [])[:_MOST_RANKS_SHOWN]
        return [self._timelines[number] for rank in ranks for number in self._timelines.windows_of(rank)]

    def _match(self, number: int, words: str, phase: str) -> Array:
        timeline = self._timelines[number]
        every = timeline.layout.boxes
        ids = np.flatnonzero(every.kind != BoxKind.PATH)
        label, labels = boxes.labelled(timeline, ids, every.stack[ids])
        searched = ("\n".join(printable(text[:2000]) for text in at[2:6] if text).lower() for at in labels)
        matches = [
            phase in ("", at.phase) and words in text for at, text in zip(labels, searched, strict=True)
        ]
        found: Array = ids[np.array(matches, np.bool_)[label]]
        return found


def _number(question: Question, key: str, below: int | None = None) -> int:
    text = question.get(key, "")
    if not _NUMBER.fullmatch(text) or (below is not None and not 0 <= int(text) < below):
        raise UsageError(f"{key} must be a number that this recording has, not {text[:40]!r}.")
    return int(text)


def _ranks(text: str | None, known: list[int]) -> list[int] | None:
    """From a list such as `0,4-7`."""
    if not text:
        return None
    ranges = [parse_range("rank", part) or range(0) for part in text.split(",")[:1000]]
    return list(dict.fromkeys(rank for part in ranges for rank in known if rank in part))
