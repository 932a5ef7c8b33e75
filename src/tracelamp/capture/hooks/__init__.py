"""What marks steps with no change to the job's code."""
