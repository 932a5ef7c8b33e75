"""What changed between two recordings, beyond noise."""
