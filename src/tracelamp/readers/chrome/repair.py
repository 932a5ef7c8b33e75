"""Rewrites almost-JSON as JSON. Profilers paste names into their output without escaping them."""

import json
import re
from enum import Enum, auto
from typing import NamedTuple

from tracelamp.common import limits

_ESCAPED = rb'"[^"\\]*(?:\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})[^"\\]*)*"'
_KEY = rb'"[^"\\\n]*(?:\\.[^"\\\n]*)*"\s*:'
# A quote ends a value only if what follows could continue its container.
_AFTER_MEMBER = rb"(?=\s*(?:(?:,\s*)+" + _KEY + rb"|(?:,\s*)*\}\s*(?:[,{}\]]|\Z)))"
_AFTER_ITEM = rb'(?=\s*(?:,\s*(?:["\[{\d-]|true|false|null|NaN|Infinity)|(?:,\s*)*\]\s*(?:[,}\]]|\Z)))'
_AFTER_KEY = rb"(?=\s*:)"
_STRINGS = {
    place: (re.compile(_ESCAPED + after), re.compile(b'"' + after))
    for place, after in (("member", _AFTER_MEMBER), ("item", _AFTER_ITEM), ("key", _AFTER_KEY))
}
_ALL_ESCAPES_VALID = re.compile(r'[^\\]*(?:\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})[^\\]*)*')
_BARE_QUOTE = re.compile(r'(\\.)|"', re.DOTALL)
# A string that holds these has lost its closing quote, and run on into other members.
_SWALLOWED_MEMBER = re.compile(rb'"(?:ph|cat|name|ts|dur|pid|tid|args)"\s*:')
_QUOTE_INSIDE = re.compile(rb'"\s*[^\s]')
_NEEDS_CARE = re.compile(rb"[^\x20-\x7f]|\\u")
_SURROGATE = re.compile("[\ud800-\udfff]")
_SPACE = re.compile(rb"\s*")
_WORD = re.compile(rb'[^\s,:\[\]{}"]*')
_LITERAL = re.compile(rb"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?|true|false|null")
_NOT_A_NUMBER = re.compile(rb"[-+]?(?:nan(?:\(\w*\))?|inf(?:inity)?)|none|undefined", re.IGNORECASE)
_CLOSERS = {b"{": b"}", b"[": b"]"}


class IncompleteError(Exception):
    """The data ends inside the value."""


class BrokenError(Exception):
    """No reading of the value makes sense."""


class Repaired(NamedTuple):
    json: bytes
    end: int
    repairs: list[str]


class _Expect(Enum):
    VALUE = auto()
    KEY = auto()
    COLON = auto()
    COMMA = auto()


def repair(data: bytes, at: int) -> Repaired:
    """Repairs the object or list that starts at `at`."""
    out: list[bytes] = []
    repairs: list[str] = []
    closers: list[bytes] = []
    expect = _Expect.VALUE
    while True:
        at = _SPACE.match(data, at).end()  # type: ignore[union-attr]
        token = data[at : at + 1]
        if not token:
            raise IncompleteError
        in_object = closers[-1:] == [b"}"]
        end = at + 1
        if token in b",]}" and expect is _Expect.VALUE and in_object:
            repairs.append("missing values")
            token, end, expect = b"null", at, _Expect.COMMA
        elif token in b"]}":
            if closers[-1:] != [token] or expect is _Expect.COLON:
                raise BrokenError
            if out[-1] == b",":
                repairs.append("stray commas")
                out.pop()
            closers.pop()
            expect = _Expect.COMMA
            if not closers:
                return Repaired(b"".join([*out, token]), end, repairs)
        elif token == b"," and closers and expect is not _Expect.COLON:
            if expect is not _Expect.COMMA:
                repairs.append("stray commas")
                token = b""
            expect = _Expect.KEY if in_object else _Expect.VALUE
        elif token == b":" and expect is _Expect.COLON:
            expect = _Expect.VALUE
        elif token == b'"' and expect is _Expect.KEY:
            token, end = _string(data, at, "key", repairs)
            expect = _Expect.COLON
        elif expect is not _Expect.VALUE or not (closers or token in _CLOSERS):
            raise BrokenError
        elif token in _CLOSERS:
            closers.append(_CLOSERS[token])
            if len(closers) > limits.JSON_DEPTH:
                raise limits.too_deep("JSON nests", limits.JSON_DEPTH)
            expect = _Expect.KEY if token == b"{" else _Expect.VALUE
        else:
            place = "member" if in_object else "item"
            token, end = _string(data, at, place, repairs) if token == b'"' else _word(data, at, repairs)
            expect = _Expect.COMMA
        if token:
            out.append(token)
        at = end


def _word(data: bytes, at: int, repairs: list[str]) -> tuple[bytes, int]:
    end = _WORD.match(data, at).end()  # type: ignore[union-attr]
    if end == len(data):
        raise IncompleteError
    word = data[at:end]
    if _LITERAL.fullmatch(word):
        return word, end
    if not _NOT_A_NUMBER.fullmatch(word):
        raise BrokenError
    repairs.append("NaN or infinity")
    return b"null", end


def _string(data: bytes, at: int, place: str, repairs: list[str]) -> tuple[bytes, int]:
    well_formed, closing = _STRINGS[place]
    match = well_formed.match(data, at)
    if match and not _NEEDS_CARE.search(match[0]):
        return match[0], match.end()
    ending = match or closing.search(data, at + 1)
    end = ending.end() if ending else len(data)
    # Keys are not users' text, so a quote inside one is damage.
    if not match and (_SWALLOWED_MEMBER if place != "key" else _QUOTE_INSIDE).search(data, at + 1, end):
        raise BrokenError
    if ending is None:
        raise IncompleteError
    content = data[at + 1 : end - 1]
    text = content.decode(errors="replace")
    if text.encode() != content:
        repairs.append("invalid UTF-8")
    if min(content, default=0x20) < 0x20:
        repairs.append("control bytes")
    if not match and '"' in text:
        repairs.append("unescaped quotes")
    if _ALL_ESCAPES_VALID.fullmatch(text):
        text = json.loads('"' + _BARE_QUOTE.sub(lambda found: found[1] or '\\"', text) + '"', strict=False)
    else:  # Then none of its backslashes was meant as an escape: C:\users\new has no newline in it.
        repairs.append("raw backslashes")
    text, halves = _SURROGATE.subn("\ufffd", text)
    if halves:
        repairs.append("invalid UTF-8")
    return json.dumps(text).encode(), end
