"""Model files, and the lists that the commands read and write."""
