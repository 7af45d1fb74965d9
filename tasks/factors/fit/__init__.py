"""A whole fit: its start, its chain of half-steps and its snapshots."""
