import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

import shoal
from shoal.tasks import spikes
from tests.tasks.spikes import oracle

WAVEFORMS = np.random.default_rng(0).normal(1, 3, (300, 12, 4)).cumsum(axis=1).round()
HEIGHTS = np.abs(WAVEFORMS[:, 5])


@pytest.mark.parametrize(
    ("options", "used"),
    [
        ({}, np.ones((300, 4), bool)),
        ({"select": "threshold", "peak": 5, "threshold": 8}, HEIGHTS > 8),
        ({"select": "peak_channel", "peak": 5}, np.eye(4, dtype=bool)[HEIGHTS.argmax(axis=1)]),
    ],
    ids=["all", "threshold", "peak_channel"],
)
def test_components_are_scikit_learns(options, used, monkeypatch):
    monkeypatch.setattr("shoal.tasks.spikes.features._BATCH_VALUES", 5000)
    model = spikes.ChannelPCA(**options)
    features = model.fit_transform(WAVEFORMS.astype(np.int16))
    for channel, own in enumerate(WAVEFORMS.transpose(2, 0, 1)):
        expected = PCA(3, svd_solver="full").fit(own[used[:, channel]]).transform(own)
        np.testing.assert_allclose(features[:, 3 * channel : 3 * channel + 3], expected, atol=1e-9)
        np.testing.assert_allclose(features[:, model.feature_mask_[channel]], expected, atol=1e-9)


def test_a_cluster_gives_the_same_features(cluster):
    found = spikes.ChannelPCA().fit_transform(WAVEFORMS, scheduler=cluster)
    np.testing.assert_array_equal(found, spikes.ChannelPCA().fit_transform(WAVEFORMS))


def test_without_centring_it_is_an_svd():
    model = spikes.ChannelPCA(2, center=False).fit(WAVEFORMS)
    axes = np.linalg.svd(WAVEFORMS[:, :, 3], full_matrices=False)[2][:2]
    expected = np.abs(WAVEFORMS[:, :, 3] @ axes.T)
    np.testing.assert_allclose(np.abs(model.transform(WAVEFORMS)[:, 6:]), expected, atol=1e-9)
    assert model.transform(WAVEFORMS[:0].astype(np.float32)).dtype == np.float32


def test_broken_and_quiet_channels_give_zeros_and_are_reported():
    waveforms = WAVEFORMS.copy()
    waveforms[:, :, 0], waveforms[3:, :, 2], waveforms[:3, 5, 2] = np.nan, 0, 99
    model = spikes.ChannelPCA(select="peak_channel", peak=5)
    with pytest.warns(UserWarning, match="2 of 4 channels"):
        features = model.fit_transform(waveforms)
    assert model.skipped_channels_ == {0: "values that are not finite", 2: "only 3 spikes to fit"}
    assert features.any(axis=0).tolist() == [False] * 3 + [True] * 3 + [False] * 3 + [True] * 3
    with pytest.warns(UserWarning, match="4 of 4 channels"):
        assert model.fit_transform(waveforms[:0]).shape == (0, 12)


def test_they_are_scikit_learn_transformers(tmp_path):
    peaks = spikes.PeakFeatures(5).fit_transform(WAVEFORMS)
    assert (peaks == WAVEFORMS[:, 5]).all() and not np.shares_memory(peaks, WAVEFORMS)
    apart = WAVEFORMS + 100 * (np.arange(300) % 2)[:, None, None]
    labels = make_pipeline(spikes.ChannelPCA(), KMeans(2, random_state=0)).fit_predict(apart)
    assert (labels[1:] != labels[:-1]).all()
    model = spikes.ChannelPCA(2).set_output(transform="pandas")
    frame = model.fit_transform(WAVEFORMS, checkpoint=tmp_path)
    assert frame.columns[:3].tolist() == ["channel0_0", "channel0_1", "channel1_0"]
    with pytest.raises(shoal.InputError, match=r"the fit had \(12, 4\)"):
        model.transform(WAVEFORMS.transpose(0, 2, 1))


@pytest.mark.parametrize(
    ("model", "waveforms", "message"),
    [
        (spikes.ChannelPCA(), WAVEFORMS[0], r"\(spikes, samples, channels\)"),
        (spikes.ChannelPCA(13), WAVEFORMS, "12 samples"),
        (spikes.ChannelPCA(threshold=3), WAVEFORMS, "only with select"),
        (spikes.ChannelPCA(select="peak_channel"), WAVEFORMS, "peak"),
        (spikes.PeakFeatures(-5), WAVEFORMS, "samples before the peak"),
        (spikes.PeakFeatures(12), WAVEFORMS, "12 samples"),
    ],
)
def test_bad_waveforms_and_settings(model, waveforms, message):
    with pytest.raises(shoal.InputError, match=message):
        model.fit(waveforms)


@pytest.mark.parametrize("delta", [0, 3, 20])
def test_counts_are_scipys_maximum_matchings(delta):
    first, second = oracle.bursty_sorting(delta, 7), oracle.bursty_sorting(9, 8)
    found = spikes.match(first, second, delta=delta).compute()
    assert found.matches.values.tolist() == oracle.matches(first, second, delta)


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        ({0: [0, 1, 2]}, {0: [0, 1, 100]}, 2),
        ({0: [0, 10]}, {0: [5, 15]}, 2),
        ({0: np.array([1, 250], np.uint8)}, {0: np.array([3, 254], np.uint64)}, 2),
        ([{0: [7]}, {0: [50]}], [{0: [50]}, {0: [7, 51]}], 1),
        ({0: []}, {0: []}, 0),
    ],
    ids=["burst", "chain", "unsigned", "segments", "silent"],
)
def test_awkward_trains(first, second, count):
    found = spikes.match(first, second, delta=5).compute()
    assert found.matches.item() == count and np.isfinite(found.agreement.item())


def test_units_are_paired_for_the_best_total_and_scored():
    train = np.arange(10) * 100
    truth = {"a": train, "b": train[:6], "c": train + 50}
    found = spikes.match(truth, {"x": train[:9], "y": train[2:], "z": [50]}, delta=1).compute()
    assert found.partner.values.tolist() == ["y", "x", None]
    np.testing.assert_allclose(found.precision, [1, 6 / 9, 0])
    np.testing.assert_allclose(found.recall, [0.8, 1, 0])
    np.testing.assert_allclose(found.accuracy, [0.8, 6 / 9, 0])
    assert spikes.match({}, truth, delta=1).compute().matches.shape == (0, 3)
    assert spikes.match(truth, {}, delta=1).compute().partner.values.tolist() == [None] * 3
