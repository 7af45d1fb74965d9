"""Reading and writing files: text, tables and atomic outputs."""
