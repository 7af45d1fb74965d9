"""Reading and writing files: patterns, records, tokens, keyed datasets, text and tables."""
