"""Detection scores, Hawkes sweeps and bandit predictions, beside the loops that they replace."""

from benchmarks import _everyday_bandits, _everyday_detection, _everyday_hawkes

BENCHMARKS = [
    *_everyday_detection.BENCHMARKS,
    *_everyday_hawkes.BENCHMARKS,
    *_everyday_bandits.BENCHMARKS,
]
