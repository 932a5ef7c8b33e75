"""The job's source text, as a run folder stores it."""

import linecache
import re

from tracelamp.common.text import encodable

_LONGEST_LINE = 500
_BLOCK = re.compile(r"\s*(async\s+)?(for|while|if|elif|with)\b")
_SCOPE = re.compile(r"\s*(async\s+)?(def|class)\b")
_NO_STATEMENT = re.compile(r"\s*($|[#)\]}])")


def source_line(file: str, line: int) -> str:
    """Empty where there is no such line."""
    return encodable(linecache.getline(file, line).rstrip()[:_LONGEST_LINE])


def enclosing_blocks(file: str, line: int) -> list[int]:
    """The first lines of the loops, branches and `with` blocks around a line, outermost first.

    It goes by indentation, as parsing a large file would hold up the job.
    """
    lines, found, depth = linecache.getlines(file), [], None
    for number in range(min(line, len(lines)), 0, -1):
        text = lines[number - 1]
        indent = len(text) - len(text.lstrip())
        if _NO_STATEMENT.match(text) or (depth is not None and indent >= depth):
            continue
        depth = indent
        if _BLOCK.match(text):
            found.append(number)
        if not indent or _SCOPE.match(text):
            break
    return found[::-1]
