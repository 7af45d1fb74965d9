import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit, softmax

import shoal
from shoal.tasks import hawkes
from tests.tasks.hawkes import oracle

both_times = pytest.mark.parametrize("binned", [False, True], ids=["continuous", "discrete"])
IMPULSE = hawkes.LogisticNormal(2.0)


@pytest.fixture(autouse=True)
def in_this_process():
    with shoal.connect("sync"):
        yield


@pytest.mark.slow
@pytest.mark.parametrize("time", ["continuous", "discrete"])
def test_the_earthquakes_exact_edge_probabilities(data, time):
    events = pd.read_csv(data / "earthquakes" / "events.csv")
    given = json.loads((data / "earthquakes" / "expected.json").read_text())["network"]
    if time == "continuous":
        recording = hawkes.Events(events.seconds / 86400, events.band, 1826)
        impulse = hawkes.LogisticNormal(2, mu=-2, tau=0.25)
    else:
        recording, impulse = np.zeros((1826 * 24, 4)), hawkes.Basis(np.ones(24), dt=1 / 24)
        np.add.at(recording, (events.seconds // 3600, events.band), 1)
    network = hawkes.Network(given["background"], given["weights"], impulse)
    for edges, name in [(True, "all_edges"), (False, "no_edges")]:
        found = hawkes.log_likelihood(recording, network._replace(adjacency=edges)).compute()
        np.testing.assert_allclose(found, given[time][f"column_log_likelihood_{name}"], rtol=1e-10)
    samples = hawkes.resample(recording, network, draws=1500, seed=0).compute()
    expected = given[time]["edge_probability"]
    np.testing.assert_allclose(samples.edge_probability, expected, atol=0.005)
    np.testing.assert_allclose(samples.adjacency.mean("draw"), expected, atol=0.05)


@both_times
def test_sweeps_of_several_recordings_agree_with_enumeration(binned):
    network = oracle.random_network(binned, 4)
    recordings = [hawkes.simulate(network, length, seed=length) for length in (20, 0, 12)]
    if not binned:  # Out of order, and with simultaneous events.
        times, owners, _ = recordings[0]
        recordings[0] = hawkes.Events(times[::-1].round(1), owners[::-1], 20)
    prior = np.random.default_rng(0).uniform(0.2, 0.8, (4, 4))
    prior[0, 1], prior[2, 1] = 0, 1
    samples = hawkes.resample(recordings, network, prior=prior, draws=4000, seed=0).compute()
    expected = oracle.exact(recordings, network, prior)
    np.testing.assert_allclose(samples.edge_probability, expected, atol=0.02)
    assert not samples.adjacency[:, 0, 1].any() and samples.adjacency[:, 2, 1].all()
    last = network._replace(adjacency=samples.adjacency.values[-1])
    np.testing.assert_allclose(samples.log_likelihood[-1], oracle.log_likelihoods(recordings, last))


def test_a_cluster_draws_the_same_edges_and_each_column_has_its_own_stream(cluster):
    network = hawkes.Network([1] * 8, 0, hawkes.Basis([1, 1]))
    job = hawkes.resample(np.ones((5, 8)), network, draws=5, seed=0)
    found = job.compute(scheduler=cluster)
    assert found.identical(job.compute())
    assert len(np.unique(found.adjacency.values.reshape(-1, 8).T, axis=0)) == 8


def test_taking_off_a_huge_share_leaves_the_rest_of_the_rate():
    # Three senders excite the last event. The edge of 0 must go, and that of 2 must stay.
    weights, prior = np.zeros((2, 4, 4))
    weights[:3, 3], prior[:3, 3] = [1e20, 1, 1], [0, 0.5, 1]
    events = hawkes.Events([1, 1, 1, 2], range(4), 3)
    network = hawkes.Network([0.5] * 4, weights, IMPULSE)
    found = hawkes.resample(events, network, prior=prior, seed=0).compute().edge_probability[1, 3]
    share = oracle.logistic_normal(np.array(1.0), 2, 0, 1.0)
    odds = (1 + share / (0.5 + share)) / np.e
    assert found == pytest.approx(odds / (1 + odds))


@both_times
def test_without_data_the_draws_are_from_the_prior(binned):
    data, impulse = (np.zeros((0, 2)), hawkes.Basis([1])) if binned else (([], [], 0), IMPULSE)
    data, network = data if binned else hawkes.Events(*data), hawkes.Network([1, 1], 1, impulse)
    priors = hawkes.Priors(edge=0.3, weight=(4, 2), background=(6, 2))
    samples = hawkes.sample(data, network, burn=0, draws=300, priors=priors, seed=0).compute()
    means = [samples[name].mean() for name in ("adjacency", "weights", "background")]
    np.testing.assert_allclose(means, [0.3, 2, 3], rtol=0.12)
    assert len(np.unique(samples.background)) == 600
    nothing = np.zeros((0, 0)) if binned else data
    assert hawkes.sample(nothing, impulse, seed=0).compute().adjacency.shape == (1, 500, 0, 0)


@pytest.mark.slow
@both_times
def test_the_whole_sampler_agrees_with_importance_sampling_from_the_prior(binned):
    priors = hawkes.Priors(0.6, (3, 6), (4, 8), mixture=0.8, mu=-0.5, mu_strength=2, tau=(3, 2))
    rng, size = np.random.default_rng(0), 60_000
    drawn = {
        "adjacency": rng.random(size) < 0.6,
        "weights": rng.gamma(3, 1 / 6, size),
        "background": rng.gamma(4, 1 / 8, size),
    }
    if binned:
        data = np.array([[0, 3, 4, 0, 1, 0, 0, 0, 0, 0, 2, 3, 0, 0, 0, 0, 0, 1]]).T
        impulse = hawkes.Basis(np.array([[3, 1, 0], [0, 1, 1]]), dt=0.5)
        drawn["mixture"] = rng.beta(0.8, 0.8, size)
        x = oracle.filtered(data, impulse)[:, 0] @ [drawn["mixture"], 1 - drawn["mixture"]]
        counts, duration = data[:, 0], 9
    else:
        times, duration = np.array([1, 1.2, 1.3, 2.5, 6, 6.1, 9]), 11
        data, impulse, counts = hawkes.Events(times, [0] * 7, duration), IMPULSE, np.ones(7)
        drawn["tau"] = rng.gamma(3, 1 / 2, size)
        drawn["mu"] = rng.normal(-0.5, (2 * drawn["tau"]) ** -0.5)
        lags = (times[:, None] - times)[:, :, None]
        x = oracle.logistic_normal(lags, 2, drawn["mu"], drawn["tau"]).sum(axis=1)
    weight, background = drawn["adjacency"] * drawn["weights"], drawn["background"]
    charge = background * duration + weight * counts.sum()
    importance = softmax(counts @ np.log(background + weight * x) - charge)
    samples = hawkes.sample(data, impulse, draws=4000, priors=priors, seed=0).compute()
    for name, values in drawn.items():
        mean = importance @ values
        spread = np.sqrt(importance @ (values - mean) ** 2)
        found = samples[name].values.reshape(4000, -1)[:, 0]
        assert (found.mean(), found.std()) == pytest.approx((mean, spread), abs=0.1 * spread), name


@both_times
def test_a_simulated_network_is_recovered(binned):
    adjacency = np.array([[0, 1, 0], [0, 0, 1], [0, 0, 1]], bool)
    start = hawkes.Basis(np.eye(2), 0.25) if binned else IMPULSE
    impulse = start._replace(mixture=[3, 1]) if binned else start._replace(mu=-1.5, tau=2)
    data = hawkes.simulate(hawkes.Network([0.3, 0.2, 0.1], 0.5, impulse, adjacency), 3000, seed=0)
    samples = hawkes.sample(data, start, burn=100, draws=100, seed=0).compute()
    means = samples.mean(["chain", "draw"])
    np.testing.assert_array_equal(samples.edge_probability > 0.5, adjacency)
    np.testing.assert_allclose(means.weights.values[adjacency], 0.5, atol=0.08)
    np.testing.assert_allclose(means.background, [0.3, 0.2, 0.1], atol=0.04)
    shape, expected = (means.mixture[..., 0], 0.75) if binned else (means.mu, -1.5)
    np.testing.assert_allclose(shape.values[adjacency], expected, atol=0.12)


@both_times
def test_simulated_rates_approach_the_stationary_ones(binned):
    network = oracle.random_network(binned, 3, seed=1)
    data = hawkes.simulate(network, 50_000, seed=0)
    totals = data.sum(axis=0) if binned else np.bincount(data.processes)
    gain = np.eye(3) - (network.adjacency * network.weights).T
    np.testing.assert_allclose(totals / 50_000, np.linalg.solve(gain, network.background), 0.03)


def test_a_longer_run_goes_on_from_the_checkpoint_and_thinning_picks_from_it(tmp_path):
    data = hawkes.Events([0.5, 1, 1.2], ["north", "east", "north"], 2)

    def job(**options):
        return hawkes.sample(data, IMPULSE, burn=10, chains=2, seed=0, **options)

    short = job(draws=95).compute(checkpoint=tmp_path)
    run = job(draws=110).submit(checkpoint=tmp_path)
    weights = run.result().weights
    assert run.progress.resumed == 4 and weights.sender.values.tolist() == ["east", "north"]
    np.testing.assert_array_equal(short.weights, weights[:, :95])
    np.testing.assert_array_equal(job(draws=3, thin=4).compute().weights, weights[:, 3:12:4])
    assert abs(np.corrcoef(logit(weights[:, :, 0, 0] / (1 + weights[:, :, 0, 0])))[0, 1]) < 0.4


EVENTS, NETWORK = hawkes.Events([1, 2], [0, 1], 3), hawkes.Network([1, 1], 0.1, IMPULSE)
BINNED = NETWORK._replace(impulse=hawkes.Basis([1, 1]))


@pytest.mark.parametrize(
    ("data", "start", "message"),
    [
        (EVENTS._replace(times=[1, 4]), NETWORK, r"times\[1\] is 4.0, after the duration"),
        (EVENTS._replace(times=[np.nan, 1]), NETWORK, r"times\[0\] is nan"),
        (EVENTS._replace(times=np.array([1, 2], "M8[s]")), NETWORK, "times must be numbers"),
        (EVENTS._replace(times=[1]), NETWORK, "times has the shape"),
        (EVENTS._replace(processes=["a", None]), IMPULSE, "event 1 is missing"),
        (hawkes.Events([1, 2, 3], [0, 1, 2], 3), NETWORK, "2 processes, and the data has 3"),
        (EVENTS, NETWORK._replace(background=[1, 0]), r"background\[1\] is 0.0"),
        (EVENTS, NETWORK._replace(weights=[1, 1]), r"weights must have the shape \(2, 2\)"),
        (EVENTS, BINNED, "use a LogisticNormal"),
        (EVENTS, None, "LogisticNormal or a Basis"),
        (np.ones((5, 2)), NETWORK, "use a Basis"),
        ([[1, 0.5]], BINNED, r"counts\[0, 1\] is 0.5"),
        (np.ones((2, 5)), BINNED, "the data has 5"),
        (np.ones((5, 2)), hawkes.Basis([[1, 1], [0, 0]]), "something above 0"),
    ],
)
def test_bad_input(data, start, message):
    with pytest.raises(shoal.InputError, match=message):
        hawkes.sample(data, start, seed=0)


def test_an_explosive_network_is_not_simulated():
    with pytest.raises(shoal.InputError, match="spectral radius"):
        hawkes.simulate(NETWORK._replace(weights=0.5), 10, seed=0)


def test_categories_keep_their_order_over_several_recordings():
    def recording(processes):
        return hawkes.Events([1, 2][: len(processes)], processes, 5)

    stated, network = ["z", "a", "quiet"], hawkes.Network([1, 2, 3], 0, IMPULSE)
    for first, second in [(["z", "a"], ["a"]), ([], ["a", "z"])]:
        data = [recording(pd.Categorical(first, stated)), recording(second)]
        found = hawkes.log_likelihood(data, network).compute()
        assert found.receiver.values.tolist() == stated
        assert found.sel(receiver="a") == pytest.approx(
            -20 + (first + second).count("a") * np.log(2)
        )
    for other in (pd.Categorical(["a"]), ["unknown"]):
        with pytest.raises(shoal.InputError, match="the same categories"):
            hawkes.log_likelihood([data[0], recording(other)], network)


def test_labels_in_another_order_are_refused():
    events, rates = hawkes.Events([1, 2], ["b", "a"], 5), pd.Series({"b": 2.0, "a": 0.1})
    with pytest.raises(shoal.InputError, match=r"background is labelled \['b', 'a'\]"):
        hawkes.log_likelihood(events, hawkes.Network(rates, 0, IMPULSE))
    network = hawkes.Network(rates.sort_index(), 0, IMPULSE)
    with pytest.raises(shoal.InputError, match="prior is labelled"):
        hawkes.resample(events, network, prior=pd.DataFrame(0.5, ["a", "b"], ["b", "a"]), seed=0)


@pytest.mark.parametrize(
    "times", [[[1], [1, 2]], pd.Series(pd.to_datetime([1, 2], utc=True))], ids=["ragged", "zoned"]
)
def test_times_that_are_not_numbers_are_refused(times):
    with pytest.raises(shoal.InputError, match="times must be"):
        hawkes.sample(hawkes.Events(times, [0, 1], 5), IMPULSE, seed=0)
