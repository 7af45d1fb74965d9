"""Saving results, and deciding which of the saved ones still hold."""
