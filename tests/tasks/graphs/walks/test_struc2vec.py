import runpy

import networkx as nx
import numpy as np
import pytest

from shoal import InputError
from shoal.tasks import graphs
from shoal.tasks.graphs._walks import job as walks_job
from shoal.tasks.graphs._walks import struc2vec
from tests.support import ROOT
from tests.tasks.graphs import oracle


def layers_of(graph, **options):
    return graphs.struc2vec_layers(graph, **options).compute(scheduler="sync", progress=False)


def walk(graph, length=4, per_node=1, seed=0, **options):
    job = graphs.struc2vec_walks(graph, length=length, per_node=per_node, seed=seed, **options)
    return job.compute(scheduler="sync", progress=False)


def assert_distances(layers, reference, depth=None):
    _, distances = oracle.struc2vec_distances(reference)
    expected = {(*pair, k): x for pair, xs in distances.items() for k, x in enumerate(xs[:depth])}
    found = layers.to_frame().set_index(["source", "target", "layer"]).distance.to_dict()
    assert found == pytest.approx(expected, rel=1e-12)
    assert len(layers) == 1 + max(layer for _, _, layer in expected)


@pytest.mark.parametrize(
    "reference",
    [
        nx.karate_club_graph(),
        nx.gnm_random_graph(64, 70, seed=1),
        nx.barbell_graph(6, 5),
        nx.path_graph(2),
        nx.empty_graph(3),
    ],
    ids=["karate", "fragments", "barbell", "edge", "no edges"],
)
def test_distances_agree_with_a_plain_version(reference, monkeypatch):
    monkeypatch.setattr(struc2vec, "_NODES_PER_BATCH", 7)
    monkeypatch.setattr(struc2vec, "_PAIRS_PER_BATCH", 50)
    assert_distances(layers_of(reference), reference)
    assert_distances(layers_of(reference, max_layers=2), reference, 2)


def test_direction_and_loops_are_ignored():
    reference = nx.gnm_random_graph(20, 40, seed=2)
    assert_distances(
        layers_of(graphs.Graph([*reference.edges, (3, 3)], directed=True, nodes=range(20))),
        reference,
    )


@pytest.mark.slow
@pytest.mark.parametrize("stay", [0.3, 1])
@pytest.mark.parametrize(
    "reference",
    [
        nx.gnm_random_graph(13, 14, seed=3),
        nx.disjoint_union(nx.cycle_graph(7), nx.lollipop_graph(3, 2)),
    ],
    ids=["random", "ties"],
)
def test_three_steps_pass_a_chi_square_test(reference, stay):
    walks, chances = (
        walk(reference, 4, 10_000, stay_prob=stay),
        oracle.struc2vec_chances(reference, stay),
    )
    for steps in (1, 2, 3):
        oracle.assert_follows(oracle.transitions(walks[:, : steps + 1], steps), chances)


def test_rounding_finds_no_heavy_edges_in_a_uniform_layer():
    for size in range(3, 9):
        climbs = struc2vec._tabulate(layers_of(nx.cycle_graph(size))).climbs
        np.testing.assert_allclose(climbs, 0.5, rtol=1e-12)


def test_a_node_that_is_unlike_all_others_still_steps():
    star = nx.star_graph(2000)
    layers = layers_of(star)
    assert np.exp(-layers.to_frame().query("source == 0").distance.min()) == 0
    walks = walk(layers, per_node=50)
    steps = walks[walks[:, 0] == 0, 1]
    assert steps.min() >= 1 and len(set(steps)) > 10


def test_each_round_starts_everywhere_in_a_new_order_whatever_the_batches(monkeypatch):
    graph = nx.karate_club_graph()
    whole = walk(graph, 6, 3)
    rounds = whole[:, 0].reshape(3, 34).tolist()
    assert all(sorted(starts) == [*range(34)] for starts in rounds) and rounds[0] != rounds[1]
    monkeypatch.setattr(walks_job, "_STEPS_PER_BATCH", 6 * 25)
    assert np.array_equal(whole, walk(layers_of(graph), 6, 3))
    assert not np.array_equal(whole, walk(graph, 6, 3, seed=1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stay_prob": 0}, "stay_prob must be"),
        ({"stay_prob": 1.5}, "is a probability"),
        ({"max_layers": 0}, "max_layers must be"),
        ({"graph": nx.empty_graph(1)}, "the graph has 1"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        walk(**{"graph": nx.path_graph(3), **options})


def test_built_layers_cannot_be_capped():
    with pytest.raises(InputError, match="already built"):
        walk(layers_of(nx.path_graph(3)), max_layers=1)


@pytest.mark.slow
def test_the_example_predicts_airports_better_from_struc2vec(data, capsys):
    runpy.run_path(ROOT / "examples" / "airports.py")["main"](data / "graphs" / "struc2vec")
    scores = dict(line.split() for line in capsys.readouterr().out.splitlines()[1:])
    assert float(scores["struc2vec"]) > max(0.65, float(scores["node2vec"]) + 0.15)
