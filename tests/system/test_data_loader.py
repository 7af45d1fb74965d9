"""Subsets in PyTorch's own loader."""

import pickle

import numpy as np
from torch.utils.data import DataLoader

from shoal.data import Dataset


def noisy(key, rng):
    return {"key": key, "noise": rng.random(3)}


def test_a_data_loader_gives_the_subsets_own_batches():
    subset = Dataset(range(10), noisy).subset(train=True, repetitions=2)
    subset.set_epoch(1)
    loader = DataLoader(pickle.loads(pickle.dumps(subset)), 4)  # As a spawned worker gets it.
    expected = subset.batches(4, position=(1, 0), epochs=2)
    for batch, (keys, data) in zip(loader, expected, strict=True):
        assert batch["key"].tolist() == keys
        np.testing.assert_array_equal(batch["noise"].numpy(), data["noise"])
