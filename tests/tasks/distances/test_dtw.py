import os
from itertools import product

import numpy as np
import pandas as pd
import pytest
from rapidfuzz.distance import Levenshtein

import shoal
from shoal.tasks.distances import Features, dtw
from shoal.tasks.distances._dtw import blocks, task
from shoal.tasks.distances.io.segments import Segments
from tests.tasks.distances import oracle
from tests.tasks.distances.samples import sequences

METRICS = ["angular", "euclidean", "kl", "js", "sqrt_js", "hellinger", "discrete"]


def mixed_pairs(count):
    """A rectangle, a square with its mirror images, and strays: every way of filling lanes."""
    rectangle = product(range(18), range(count - 4, count))
    square = product(range(18, 27), repeat=2)
    return [
        *rectangle,
        *square,
        *np.random.default_rng(1).integers(27, count - 4, (30, 2)).tolist(),
    ]


@pytest.fixture
def one_block(monkeypatch):
    monkeypatch.setattr(blocks, "budget_for", lambda total: 1e9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", METRICS)
def test_each_frame_distance_follows_its_definition(metric, dtype, one_block):
    own, pairs = sequences(60, dim=4, dtype=dtype), mixed_pairs(60)
    if metric == "discrete":
        own = [np.sign(each[:, :2]) for each in own]
    elif metric not in ("angular", "euclidean"):
        own = [np.exp(each) * (each >= each.mean(1, keepdims=True) - 1) for each in own]
    found = dtw(own, pairs, metric=metric).compute()
    differ = np.diff(pairs).ravel() != 0
    wanted = oracle.distances(own, pairs, metric=metric)
    assert found.dtype == np.float64
    assert found[differ] == pytest.approx(
        wanted[differ], rel=3e-5 if dtype is np.float32 else 1e-11
    )
    assert found[~differ].max() <= (2e-4 if metric == "angular" else 0)


@pytest.mark.parametrize("band", [None, 0, 2, 10**30])
@pytest.mark.parametrize("normalize", [True, False])
def test_ties_bands_and_paths_follow_the_definition(band, normalize, one_block):
    rng = np.random.default_rng(2)
    units = [rng.integers(3, size=n) for n in rng.integers(1, 20, 45)]
    pairs, options = mixed_pairs(45), {"metric": "discrete", "band": band, "normalize": normalize}
    wanted = [oracle.align(units[a], units[x], **options) for a, x in pairs]
    assert dtw(units, pairs, **options).compute().tolist() == [each[0] for each in wanted]
    found = dtw(units, pairs, paths=True, **options).compute()
    assert [(distance, [*map(tuple, path.tolist())]) for distance, path in found] == wanted


@pytest.mark.parametrize(("dim", "band"), [(5, None), (70, None), (70, 1)])
def test_a_pairs_distance_does_not_depend_on_its_company(dim, band):
    own = sequences(40, dim, longest=25, dtype=np.float32)
    own[7][0] = 0
    matrix = dtw(own, band=band).compute().values
    strays = np.random.default_rng(0).integers(40, size=(50, 2))
    for pairs in (strays, [(3, n) for n in range(40)], [(n, 3) for n in range(40)], [(1, 2)]):
        assert dtw(own, pairs, band=band).compute().tolist() == [matrix[a, x] for a, x in pairs]
    aligned = dtw(own, strays, band=band, paths=True).compute()
    assert [each.distance for each in aligned] == matrix[*strays.T].tolist()
    strays = strays[strays[:, 0] != strays[:, 1]][:10]
    assert matrix[*strays.T] == pytest.approx(oracle.distances(own, strays, band=band), rel=1e-5)


def test_ties_make_the_distance_asymmetric():
    own = [np.eye(3)[[0, 1, 2, 0]], np.eye(3)[[2, 0, 2]]]
    assert dtw(own).compute().values.tolist() == [[0, 0.3], [0.375, 0]]


@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 3e-7), (np.float64, 3e-15)])
def test_the_angle_is_accurate_over_the_half_circle(dtype, error):
    turns = np.concatenate([[0, 1], np.linspace(0.05, 0.95, 500)])
    frames = np.stack([np.cos(np.pi * turns), np.sin(np.pi * turns)], 1).astype(dtype)[:, None]
    found = dtw(frames * 4, [(0, n) for n in range(len(turns))]).compute()
    assert found == pytest.approx(turns, abs=error, rel=0)


def test_a_zero_frame_is_at_one_from_others_and_at_zero_from_its_like():
    own = [np.zeros((1, 2)), np.ones((1, 2)), -np.ones((1, 2)) * 1e-30]
    found = dtw(own, [(0, 0), (0, 1), (2, 0), (1, 2)], dtype="float32").compute()
    assert found.tolist()[:3] == [0, 1, 1] and found[3] == pytest.approx(1, abs=2e-4)


