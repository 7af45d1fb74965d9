"""File patterns: their syntax, and the files that they match."""
