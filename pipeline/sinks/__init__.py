"""Where results end: tables and Zarr stores. Each is built on the public builder."""