def test_the_edit_distance_counts_whole_frames(one_block):
    rng, pairs = np.random.default_rng(3), mixed_pairs(45)
    units = [rng.integers(4, size=n) for n in rng.integers(0, 12, 45)]
    frames = [np.array([[0.0, 1], [-0.0, 2], [1, 1], [1, 2]])[each] for each in units]
    wanted = [Levenshtein.distance(units[a].tolist(), units[x].tolist()) for a, x in pairs]
    for own in (units, frames):
        assert dtw(own, pairs, metric="edit", allow_empty=True).compute().tolist() == wanted


def test_units_stay_apart_however_large():
    assert dtw([[2**60], [2**60 + 1]], [(0, 1)], metric="discrete").compute() == 1
    assert dtw([[[0.0, 1]], [[-0.0, 1]]], [(0, 1)], metric="discrete").compute() == 0


def test_all_pairs_are_a_labelled_matrix():
    own = dict(zip("abcde", sequences(5), strict=True))
    matrix = dtw(own, metric="euclidean").compute()
    assert matrix.dims == ("a", "x") and matrix.a.values.tolist() == list("abcde")
    assert matrix.sel(a="b", x="e") == pytest.approx(
        oracle.align(own["b"], own["e"], "euclidean")[0]
    )


def test_empty_sequences_are_refused_unless_allowed():
    own, pairs = [np.ones((2, 3)), np.ones((0, 3)), []], [(0, 1), (1, 0), (1, 2)]
    with pytest.raises(shoal.InputError, match=r"sequence 1 has no frames, nor.*allow_empty"):
        dtw(own, pairs)
    assert dtw(own, pairs, allow_empty=True).compute().tolist() == [np.inf, np.inf, 0]
    aligned = dtw(own, pairs, allow_empty=True, paths=True).compute()
    assert [(each.distance, len(each.path)) for each in aligned] == [(np.inf, 0)] * 2 + [(0, 0)]
    assert dtw(own, [(0, 0)], metric="euclidean").compute() == 0


