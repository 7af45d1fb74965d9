import h5py
import numpy as np
import pytest

import shoal
from shoal.tasks.distances import Features, abx
from shoal.tasks.distances._abx import triplets
from tests.support import capped
from tests.tasks.distances.samples import corpus, write_h5features, write_task

SETUP = """
    import numpy as np, pandas as pd
    from shoal.tasks.distances import AbxpyTask, Features, abx, dtw

    def task(count, phones, speakers=None, **options):
        n = np.arange(count)
        items = pd.DataFrame({"file": "f", "onset": 0, "offset": 1, "phone": n % phones})
        if speakers:
            items["speaker"], options["across"] = n // phones % speakers, "speaker"
        return abx(items, "f.npy", rate=1, on="phone", **options)
"""
CALLS = {
    "task(200_000, 100_000)": "9,999,900,000 cells",
    "task(100_000, 2, 50_000)": "4,999,900,000 cells",
    "task(200_000, 2, 100_000, max_x_across=1)": "pairs of categories",
    "task(1_000_000, 2, 600)": "599,000,000 choices of X",
    "task(1_100_000, 2)": "pairs of items",
    "dtw(np.ones((100_001, 1, 2)))": "limit is 100,000 sequences",
    "dtw(np.ones((2, 200_000, 2)), [(0, 1)], paths=True)": "Give a band",
    "Features('features.h5')": "claims the shape (1000000000000,)",
    "AbxpyTask('task.abx')": "claims the shape (1000000000000,)",
}


def hollow(path, name):
    with h5py.File(path, "a") as file:
        del file[name]
        file.create_dataset(name, (10**12,), "i8", chunks=(1024,))


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    np.save(folder / "f.npy", np.ones((1, 2)))
    hollow(write_h5features(folder / "features.h5", {"f": [[1]]}, {"f": [0]}), "features/index")
    hollow(write_task(folder / "task.abx"), "unique_pairs/data")
    return dict(zip(CALLS, capped(folder, SETUP, *CALLS), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("call", CALLS)
def test_what_would_explode_is_refused(refusals, call):
    assert CALLS[call] in refusals[call]


def test_features_cannot_draw_their_values_from_another_file(tmp_path):
    (tmp_path / "other").write_bytes(b"12345678")
    with h5py.File(write_h5features(tmp_path / "f.h5", {"f": [[1]]}, {"f": [0]}), "a") as file:
        del file["features/features"]
        file.create_dataset("features/features", (1, 8), "u1", external=str(tmp_path / "other"))
    with pytest.raises(shoal.InputError, match="names other files"):
        Features(tmp_path / "f.h5")


def test_links_that_lead_in_a_circle_are_followed_once(tmp_path):
    np.save(tmp_path / "f.npy", np.ones(2))
    for name in "abc":
        (tmp_path / name).symlink_to(tmp_path)
    assert Features(tmp_path).names == ["f"]


def test_the_draws_do_not_depend_on_the_slabs(monkeypatch):
    items, features, _ = corpus()
    options = {"rate": 10, "on": "phone", "across": ["speaker", "room"], "max_x_across": 1}
    whole = abx(items, features, **options).compute().cells
    monkeypatch.setattr(triplets, "_CANDIDATES_AT_ONCE", 7)
    assert abx(items, features, **options).compute().cells.equals(whole)
