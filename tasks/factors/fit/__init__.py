"""A whole fit: its matrix, its start, its chain of half-steps and its checkpoint."""
