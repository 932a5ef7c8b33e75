"""A package for each framework: its backend, its sources of steps, and every probe of its version."""
