"""Looking into the user's code: which it is, and what it can reach."""
