"""Feature files, item files and ABXpy's files."""
