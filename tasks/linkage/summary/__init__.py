"""The HTML summary of a linkage."""
