"""One writer of Zarr stores, under `to_zarr` (in `tiles`) and `transform`."""
