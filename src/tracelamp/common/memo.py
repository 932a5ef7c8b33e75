"""Remembers what a name means. Chunks, windows and ranks repeat each other's names."""

from functools import lru_cache

remembered = lru_cache(maxsize=8192)
