"""A cache for what a name means. Chunks, windows and ranks repeat each other's names."""

from functools import lru_cache

memoized = lru_cache(maxsize=8192)
