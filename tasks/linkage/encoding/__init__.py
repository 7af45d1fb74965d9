"""The users' tables as arrays that kernels can read."""
