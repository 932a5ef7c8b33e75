"""Runs inside the job. Imports only common, the standard library and the job's own framework."""
