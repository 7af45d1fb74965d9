"""The cluster on this machine, and its worker."""
