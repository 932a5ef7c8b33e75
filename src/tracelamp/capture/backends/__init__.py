"""Collectors that a window starts and stops together."""
