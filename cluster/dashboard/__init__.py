"""The page at /shoal, and what serves it."""
