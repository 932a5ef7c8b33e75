"""What the job and the reading side both need. Standard library only."""
