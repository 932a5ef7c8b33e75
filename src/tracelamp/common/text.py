"""Users' text, made safe to show."""

import re
from collections.abc import Iterable

# C0 and C1 controls, line separators, bidirectional overrides, lone surrogates and non-characters.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_LONG_PATH = 40
_SURROGATE = re.compile("[\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` on one line, with whatever a terminal or XML parser would act on spelled out."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def encodable(text: str) -> str:
    """`text` without the lone surrogates that undecodable file names leave in a string."""
    return _SURROGATE.sub("\ufffd", text)


def fitted(text: str, width: int, *, keep_end: bool = False) -> str:
    if len(text) <= width:
        return text
    return "…" + text[len(text) - width + 1 :] if keep_end else text[: width - 1] + "…"


def at_line(line: str | None) -> str:
    """To end a sentence with. A long path loses its folders."""
    if line is None:
        return ""
    return f" at {line if len(line) <= _LONG_PATH else line.rpartition('/')[2]}"


def duration(ns: float) -> str:
    for unit, size in (("s", 1e9), ("ms", 1e6), ("µs", 1e3)):
        if abs(ns) >= size:
            value = ns / size
            return f"{value:.{2 if abs(value) < 10 else 1}f} {unit}"
    return f"{ns:.0f} ns"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def natural(text: str) -> tuple[int, str]:
    """A sort key that puts 9 before 10."""
    return len(text), text


def near_misses(pattern: str, names: Iterable[str]) -> list[str]:
    """The few names most like a glob that matched none of them."""
    from difflib import SequenceMatcher

    wanted = pattern.strip("*").lower()[:100]

    def likeness(name: str) -> float:
        return (wanted in name.lower()) + SequenceMatcher(None, wanted, name.lower()[-100:]).ratio()

    return sorted(dict.fromkeys(names), key=likeness, reverse=True)[:4]


def size(count: float) -> str:
    for unit, each in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if abs(count) >= each:
            return f"{count / each:.{2 if abs(count) < 10 * each else 1}f} {unit}"
    return f"{count:.0f} B"


def amount(metric: str, value: float) -> str:
    return size(value) if metric == "memory" else duration(value)


def metric_name(metric: str) -> str:
    return {"memory": "memory allocated", "critical": "critical path"}.get(metric, f"{metric} time")
