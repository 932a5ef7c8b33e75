"""The code that is profiled. A comment at the end of a line names it for the checks."""
