"""`read`, with a module for each format."""
