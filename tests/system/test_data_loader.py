"""Subsets in PyTorch's own loader."""

import numpy as np
import pytest
from torch.utils.data import DataLoader

from shoal.data import Dataset


def noisy(key, rng):
    return {"key": key, "noise": rng.random(3)}


@pytest.mark.parametrize("workers", [0, 1])
def test_a_data_loader_gives_the_subsets_own_batches(workers):
    subset = Dataset(range(10), noisy).subset(train=True, repetitions=2)
    # Spawned, because a fork of this process would inherit other tests' threads' locks.
    context = "spawn" if workers else None
    loader = DataLoader(subset, 4, num_workers=workers, multiprocessing_context=context)
    subset.set_epoch(1)
    expected = subset.batches(4, position=(1, 0), epochs=2)
    for batch, (keys, data) in zip(loader, expected, strict=True):
        assert batch["key"].tolist() == keys
        np.testing.assert_array_equal(batch["noise"].numpy(), data["noise"])
