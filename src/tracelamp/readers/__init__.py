"""One module per file format. Nothing after the readers knows a format or a vendor's spelling."""
