"""Limits on input, far above real use. They turn a runaway file into a quick error."""

import math
import os

from tracelamp.common.errors import InputError, UsageError

EVENT_BYTES = 16 << 20
JSON_DEPTH = 500
SPAN_DEPTH = 100_000

_SIZE_VARIABLE = "TRACELAMP_MAX_GB"
_DEFAULT_GB = 64
# Real traces shrink 10 to 40 times.
USUAL_EXPANSION = 12
_MOST_EXPANSION = 200
_EXPANSION_APPLIES_FROM = 256 << 20


class LimitError(InputError):
    """Input beyond a stated limit."""


def check_size(expanded_bytes: int, stored_bytes: int) -> None:
    chosen = os.environ.get(_SIZE_VARIABLE)
    try:
        gigabytes = float(chosen or _DEFAULT_GB)
    except ValueError:
        gigabytes = math.nan
    if not gigabytes > 0:
        raise UsageError(f"{_SIZE_VARIABLE} must be a number above 0, not {chosen!r}.")
    remedy = f"Record fewer steps, or set {_SIZE_VARIABLE} to the size in GB that you want to allow."
    if expanded_bytes > gigabytes * 1e9:
        raise LimitError(f"it is over the limit of {gigabytes:g} GB after decompression. {remedy}")
    if not chosen and expanded_bytes > max(_EXPANSION_APPLIES_FROM, stored_bytes * _MOST_EXPANSION):
        raise LimitError(
            f"it expands past the limit of {_MOST_EXPANSION} times its size, which no real trace does. {remedy}"
        )


def event_too_large() -> LimitError:
    return LimitError(
        f"one event, or the metadata, is over the limit of {EVENT_BYTES >> 20} MB. "
        "Remove that part, such as a large value given to add_metadata(), or record again."
    )


def too_deep(what: str, limit: int) -> LimitError:
    return LimitError(
        f"its {what} past the limit of {limit:,} levels. The file is damaged or is not a trace: record again."
    )
