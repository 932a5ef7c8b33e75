"""Runs the recorded steps again on paper, with some durations changed."""
