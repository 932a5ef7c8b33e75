"""Runs the checks, each under a time limit, and writes their results. It imports no framework."""
