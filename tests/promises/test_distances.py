"""The layouts are ABXpy's, so they carry no version of ours. Never write the stored files again."""

from pathlib import Path

import numpy as np

from shoal.tasks.distances import AbxpyTask
from tests.support import assert_identical
from tests.tasks.distances.io.test_abxpy import datasets

STORED = Path(__file__).parent / "stored" / "distances"


def test_a_stored_task_opens_and_gives_the_stored_files(tmp_path):
    task, distances = AbxpyTask(STORED / "task.abx"), np.array([2, 2.5, 2, 0.5])
    assert task.items.values.tolist() == [["f", 0, 1], ["f", 1, 2], ["g", 2, 3]]
    assert (task.pairs.tolist(), task.n_triplets) == ([[1, 0], [2, 0], [0, 1], [2, 1]], 2)
    task.write_distances(distances, tmp_path / "task.distance")
    task.write_scores(distances, tmp_path / "task.score")
    task.write_results(distances, tmp_path / "task.csv")
    for name in ("task.distance", "task.score"):
        assert_identical(datasets(tmp_path / name), datasets(STORED / name))
    assert (tmp_path / "task.csv").read_text() == (STORED / "task.csv").read_text()
