"""Reading and writing files: URLs, patterns, archives, text, records and tables."""
