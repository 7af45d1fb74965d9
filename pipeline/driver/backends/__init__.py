"""The loop's view of a scheduler: Dask's local ones, or a `distributed` client."""
