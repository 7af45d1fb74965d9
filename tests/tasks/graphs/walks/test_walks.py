import networkx as nx
import numpy as np
import pytest
from scipy import sparse

from shoal import InputError
from shoal.tasks import graphs
from shoal.tasks.graphs._walks import job as walks_job
from tests.support import run_script
from tests.tasks.graphs.oracle import assert_follows, node2vec_chances, transitions

BIASES = [{}, {"p": 0.5, "q": 2}]


def walk(graph, length=5, per_node=1, seed=0, **options):
    job = graphs.walks(graph, length=length, per_node=per_node, seed=seed, **options)
    return job.compute(scheduler="sync", progress=False)


def random_matrix(directed, weighted):
    """A hub, loops, and if directed a dead end."""
    rng = np.random.default_rng(0)
    matrix = (rng.random((22, 22)) < 0.2) | (np.arange(22) == 0)[:, None]
    matrix = matrix * (rng.uniform(0.1, 1, (22, 22)) ** 2 if weighted else 1.0)
    matrix[-1] = 0
    return matrix if directed else np.triu(matrix) + np.triu(matrix, 1).T


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("p", "q"), [(1, 1), (0.5, 2), (2, 0.5), (4, 4), (0.3, 1), (0.02, 1), (1e9, 1e9), (1, 1e-9)]
)
def test_transitions_pass_a_chi_square_test(directed, weighted, p, q):
    matrix = random_matrix(directed, weighted)
    walks = walk(sparse.csr_array(matrix), 12, 500, p=p, q=q)
    assert walks.dtype == np.int32 and walks.shape == (22 * 500, 12)
    assert walks[:, 0].tolist() == [*range(22)] * 500
    chances = node2vec_chances(matrix, p, q)
    assert_follows(transitions(walks[:, :2], 1), chances)
    assert_follows(transitions(walks, 2), chances)
    stopped = walks[:, :-1][walks[:, 1:] == -1]
    assert set(stopped.tolist()) == ({-1, 21} if directed else set())


def test_the_chi_square_test_notices_a_wrong_bias():
    matrix = random_matrix(False, False)
    observed = transitions(walk(sparse.csr_array(matrix), 12, 500, p=0.5, q=2), 2)
    with pytest.raises(AssertionError):
        assert_follows(observed, node2vec_chances(matrix, 0.5, 1.8))


@pytest.mark.parametrize("biases", BIASES)
def test_a_dead_end_is_padded_and_the_padding_is_neither_counted_nor_named(biases):
    chain = graphs.Graph([(0, 1), (1, 2)], directed=True)
    walks = walk(chain, **biases)
    assert walks[1].tolist() == [1, 2, -1, -1, -1]
    assert chain.counts(walks).to_dict() == {0: 1, 1: 2, 2: 3}
    assert chain.labels(walks)[1].tolist() == [1, 2, "", "", ""]
    assert chain.labels(walks[2], padding=None).tolist() == [2, None, None, None, None]


def test_a_biased_step_back_needs_an_arc():
    arcs = {(0, 1), (1, 0), (1, 2)}
    walks = walk(graphs.Graph([*arcs], directed=True), 9, 300, p=0.5, q=2)
    assert {
        (*source, target) for source, c in transitions(walks, 1).items() for target in c
    } == arcs


@pytest.mark.parametrize("biases", BIASES)
def test_an_arc_of_weight_zero_is_never_taken(biases):
    graph = graphs.Graph([(0, 1, 0), (0, 2, 1e-300), (2, 0, 0), (2, 1, 0)], directed=True)
    assert walk(graph, 3, 200, **biases).tolist() == [[0, 2, -1], [1, -1, -1], [2, -1, -1]] * 200
    assert 1 in walk(graph, 2, 200, weighted=False, **biases)[::3, 1]


@pytest.mark.parametrize("biases", BIASES)
def test_huge_weights_and_no_edges(biases):
    star = graphs.Graph([(0, 1, 1.5e308), (0, 2, 0.5e308)])
    assert_follows(transitions(walk(star, 2, 2000, **biases)[::3], 1), lambda _: {1: 3, 2: 1})
    assert walk(nx.empty_graph(2), 2, **biases).tolist() == [[0, -1], [1, -1]]
    assert walk(star, 1, **biases).tolist() == [[0], [1], [2]]


@pytest.mark.parametrize("biases", [*BIASES, {"p": 0.001}])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_walk_depends_only_on_the_seed_and_its_number(biases, weighted, monkeypatch):
    graph = graphs.Graph(random_matrix(True, weighted))
    whole = walk(graph, 10, 30, **biases)
    assert not np.array_equal(whole, walk(graph, 10, 30, seed=2**70, **biases))
    assert np.array_equal(whole[:44, :6], walk(graph, 6, 2, **biases))
    monkeypatch.setattr(walks_job, "_STEPS_PER_BATCH", 70)
    assert np.array_equal(whole, walk(graph, 10, 30, **biases))


@pytest.mark.slow
def test_text_ids_give_the_same_walks_under_any_hash_seed(tmp_path):
    (tmp_path / "edges.txt").write_text("ann bo\nbo cy\ncy ann\ncy di\ndi eve\n")
    script = """
        from shoal.tasks import graphs
        graph = graphs.read("edges.txt")
        print(graph.labels(graphs.walks(graph, length=9, per_node=2, seed=1).compute()).tolist())
    """
    first, second = (run_script(tmp_path, script, PYTHONHASHSEED=seed)[0] for seed in "12")
    assert first == second and "'eve'" in first


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        ([(1, 2)], {"length": 0}, "length must be"),
        ([(1, 2)], {"per_node": 1.5}, "per_node must be"),
        ([(1, 2)], {"seed": None}, "seed must be"),
        ([(1, 2)], {"p": 0}, "p must be a finite number above 0"),
        ([(1, 2)], {"q": 1e-200}, "q must be from 1e-100"),
        ([(1, 2, -1)], {}, r"Edge \(1, 2\) has the weight -1"),
        ([(1, 2, np.nan)], {}, "weight nan"),
        ([(1, 2, 1e308), (2, 1, 1e308)], {}, "add up to infinity"),
        ([], {}, "no nodes"),
    ],
)
def test_bad_walks_are_refused(graph, options, message):
    with pytest.raises(InputError, match=message):
        walk(graph, **options)


@pytest.mark.parametrize("walks", [[[0, 2]], [[0, -2]], [[0.0, 1.0]], "01"])
def test_walks_of_another_graph_are_not_labelled_or_counted(walks):
    graph = graphs.Graph([("a", "b")])
    for method in (graph.labels, graph.counts):
        with pytest.raises(InputError, match="positions"):
            method(walks)
