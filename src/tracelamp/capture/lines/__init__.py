"""The line tracer: which line of Python and which module was running at each moment."""
