"""Terminal, JSON, HTML and export formats. No arithmetic of their own."""
