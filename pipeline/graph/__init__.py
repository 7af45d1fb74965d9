"""A job's description, its chunks, and the task that runs one. Nothing here starts work."""
