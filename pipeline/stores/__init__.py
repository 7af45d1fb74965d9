"""Where results end: Zarr stores and tables. It uses only the public builder."""
