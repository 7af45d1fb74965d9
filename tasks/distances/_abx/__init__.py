"""`abx`: how often two categories are told apart."""
