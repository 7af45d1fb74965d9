"""`to_zarr`: each tile's variables are staged as files, which then become a store's chunks."""
