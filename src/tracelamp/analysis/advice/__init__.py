"""What to do about it: rules that read a view, each with a ceiling on what it could gain."""
