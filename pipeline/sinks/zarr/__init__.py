"""`transform`: rows of a schema, which the workers write to a Zarr store."""
