"""The columnar tables that readers fill and everything else reads."""
