"""The distances that can be asked for, and the form in which each wants its frames."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shoal._errors import InputError, whole_number
from shoal.tasks.distances._dtw.kernels import steps
from shoal.tasks.distances._dtw.kernels.pairs import unit_rows
from shoal.tasks.distances._dtw.kernels.warp import NO_BAND

Metric = str | Callable[[np.ndarray, np.ndarray], float]


class FrameDistance(NamedTuple):
    #: Takes frames that it may overwrite. A frame's result must not depend on the others.
    prepare: Callable[[np.ndarray], np.ndarray]
    term: int
    finish: int
    #: The time for one dimension, against that of a product.
    effort: float
    takes_distributions: bool = False


def _directions(frames: np.ndarray) -> np.ndarray:
    if not unit_rows(frames):
        return frames
    # One more dimension takes a zero frame's cosine to -2 with any other, and far above 1 with its
    # like. Both are clamped. What it adds to other cosines is lost in rounding.
    extra = np.where(frames.any(1), -(2.0**-50), 2.0**51)
    return np.column_stack([frames, extra]).astype(frames.dtype)


def _shares(frames: np.ndarray) -> np.ndarray:
    frames /= frames.sum(1, keepdims=True)
    return frames


def _shares_and_logs(frames: np.ndarray) -> np.ndarray:
    shares = _shares(_shares(frames) + np.finfo(frames.dtype).eps)
    return np.stack([shares, np.log(shares) / 2], axis=2).reshape(len(frames), -1)


def _roots(frames: np.ndarray) -> np.ndarray:
    return np.sqrt(_shares(frames) / 2)


def _symbols(frames: np.ndarray) -> np.ndarray:
    """Number the distinct frames, so that comparing two takes one subtraction."""
    frames = frames + frames.dtype.type(0)  # Makes -0.0 and 0.0 the same bytes.
    rows = frames.view(f"V{frames[0].nbytes}") if frames.shape[1] > 1 else frames
    kinds, numbers = np.unique(rows, return_inverse=True)
    return numbers.reshape(-1, 1).astype(np.float32 if len(kinds) <= 1 << 24 else np.float64)


_DISCRETE = FrameDistance(_symbols, steps.SQUARE, steps.UNEQUAL, 0)
FRAME_DISTANCES = {
    "angular": FrameDistance(_directions, steps.PRODUCT, steps.ANGLE, 1),
    "euclidean": FrameDistance(np.asarray, steps.SQUARE, steps.ROOT, 1.5),
    "kl": FrameDistance(_shares_and_logs, steps.KULLBACK_LEIBLER, steps.AS_IT_IS, 3, True),
    "js": FrameDistance(_shares, steps.JENSEN_SHANNON, steps.AS_IT_IS, 40, True),
    "sqrt_js": FrameDistance(_shares, steps.JENSEN_SHANNON, steps.ROOT, 40, True),
    "hellinger": FrameDistance(_roots, steps.SQUARE, steps.ROOT, 1.5, True),
    "discrete": _DISCRETE,
    "edit": _DISCRETE,
}
_OTHER_NAMES = {"cosine": "angular", "kl_symmetric": "kl", "identical": "discrete"}
_PRECISIONS = ("float32", "float64", np.float32, np.float64, float)
#: Frames whose squares add up to less than this overflow no metric, even in float32.
_MODEST = 1e37


@dataclass(frozen=True)
class Method:
    """How pairs are measured."""

    metric: Metric
    normalize: bool
    band: int
    paths: bool
    dim: int
    #: The type in which frames are loaded.
    dtype: np.dtype

    @classmethod
    def checked(
        cls, metric: Any, normalize: Any, band: Any, paths: Any, dtype: Any, dim: int, own: np.dtype
    ) -> "Method":
        """Check the user's options, for frames of `dim` numbers of the type `own`."""
        if not callable(metric):
            metric = _OTHER_NAMES.get(metric, metric) if isinstance(metric, str) else repr(metric)
            if metric not in FRAME_DISTANCES:
                raise InputError(
                    f"metric must be one of {', '.join(FRAME_DISTANCES)}, or a function of two "
                    f"sequences, not {metric!r}."
                )
        for name, flag in (("normalize", normalize), ("paths", paths)):
            if not isinstance(flag, bool | np.bool_):
                raise InputError(f"{name} must be True or False, not {flag!r}.")
        warps = not callable(metric) and metric != "edit"
        if not warps and (band is not None or paths):
            raise InputError("band and paths are for DTW, not for the edit distance or a function.")
        named = isinstance(dtype, str | type | np.dtype)
        if dtype is not None and not (named and dtype in _PRECISIONS):
            raise InputError(f"dtype must be float32 or float64, not {dtype!r}.")
        if dtype is None:
            as_they_are = not warps or metric == "discrete"
            dtype = own if as_they_are else np.float32 if np.can_cast(own, "f4") else np.float64
        width = NO_BAND if band is None else min(whole_number("band", band), NO_BAND)
        return cls(metric, warps and bool(normalize), width, bool(paths), dim, np.dtype(dtype))

    @property
    def frame_distance(self) -> FrameDistance | None:
        return None if callable(self.metric) else FRAME_DISTANCES[self.metric]

    @property
    def compares_units(self) -> bool:
        return self.frame_distance is _DISCRETE

    @property
    def in_lanes(self) -> bool:
        return not (self.paths or callable(self.metric))

    @property
    def prices(self) -> tuple[float, float, float]:
        """Rough seconds for a pair, a cell, and a frame that is loaded. Only their scale counts."""
        frame = 1e-9 * self.dim
        if (distance := self.frame_distance) is None:
            return 2e-4, 2e-8 + 1e-10 * self.dim, frame
        cell = (4e-10 + 2.5e-11 * distance.effort * self.dim) * max(self.dtype.itemsize / 4, 1)
        return (2e-5, cell + 4e-9, frame) if self.paths else (4e-8, cell, frame)

    def seconds(self, one: Any, other: Any) -> np.ndarray:
        """Estimate the time for pairs of these lengths."""
        short, long = np.minimum(one, other), np.maximum(one, other)
        height = np.minimum(short, long - short + 2 * self.band + 1)
        return self.prices[0] + self.prices[1] * long * height

    @property
    def _largest(self) -> float:
        """The size up to which a frame's sum, or that of its squares, cannot overflow."""
        most = float(np.finfo(np.float64 if self.metric == "angular" else self.dtype).max)
        squared = self.metric in ("angular", "euclidean")
        return math.sqrt(most / self.dim) / 2 if squared else most / self.dim

    def problem_with(self, frames: np.ndarray) -> str | None:
        """Say what makes these frames unfit, if anything does."""
        if (distance := self.frame_distance) is None:
            return None
        # The sum of squares is the quickest test, and nearly always settles both questions.
        if not (frames.dtype.char in "fd" and float(np.vdot(frames, frames)) < _MODEST):
            if not np.isfinite(frames).all():
                return "holds NaN or infinity"
            if distance is not _DISCRETE and float(np.abs(frames).max()) > self._largest:
                return f"has a number too large for the metric {self.metric!r} in {self.dtype}"
        if distance.takes_distributions and ((frames < 0).any() or not frames.any(1).all()):
            return (
                f"has a negative number or a frame of zeros, and the metric {self.metric!r} is for "
                "probabilities. Apply exp or softmax to log-probabilities"
            )
        return None
