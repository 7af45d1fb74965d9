"""The compiled loops of DTW, with a pair in each SIMD lane."""
