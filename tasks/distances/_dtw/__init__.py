"""`dtw`: distances of pairs of sequences, in blocks."""