def test_no_pairs_give_no_distances():
    assert dtw(sequences(2), []).compute().shape == dtw([], []).compute().shape == (0,)
    assert dtw([]).compute().shape == (0, 0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pairs": [(0, -1)]}, r"Row 0 of pairs is \[0, -1\]"),
        ({"pairs": [(0, 1), (2**32, 0)]}, "Row 1 of pairs"),
        ({"pairs": [(0.0, 1.0)]}, "whole numbers"),
        ({"pairs": [0, 1]}, r"shape \(2,\)"),
        ({"pairs": [(0, 1), (1,)]}, "pairs must be"),
        ({"pairs": None, "paths": True}, "list of pairs"),
        ({"sequences": [np.ones((4, 3)), np.ones((3, 4))]}, "transpose"),
        ({"sequences": [np.ones((1, 2, 3))] * 2}, r"shape \(1, 2, 3\)"),
        ({"sequences": ["abc", "abd"]}, "not real numbers"),
        ({"sequences": 3}, "list of arrays"),
        ({"sequences": [[[1.0, 1]], [[1, np.inf]]]}, "sequence 1 holds NaN or infinity"),
        ({"metric": "kl"}, "for probabilities"),
        ({"metric": "edit", "band": 2}, "are for DTW"),
        ({"band": -1}, "band must be"),
        ({"dtype": "int8"}, "dtype must be"),
        ({"normalize": "no"}, "True or False"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(shoal.InputError, match=message):
        dtw(**{"sequences": sequences(2, dim=9), "pairs": [(0, 1)]} | changes)


def test_nan_in_a_file_is_named_by_the_task_that_reads_it(tmp_path):
    np.savez(tmp_path / "f.npz", good=np.ones((2, 2)), bad=np.full((2, 2), np.nan))
    with pytest.raises(shoal.ItemError, match="sequence 'bad' holds NaN"):
        dtw(tmp_path / "f.npz").compute()


def test_a_function_gets_its_own_copies_in_the_order_asked():
    def scaling(a, x):
        a *= 2
        return a.sum() - x.sum()

    own = [np.array([1, 2]), np.array([5]), np.array([7])]
    assert dtw(own, metric=scaling).compute().values.tolist() == [[3, 1, -1], [7, 5, 3], [11, 9, 7]]
    assert own[0].tolist() == [1, 2]


def test_a_failure_names_both_items_and_the_run_resumes(tmp_path):
    items = pd.DataFrame({"file": "f", "onset": np.arange(12) / 4, "offset": np.arange(1, 13) / 4})
    cut = Features({"f": np.arange(12.0)}, rate=4).cut(items)
    mended = str(tmp_path / "mended")

    def fragile(a, x):
        return a - x if (a, x) != (1, 10) or os.path.exists(mended) else 1 / 0

    job = dtw(cut, list(product(range(12), repeat=2)), metric=fragile)
    names = r"item 1 \(file 'f', 0.25 to 0.5 s\) and item 10 \(file 'f', 2.5 to 2.75 s\).*ZeroDiv"
    with pytest.raises(shoal.ItemError, match=f"1 of .* blocks failed.*{names}"):
        job.compute(checkpoint=tmp_path / "run", errors="collect")
    (tmp_path / "mended").touch()
    run = job.submit(checkpoint=tmp_path / "run")
    assert run.result().tolist() == [a - x for a, x in product(range(12), repeat=2)]
    assert run.progress.done - run.progress.resumed == 1 < run.progress.resumed


@pytest.mark.parametrize("result", [np.nan, None, [1, 2]], ids=str)
def test_a_function_must_return_a_number(result):
    with pytest.raises(shoal.ItemError, match="between sequence 0 and sequence 1"):
        dtw(sequences(2), [(0, 1)], metric=lambda a, x: result).compute()


def test_blocks_are_cut_by_cells_and_not_by_pairs():
    lengths = np.repeat([10, 200], 160)
    pairs = [pair for n in (0, 160) for pair in product(range(n, n + 80), range(n + 80, n + 160))]
    method = task.Method.checked("angular", True, None, False, None, 13, np.dtype("f4"))
    cut, order = blocks.cut_pairs(*np.transpose(pairs), lengths, method)
    cells = [lengths[b.items[b.lefts]] @ lengths[b.items[b.rights]] for b in cut]
    assert sorted(order) == list(range(len(pairs)))
    assert len(cut) >= 10 and max(cells) < 1.2 * np.median(cells)
    assert max(len(block.lefts) for block in cut) > 80 * 80


@pytest.mark.parametrize("pairs", [None, mixed_pairs(60)], ids=["matrix", "list"])
def test_a_task_holds_a_bounded_part_of_the_features(pairs, monkeypatch, one_block):
    own, loads, load = sequences(60), [], Segments.load
    wanted = dtw(own, pairs).compute()
    monkeypatch.setattr(blocks, "MOST_NUMBERS", 3 * 50)
    monkeypatch.setattr(Segments, "load", lambda *given: loads.append(load(*given)) or loads[-1])
    np.testing.assert_array_equal(dtw(own, pairs).compute(), wanted)
    assert max(sum(map(len, loaded)) for loaded in loads) <= 50 + 2 * 7


def test_pairs_that_share_items_fill_the_lanes(monkeypatch, one_block):
    sweeps, warp = [], task.warp
    monkeypatch.setattr(task, "warp", lambda *given: sweeps.append(len(given[2])) or warp(*given))
    own = sequences(64, dtype=np.float32)
    dtw(own, list(product(range(32), range(32, 64)))).compute()
    dtw(own, [(n, n + 32) for n in range(32)]).compute()
    dtw(own, list(product(range(64), repeat=2))).compute()
    assert sweeps[:2] == [32 * 32 // 16, 2] and sweeps[2] < 0.7 * 64 * 64 / 16


@pytest.mark.parametrize(
    ("metric", "dtype", "fits", "overflows"),
    [
        ("euclidean", "f4", 5e18, 1e19),
        ("hellinger", "f4", 1e38, 3e38),
        ("angular", "f8", 1e150, 1e160),
    ],
)
def test_numbers_that_would_overflow_are_refused(metric, dtype, fits, overflows):
    own = np.array([[[1, 1]], [[0, 1] if metric == "hellinger" else [-1, -1]]], dtype)
    wanted = dtw(own, [(0, 1)], metric=metric).compute() * (fits if metric == "euclidean" else 1)
    assert dtw(own * fits, [(0, 1)], metric=metric).compute() == pytest.approx(wanted, rel=1e-6)
    with pytest.raises(shoal.InputError, match="sequence 0 has a number too large"):
        dtw(own * overflows, metric=metric)


def test_the_angle_between_single_numbers_is_refused():
    with pytest.raises(shoal.InputError, match="only their signs"):
        dtw([[1, 2, 3], [7, 9]])


@pytest.mark.parametrize("metric", ["edit", "discrete"])
def test_units_are_never_rounded(metric):
    hashes = [[2**60, 2**63 + 1], [2**60 + 1, 2**63 + 2], [2**60 + 2, 1]]
    found = dtw(hashes, [(0, 1), (0, 2)], metric=metric, normalize=False).compute(scheduler="sync")
    assert found.tolist() == [2, 2]
    with pytest.raises(shoal.ItemError, match="sequence 0 has units that float64"):
        dtw([[2**60], [0.5]], [(0, 1)], metric=metric).compute(scheduler="sync")
    with pytest.raises(shoal.InputError, match="masked"):
        dtw([np.ma.array([1, 2], mask=[0, 1]), [1]], metric=metric)
