"""Hearing what users' code reads and writes beyond its arguments, so that a resume can check it."""
