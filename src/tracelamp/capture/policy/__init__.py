"""When to record: one state machine. It touches no framework, clock, thread or file."""
