"""Copies and checks by which no item sees what another has changed."""
