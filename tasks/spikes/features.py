"""Transformers from waveforms of shape (spikes, samples, channels) to features."""

import warnings
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from shoal import pipeline
from shoal._errors import InputError, one_of, real_number, whole_number
from shoal.pipeline import Job, exact

_BATCH_VALUES = 1 << 20
# The fit and the mask grow with the squares of these.
_MOST_SAMPLES, _MOST_CHANNELS = 10_000, 30_000


class Axes(NamedTuple):
    """One channel's fit."""

    mean: np.ndarray
    components: np.ndarray
    #: Why the channel gives zeros, if it does.
    problem: str = ""


class _ByChannel(TransformerMixin, BaseEstimator):
    """Gives the same number of features for each channel, side by side."""

    def fit_transform(self, X: Any, y: Any = None, **options: Any) -> np.ndarray:
        """Fit with the options of `compute`, and transform with all of them but the checkpoint."""
        return self.fit(X, **options).transform(X, **options | {"checkpoint": None})

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the columns' names, such as "channel3_0". `input_features` is not used."""
        check_is_fitted(self)
        channels, features = self.feature_mask_.shape
        each = range(features // channels)
        return np.array([f"channel{c}_{n}" for c in range(channels) for n in each], object)

    def _remember(self, waveforms: np.ndarray, per_channel: int) -> None:
        self.waveform_shape_ = waveforms.shape[1:]
        self.feature_mask_ = np.eye(waveforms.shape[2], dtype=bool).repeat(per_channel, axis=1)

    def _like_the_fit(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        waveforms = _waveforms(X)
        if waveforms.shape[1:] != self.waveform_shape_:
            raise InputError(
                f"The waveforms have (samples, channels) of {waveforms.shape[1:]}, and those of "
                f"the fit had {self.waveform_shape_}."
            )
        return waveforms


class ChannelPCA(_ByChannel):
    """Principal components of each channel, fitted by a task for each.

    Parameters
    ----------
    n_components
        For each channel. Channel c has the columns from c * n_components on.
    select : "all", "threshold" or "peak_channel"
        The spikes to which a channel is fitted: all; those whose absolute value at `peak` is above
        `threshold` on this channel; or those for which it is largest on this channel.
    peak
        The number of samples before the peak.
    threshold
        Only for select="threshold".
    center
        Subtract the mean waveform. Without that, this is a truncated SVD.

    Attributes
    ----------
    components_ : (channels, n_components, samples) array
        Each one's largest loading is positive.
    mean_ : (channels, samples) array
        What is subtracted before projecting.
    feature_mask_ : (channels, features) array
        True where a feature comes from a channel.
    skipped_channels_ : dict
        The reason for each channel that gives only zeros.
    waveform_shape_ : tuple
        The (samples, channels) of the fit.

    Notes
    -----
    A channel is skipped if it has a value that is not finite, or no more than `n_components` spikes
    to fit.
    """

    def __init__(
        self,
        n_components: int = 3,
        *,
        select: str = "all",
        peak: int | None = None,
        threshold: float | None = None,
        center: bool = True,
    ) -> None:
        self.n_components = n_components
        self.select = select
        self.peak = peak
        self.threshold = threshold
        self.center = center

    def fit(self, X: Any, y: Any = None, **options: Any) -> Self:
        """Fit each channel, with the options of `compute`."""
        waveforms = _waveforms(X)
        means, components, problems = zip(*self._job(waveforms).compute(**options), strict=True)
        self.mean_, self.components_ = np.array(means), np.array(components)
        self.skipped_channels_ = {n: problem for n, problem in enumerate(problems) if problem}
        self._remember(waveforms, self.n_components)
        if skipped := self.skipped_channels_:
            channel, problem = next(iter(skipped.items()))
            warnings.warn(
                f"{len(skipped)} of {len(problems)} channels give zeros: see skipped_channels_. "
                f"Channel {channel} has {problem}.",
                stacklevel=2,
            )
        return self

    def transform(self, X: Any, **options: Any) -> np.ndarray:
        """Project every spike. float32 waveforms give float32 features, and others float64."""
        waveforms = self._like_the_fit(X)
        return pipeline.map_batches(
            _project,
            waveforms,
            batch_size=max(1, _BATCH_VALUES // self.mean_.size),
            shared={"means": self.mean_, "components": self.components_},
            name="spikes_project",
            releases_gil=True,
        ).compute(**options)

    def _job(self, waveforms: np.ndarray) -> Job:
        _, samples, channels = waveforms.shape
        count = whole_number("n_components", self.n_components, 1)
        if samples > _MOST_SAMPLES:
            raise InputError(
                f"A waveform has {samples:,} samples, over the limit of {_MOST_SAMPLES:,}. The "
                "axes must be (spikes, samples, channels)."
            )
        if count > samples:
            raise InputError(f"n_components is {count}, but a waveform has {samples} samples.")
        return pipeline.map(
            _fit_channel,
            [waveforms[:, :, channel] for channel in range(channels)],
            list(self._selected(waveforms).T),
            shared={"count": count, "center": bool(self.center)},
            name="spikes_pca",
            releases_gil=True,
        )

    def _selected(self, waveforms: np.ndarray) -> np.ndarray:
        """Return, for each spike and channel, whether the spike is used in the channel's fit."""
        one_of("select", self.select, ("all", "threshold", "peak_channel"))
        if self.threshold is not None and self.select != "threshold":
            raise InputError('A threshold is used only with select="threshold".')
        if self.select == "all":
            return np.ones(waveforms.shape[::2], bool)
        # As floats, because the absolute value of the lowest integer is negative.
        heights = np.abs(waveforms[:, _peak(self.peak, waveforms)].astype(np.float64))
        if self.select == "threshold":
            return heights > real_number("threshold", self.threshold, 0)
        heights[~np.isfinite(heights)] = -1  # A broken channel must not claim the spikes.
        return heights.argmax(axis=1)[:, None] == np.arange(heights.shape[1])


class PeakFeatures(_ByChannel):
    """Each channel's value at the peak.

    Parameters
    ----------
    peak
        The number of samples before the peak.

    Attributes
    ----------
    feature_mask_, waveform_shape_
        As for `ChannelPCA`.
    """

    def __init__(self, peak: int) -> None:
        self.peak = peak

    def fit(self, X: Any, y: Any = None, **options: Any) -> Self:
        """Note the waveforms' shape. There is no work for the options of `compute` to steer."""
        waveforms = _waveforms(X)
        _peak(self.peak, waveforms)
        self._remember(waveforms, 1)
        return self

    def transform(self, X: Any, **options: Any) -> np.ndarray:
        """Return a copy of `X[:, peak, :]`."""
        waveforms = self._like_the_fit(X)
        return waveforms[:, _peak(self.peak, waveforms)].copy()


def _waveforms(X: Any) -> np.ndarray:
    wanted = "The waveforms must be numbers of shape (spikes, samples, channels)"
    X = exact.unmasked(X, "X")
    try:
        array = np.asarray(X)
    except ValueError as error:
        raise InputError(f"{wanted}: {error}") from None
    if array.ndim != 3 or array.dtype.kind not in "iuf" or 0 in array.shape[1:]:
        raise InputError(f"{wanted}, not {array.dtype} of shape {array.shape}.")
    if array.shape[2] > _MOST_CHANNELS:
        raise InputError(f"{wanted}, with at most {_MOST_CHANNELS:,} channels, not {array.shape}.")
    return array


def _peak(peak: Any, waveforms: np.ndarray) -> int:
    index = whole_number("peak, the number of samples before the peak,", peak)
    if index >= waveforms.shape[1]:
        raise InputError(f"peak is {index}, but a waveform has {waveforms.shape[1]} samples.")
    return index


def _fit_channel(channel: np.ndarray, selected: np.ndarray, count: int, center: bool) -> Axes:
    samples = channel.shape[1]
    channel = np.ascontiguousarray(channel)  # One pass over the strided slice.
    blank = Axes(np.zeros(samples), np.zeros((count, samples)))
    if not np.isfinite(channel).all():
        return blank._replace(problem="values that are not finite")
    rows = channel[selected].astype(np.float64, copy=False)
    if len(rows) <= count:
        return blank._replace(problem=f"only {len(rows)} spikes to fit")
    mean = rows.mean(axis=0) if center else blank.mean
    rows -= mean
    components = np.linalg.eigh(rows.T @ rows)[1].T[::-1][:count]
    largest = components[np.arange(count), np.abs(components).argmax(axis=1)]
    return Axes(mean, components * np.sign(largest)[:, None])


def _project(waveforms: np.ndarray, means: np.ndarray, components: np.ndarray) -> np.ndarray:
    channels, count, _ = components.shape
    dtype = np.float32 if waveforms.dtype == np.float32 else np.float64
    features = np.zeros((len(waveforms), channels, count), dtype)
    for channel in np.flatnonzero(components.any(axis=(1, 2))):
        features[:, channel] = (waveforms[:, :, channel] - means[channel]) @ components[channel].T
    pipeline.count(spikes=len(waveforms))
    return features.reshape(len(waveforms), channels * count)
