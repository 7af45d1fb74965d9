"""Choosing columns, comparisons and blocking rules for a user who names none."""
