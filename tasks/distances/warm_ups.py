"""The kernels of DTW and ABX, to be loaded or compiled while a command reads its input."""

import numpy as np

from shoal.tasks._jit import prepare, warm_up
from shoal.tasks.distances._abx.kernels import tally
from shoal.tasks.distances._dtw.blocks import Block, cut_pairs
from shoal.tasks.distances._dtw.metrics import Method
from shoal.tasks.distances._dtw.task import measure_block
from shoal.tasks.distances.io.features import Features
from shoal.tasks.distances.io.segments import Segments


def prepare_measures(features: Features, dtype: str | None, triplets: bool) -> None:
    kinds = [dtype] if dtype else [x.frames.dtype for x in features._catalog.recordings.values()]
    measures = warm_float32 if all(np.can_cast(x, "f4") for x in set(kinds)) else warm_float64
    prepare(warm_blocks, *[warm_triplets] * triplets, measures)


@warm_up
def warm_blocks() -> None:
    _pair(np.float32, paths=False)


@warm_up
def warm_triplets() -> None:
    none = np.zeros(0, np.int64)
    tally(np.zeros(0), np.zeros(0), none, none, none, none, none, none)


@warm_up
def warm_paths() -> None:
    for dtype in np.float32, np.float64:
        measure_block(*_pair(dtype, paths=True))


@warm_up
def warm_float64() -> None:
    measure_block(*_pair(np.float64, paths=False))


@warm_up
def warm_float32() -> None:
    measure_block(*_pair(np.float32, paths=False))


def _pair(dtype: type, paths: bool) -> tuple[Block, Segments, Method]:
    segments = Segments.whole([np.ones((1, 1), dtype)] * 2, "ab")
    method = Method.checked("angular", True, None, paths, None, 1, np.dtype(dtype))
    blocks, _ = cut_pairs(np.array([0]), np.array([1]), segments.lengths, method)
    return blocks[0], segments, method
