"""N-gram word models: ARPA files, the saved form and look-ups."""
