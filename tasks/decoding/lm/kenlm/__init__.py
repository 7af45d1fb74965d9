"""KenLM's binary files, in version 5 of its format, read without KenLM."""
