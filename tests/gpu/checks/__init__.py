"""Each check is a generator of rows. It records a job into the folder that it is given, and reads that."""
