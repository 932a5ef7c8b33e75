"""surface.txt is what has been released. A line may be added to it, and never changed or removed."""

from pathlib import Path

import pytest
from surface import surface

PINNED = set(Path(__file__).with_name("surface.txt").read_text().splitlines())


@pytest.fixture(scope="module")
def present():
    return surface()


def test_nothing_that_was_released_has_gone_or_changed(present):
    assert sorted(PINNED - present) == []


def test_nothing_becomes_public_by_accident(present):
    assert sorted(present - PINNED) == [], "make these private, or document them and add them to surface.txt"
