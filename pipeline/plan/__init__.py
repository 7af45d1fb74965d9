"""What a job computes: its nodes, their units, and its form as a Dask graph. It runs nothing."""
