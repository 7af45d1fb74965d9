"""`stats` and `table`, with a module for each statistic."""
