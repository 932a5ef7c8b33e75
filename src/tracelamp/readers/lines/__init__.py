"""Reads what our line tracer logged: each thread's stacks over time, its handoffs, and DataLoader workers."""
