"""A function for each event. It changes what the policy wants, and leaves the window to `reconcile`."""
