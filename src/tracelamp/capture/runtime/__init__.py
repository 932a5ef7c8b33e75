"""Carries out the policy's orders: windows, signals, the watchdog and the run folder."""
