"""Keyed datasets read on the workers. It uses only the public builder."""
