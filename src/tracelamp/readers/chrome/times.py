"""Microseconds as JSON text to integer nanoseconds, exactly."""

import struct
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation

import msgspec
import numpy as np
from msgspec import Raw

from tracelamp.model.arrays import Array

MISSING = np.iinfo(np.int64).min
ABSURD = 2**62  # Stands for any time too large to hold.

_FLOAT_HOLDS_NS_BELOW = 2.0**43
_FLOAT_HOLDS_HALF_US_BELOW = 2.0**52
_decode_floats = msgspec.json.Decoder(list[float | None]).decode


def floats(values: list[float | None]) -> Array:
    """None becomes NaN."""
    try:
        return np.frombuffer(struct.pack(f"{len(values)}d", *values), np.float64)
    except struct.error:
        return np.array(values, np.float64)


def from_floats(microseconds: Array) -> Array:
    missing = ~np.isfinite(microseconds)
    clipped = np.clip(np.where(missing, 0, microseconds), -ABSURD // 1000, ABSURD // 1000)
    whole = np.floor(clipped)
    ns: Array = whole.astype(np.int64) * 1000 + np.rint((clipped - whole) * 1000).astype(np.int64)
    ns[missing] = MISSING
    return ns


def from_texts(texts: Sequence[Raw]) -> Array:
    joined = b"[" + b",".join(texts).replace(b'"', b"") + b"]"
    try:
        approximate = floats(_decode_floats(joined))
    except (msgspec.DecodeError, RecursionError):
        approximate = np.empty(0)
    if len(approximate) != len(texts):
        return np.array([_exact(text) for text in texts], np.int64)
    ns = from_floats(approximate)
    coarse = np.abs(approximate) >= _FLOAT_HOLDS_NS_BELOW
    if coarse.any():
        fraction, plain = _written_fractions(joined)
        plain &= coarse & (approximate > 0) & (approximate < _FLOAT_HOLDS_HALF_US_BELOW)
        # The float is right to within half a microsecond, and the text has the digits that it lost.
        ns[plain] = ((ns - fraction + 500) // 1000 * 1000 + fraction)[plain]
        for row in np.flatnonzero(coarse & ~plain).tolist():
            ns[row] = _exact(texts[row])
    return ns


def _written_fractions(joined: bytes) -> tuple[Array, Array]:
    """Each number's digits after the point as nanoseconds, and whether it has three at most."""
    text = np.frombuffer(joined, np.uint8)
    ends = np.append(np.flatnonzero(text == ord(",")), len(text) - 1)
    points = np.flatnonzero(text == ord("."))
    rows = np.searchsorted(ends, points)
    digits = ends[rows] - points - 1
    fraction, plain = np.zeros(len(ends), np.int64), np.ones(len(ends), np.bool_)
    for place, worth in ((1, 100), (2, 10), (3, 1)):
        digit = text[np.minimum(points + place, len(text) - 1)].astype(np.int64) - ord("0")
        fraction[rows] += np.where(digits >= place, digit * worth, 0)
    plain[rows[digits > 3]] = False
    # An exponent, or padding inside quotes.
    if b"e" in joined or b"E" in joined or b" " in joined:
        plain[np.searchsorted(ends, np.flatnonzero(((text | 0x20) == ord("e")) | (text == ord(" "))))] = False
    return fraction, plain


def _exact(text: Raw) -> int:
    try:
        value = Decimal(bytes(text).strip(b'"').decode("ascii"))
    except (InvalidOperation, UnicodeDecodeError):
        return int(MISSING)
    if not value.is_finite():
        return int(MISSING)
    limit = Decimal(ABSURD // 1000)
    return int((max(-limit, min(value, limit)) * 1000).to_integral_value())
