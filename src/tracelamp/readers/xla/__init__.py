"""XLA's XSpace files, and the HLO programs inside them."""
