"""What runs inside a Dask task: a chunk of units, on its thread or in a child process."""
