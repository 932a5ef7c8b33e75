"""Finds where each line of one recording is in the other, after an edit has moved it."""

from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher

from tracelamp.analysis.view import View
from tracelamp.model.stacks import Frame
from tracelamp.model.summary import Summary
from tracelamp.model.work import Metric

# By line number: its function, and its text where that was stored.
_File = dict[int, tuple[str, str]]
_GONE = " (before)"
_MOST_HOLDERS = 50


class Moves:
    def __init__(self, before: View, after: View, metric: Metric) -> None:
        old, new = (_files(view.summaries if metric == "wall" else view.windows) for view in (before, after))
        self._paths = _pair_files(old, new)
        self._lines = {path: _pair_lines(old[path], new[other]) for path, other in self._paths.items()}

    def name(self, key: str, name: str) -> str:
        """An owner from before, as it is called after."""
        if key == "function":
            function, _, path = name.removesuffix(")").partition(" (")
            return f"{function} ({self._paths[path]})" if path in self._paths else name
        path, _, number = name.rpartition(":")
        if key != "line" or path not in self._paths or not number.isdecimal():
            return name
        moved = self._lines[path].get(int(number))
        # Another line may have its number now.
        return name + _GONE if moved is None else f"{self._paths[path]}:{moved}"

    def frame(self, frame: Frame) -> Frame:
        if frame.path not in self._paths:
            return frame
        return frame._replace(
            path=self._paths[frame.path], line=self._lines[frame.path].get(frame.line, -frame.line)
        )


def _files(windows: Sequence[Summary]) -> dict[str, _File]:
    files: dict[str, _File] = {}
    for window in windows:
        for frame in window.stacks.frames:
            if frame.kind == "python" and frame.path:
                text = window.source_lines.get(frame.path, {}).get(frame.line, "").strip()
                function = min(frame.name, files.setdefault(frame.path, {}).get(frame.line, (frame.name,))[0])
                files[frame.path][frame.line] = (function, text)
    return files


def _pair_files(old: dict[str, _File], new: dict[str, _File]) -> dict[str, str]:
    """By path; failing that, as with another checkout or a copy under another name, by peers."""
    pairs = {path: path for path in old if path in new}
    holders: dict[object, list[str]] = {}
    marks = {path: _marks(path, new[path]) for path in new.keys() - old.keys()}
    for other, of_file in marks.items():
        for mark in of_file:
            holders.setdefault(mark, []).append(other)
    scored = []
    for path in old.keys() - new.keys():
        ours = _marks(path, old[path])
        # A line that many files have, such as `return x`, points to none of them.
        telling = (holders.get(mark, ()) for mark in ours)
        for other in {other for files in telling if len(files) <= _MOST_HOLDERS for other in files}:
            lines, their_lines = (
                {at for at in side if isinstance(at, tuple)} for side in (ours, marks[other])
            )
            shared = len(lines & their_lines) / max(min(len(lines), len(their_lines)), 1)
            same_ending = sum(
                a == b for a, b in zip(path.split("/")[::-1][:3], other.split("/")[::-1], strict=False)
            )
            if path.rpartition("/")[2] == other.rpartition("/")[2] or shared >= 0.5:
                scored.append((-shared - same_ending, path, other))
    taken = set(pairs)
    for _, path, other in sorted(scored):
        if path not in pairs and other not in taken:
            pairs[path] = other
            taken.add(other)
    return pairs


def _marks(path: str, file: _File) -> set[object]:
    """What a file may be known again by: its lines, and the ends of its path."""
    return {*file.values(), *("/".join(path.split("/")[-depth:]) for depth in (1, 2, 3))}


def _pair_lines(old: _File, new: _File) -> dict[int, int]:
    if not all(any(text for _, text in file.values()) for file in (old, new)):
        old, new = ({line: (function, "") for line, (function, _) in file.items()} for file in (old, new))
        if all(new.get(line, known) == known for line, known in old.items()) and 2 * len(
            old.keys() & new.keys()
        ) > len(old):
            return {line: line for line in old}  # Nothing says that it was edited.
    was, now = sorted(old), sorted(new)
    matcher = SequenceMatcher(None, [old[line] for line in was], [new[line] for line in now], autojunk=False)
    pairs, edits = dict[int, int](), []
    for tag, first, last, other_first, other_last in matcher.get_opcodes():
        block = list(zip(was[first:last], now[other_first:other_last], strict=False))
        if tag == "equal":
            pairs |= dict(block)
        elif last - first == other_last - other_first:
            edits += block
    # Lines that changed places, as when functions are reordered.
    free = {line: new[line] for line in set(now) - set(pairs.values())}
    counts, places = Counter(free.values()), {known: line for line, known in free.items()}
    for line in was:
        if line not in pairs and counts[old[line]] == 1 and old[line] in places:
            pairs[line] = places.pop(old[line])
    taken = set(pairs.values())
    return pairs | {
        line: other
        for line, other in edits
        if line not in pairs and other not in taken and old[line][0] == new[other][0]
    }
