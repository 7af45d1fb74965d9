"""`Job.to_parquet`: a folder of Parquet files, which the workers write."""
