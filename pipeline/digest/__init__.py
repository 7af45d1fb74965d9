"""Digests of values and code, which are the same in every process and on every day."""
