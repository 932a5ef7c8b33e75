"""The page's texts. Names repeat, so an answer has each once and refers to it by number."""

from typing import Any

from tracelamp.common.text import fitted, printable
from tracelamp.model.arrays import NONE, Interner

_LONGEST = 300
# Past this much text in all, as with thousands of long kernel names, each further one is cut shorter.
_BUDGET = 1_500_000
_SHORT = 48
_LONGEST_SENTENCE = 2000


class Texts:
    def __init__(self) -> None:
        self.known: Interner[str] = Interner()
        self._numbers: dict[str, int] = {}
        self._spent = 0

    def __call__(self, text: str | None, *, keep_end: bool = False) -> int:
        if text is None:
            return NONE
        if text not in self._numbers:
            part = text[-2 * _LONGEST :] if keep_end else text[: 2 * _LONGEST]
            shown = fitted(printable(part), _LONGEST if self._spent < _BUDGET else _SHORT, keep_end=keep_end)
            self._spent += len(shown.encode("unicode_escape"))
            self._numbers[text] = self.known[shown]
        return self._numbers[text]


def as_text(value: Any) -> Any:
    """With every string in it made printable."""
    if isinstance(value, dict):
        return {key: as_text(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_text(item) for item in value]
    return printable(value[:_LONGEST_SENTENCE]) if isinstance(value, str) else value
