"""Lets another process of the same user steer this one."""
