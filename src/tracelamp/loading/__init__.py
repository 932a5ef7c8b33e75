"""From paths to attributed traces: finding files, the parse cache, and rank numbers."""
