"""Each query's neighbours among the logged contexts. They are exact, and ties go by row."""

from typing import NamedTuple

import numpy as np

from shoal.tasks._jit import frozen
from shoal.tasks.bandits import kernels

#: SciPy's, without those that scale by the data that they are given, and so by the batch.
METRICS = (
    *("euclidean", "braycurtis", "canberra", "chebyshev", "cityblock", "correlation", "cosine"),
    *("hamming", "jaccard", "sqeuclidean"),
)
#: A batch's rough distances to this many contexts stay in the cache.
_TILE = 32 * kernels.RUN
_MOST_QUERIES, _MOST_CELLS = 256, 1 << 23


class Sketch(NamedTuple):
    """The contexts in float32, where a matrix product rules most of them out quickly."""

    centre: np.ndarray
    scale: float
    #: (tiles, features + 1, _TILE). Its last feature is the squared length, less rounding's share.
    tiles: np.ndarray


class Neighbourhood(NamedTuple):
    nearest: int | None
    radius: float | None
    metric: str
    sketch: Sketch | None

    def batch_size(self, contexts: int) -> int:
        """Return how many queries to take at once, so that their neighbours fit in memory."""
        cells = min(self.nearest, contexts) if self.nearest and self.sketch else contexts
        return max(1, min(_MOST_QUERIES, _MOST_CELLS // max(cells, 1)))

    def of(self, queries: np.ndarray, contexts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (query, row) pairs as two arrays, in sorted order."""
        count = min(self.nearest or 0, len(contexts))
        if not len(contexts):
            return np.zeros(0, np.int64), np.zeros(0, np.int64)
        if self.sketch:
            rows, within = self._sift(self.sketch, queries, contexts, count)
            if count:
                return np.arange(len(queries)).repeat(count), np.sort(rows).ravel()
        else:
            from scipy.spatial.distance import cdist

            distances = cdist(queries, contexts, self.metric)
            within = _smallest(distances, count) if count else distances <= self.radius
        return np.divmod(np.flatnonzero(within), len(contexts))

    def _sift(
        self, sketch: Sketch, queries: np.ndarray, contexts: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        scaled = (queries - sketch.centre) * sketch.scale
        far = np.abs(scaled).max(axis=1) > 1e15  # Beyond float32, so every row is measured.
        scaled[far] = 0
        slack = np.where(far, np.inf, 1e-30 - _squares(scaled))
        left = np.column_stack([-2 * scaled, np.ones(len(scaled))]).astype(np.float32)
        distances = np.full((len(queries), count or 1), np.inf if count else self.radius)
        rows = np.zeros(distances.shape, np.int64)
        within = np.zeros((len(queries), 0 if count else len(contexts)), bool)
        rough = np.empty((len(queries), _TILE), np.float32)
        given = (rough, slack, sketch.scale, frozen(queries), frozen(contexts))
        for number, tile in enumerate(sketch.tiles):
            np.matmul(left, tile, out=rough)
            kernels.sift(*given, number * _TILE, distances, rows, within)
        return rows, within


def sketch_of(contexts: np.ndarray) -> Sketch:
    centre = contexts.sum(axis=0) / max(len(contexts), 1)
    scaled = contexts - centre
    scale = 1 / max(np.abs(scaled).max(initial=0), 1e-100)
    scaled *= scale
    padded = np.zeros((-(-len(scaled) // _TILE) * _TILE, scaled.shape[1] + 1), np.float32)
    padded[: len(scaled), :-1], padded[: len(scaled), -1] = scaled, _squares(scaled)
    tiles = padded.reshape(-1, _TILE, padded.shape[1]).transpose(0, 2, 1)
    return Sketch(centre, float(scale), np.ascontiguousarray(tiles))


def _squares(rows: np.ndarray) -> np.ndarray:
    """Return squared lengths, lowered by more than float32 can add to a squared distance."""
    return np.einsum("ij,ij->i", rows, rows) * (1 - (rows.shape[1] + 8) * 2.0**-22)


def _smallest(distances: np.ndarray, count: int) -> np.ndarray:
    """Mark each row's smallest. A NaN, such as the cosine of a zero vector, is never one."""
    last = np.partition(distances, count - 1)[:, count - 1, None]
    last[np.isnan(last)] = np.inf
    nearer, tied = distances < last, distances == last
    room = count - nearer.sum(axis=1, keepdims=True)
    return nearer | (tied & (tied.cumsum(axis=1, dtype=np.int32) <= room))
