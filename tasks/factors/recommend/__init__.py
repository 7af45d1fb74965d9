"""Asking a fitted model for recommendations, neighbours and reasons."""
