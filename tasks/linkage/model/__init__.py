"""The Fellegi-Sunter model, and learning it."""
