"""Training data: keyed datasets, their subsets and batches, and token files."""
