"""Clients that ask another process for a capture."""
