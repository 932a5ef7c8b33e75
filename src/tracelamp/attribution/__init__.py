"""Gives every nanosecond an owner: operator, line, module, phase and step."""
