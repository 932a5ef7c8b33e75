"""Plain typed results computed from attributed traces."""
