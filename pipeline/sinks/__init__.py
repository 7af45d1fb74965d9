"""Where results end: a table, a folder of Parquet files or a Zarr store."""
