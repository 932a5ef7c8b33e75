"""The job's source text, as a run folder stores it."""

import linecache

from tracelamp.common.text import encodable

_LONGEST_LINE = 500


def source_line(file: str, line: int) -> str:
    """Empty where there is no such line."""
    return encodable(linecache.getline(file, line).rstrip()[:_LONGEST_LINE])
