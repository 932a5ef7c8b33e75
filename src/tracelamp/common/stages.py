"""Stage names."""

from enum import Enum

_LONGEST = 200


def label_text(label: object) -> str | None:
    """The text of a string or an enum member, and None for anything else."""
    if isinstance(label, Enum):
        label = label.name
    return str.__str__(label)[:_LONGEST] if isinstance(label, str) and label else None


def stage_name(label: object) -> str | None:
    text = label_text(label)
    return text and text.lower()
