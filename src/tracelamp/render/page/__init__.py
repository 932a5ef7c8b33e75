"""report.html: one file that works offline, drawn by its own script from the data in it."""
