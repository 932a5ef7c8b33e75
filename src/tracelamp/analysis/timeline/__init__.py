"""Every span of a window in rows, and the part of that which a zoom needs."""
