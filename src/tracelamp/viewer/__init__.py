"""`tracelamp view`: the page, with a server on loopback that answers for any rank, step and zoom."""
