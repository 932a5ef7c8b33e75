"""The tables that every reader fills and every later stage reads."""

from tracelamp.model.validation import validate

__all__ = ["validate"]
