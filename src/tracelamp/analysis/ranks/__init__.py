"""Ranks together: their collectives, their clocks, and who is late."""
