"""ABXpy's task, distance, score and result files, in the current layout and the older one."""

import os
import pickletools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from shoal._atomic import atomic_write
from shoal._errors import InputError
from shoal.pipeline.io.damage import reading
from shoal.pipeline.io.tables import write_table
from shoal.tasks.distances.io.arrays import stamp_of
from shoal.tasks.distances.io.hdf5 import dataset, open_hdf5, text_of
from shoal.tasks.distances.io.items import PLACE, checked_items

Path = str | os.PathLike[str]

_TRIPLETS_AT_ONCE = 1 << 20


class _Block(NamedTuple):
    """The items that share their `by` labels."""

    name: str
    #: A pair's code is `a + base * x`.
    base: int
    first_item: int
    pairs: slice
    #: In the older layout, where each block has its own dataset, they begin at 0.
    triplets: slice


class AbxpyTask:
    """The items and pairs of an ABXpy task file. Nothing in it is unpickled.

    The methods take `distances`: a number for each of `pairs`, as `dtw` gives them.

    Parameters
    ----------
    path : str or path

    Attributes
    ----------
    items : DataFrame
        `file`, `onset` and `offset`, for `Features.cut`.
    pairs : (n, 2) array
        Positions in `items`, of A or B and then X, in the order of the file.

    Notes
    -----
    Each file that is written is whole or absent:

    - A distance file has float64 (pairs, 1) in ``distances/data``, or in the older layout in
      ``distances/<by>``. Its attribute `done` is set last.
    - A score file has int8 (triplets, 1) in ``scores``, or in the older layout in ``scores/<by>``.
    - In a result file, unlike in ABXpy's, a label that starts with =, +, - or @ gets a leading
      apostrophe, and one with a comma is quoted.
    """

    def __init__(self, path: Path) -> None:
        with reading(f"{path} as an ABXpy task"), open_hdf5(path) as file:
            table, self.pairs, self._blocks = _read(file)
            self._older = "bys" not in file
        self.items = checked_items(table, path)
        self._path = os.path.abspath(path)
        self._stamp = stamp_of(self._path)

    @property
    def n_triplets(self) -> int:
        """The number of triplets in the task."""
        return sum(block.triplets.stop - block.triplets.start for block in self._blocks)

    def __repr__(self) -> str:
        return f"<AbxpyTask: {len(self.pairs):,} pairs, {self.n_triplets:,} triplets>"

    def write_distances(self, distances: Any, path: Path) -> None:
        """Write the distance file, in the task's own layout."""
        column = self._checked(distances)[:, None]
        with _writing(self._output(path)) as file:
            file.attrs["done"] = False
            group = file.create_group("distances")
            if self._older:
                group.update({block.name: column[block.pairs] for block in self._blocks})
            else:
                group["data"] = column
            file.flush()
            file.attrs["done"] = True

    def write_scores(self, distances: Any, path: Path) -> None:
        """Write the score file: 1 for each triplet where A is nearer, 0 for a tie, and else -1."""
        distances = self._checked(distances)
        with _writing(self._output(path)) as file:
            if self._older:
                sizes = {f"scores/{block.name}": block.triplets.stop for block in self._blocks}
            else:
                sizes = {"scores": max(block.triplets.stop for block in self._blocks)}
            for name, size in sizes.items():
                file.create_dataset(name, (size, 1), np.int8)
            for _, block, rows, scores in self._scores(distances):
                file[f"scores/{block.name}" if self._older else "scores"][rows] = scores[:, None]

    def results(self, distances: Any) -> pd.DataFrame:
        """Return the cells: the task's regressors, `by`, `score` and `n`."""
        parts = []
        for task, block, rows, scores in self._scores(self._checked(distances)):
            with reading(self._path):
                parts.append(_tallied(task[f"regressors/{block.name}"], block, rows, scores))
        table = pd.concat(parts, ignore_index=True)
        labels = [name for name in table.columns if name not in ("by", "score", "n")]
        # A cell may have been tallied in several pieces.
        table = table.groupby([*labels, "by"], sort=False, as_index=False, dropna=False).sum()
        return table.assign(score=(table["score"] / table["n"] + 1) / 2)

    def write_results(self, distances: Any, path: Path) -> pd.DataFrame:
        """Write `results` as ABXpy does, with tabs whatever the file's name, and return them."""
        table = self.results(distances)
        write_table(table, self._output(path), delimiter="\t")
        return table

    def _output(self, path: Path) -> Path:
        if os.path.realpath(path) == os.path.realpath(self._path):
            raise InputError(f"{path} is the task file, and would be overwritten. Name another.")
        return path

    def _checked(self, distances: Any) -> np.ndarray:
        values, count = np.asarray(distances), len(self.pairs)
        if values.dtype.kind not in "iuf" or values.shape not in ((count,), (count, 1)):
            raise InputError(
                f"The task has {count:,} pairs, and the distances are {values.dtype} of "
                f"the shape {values.shape}."
            )
        if np.isnan(values).any():
            raise InputError(f"The distance of pair {np.isnan(values).argmax()} is NaN.")
        return values.astype(np.float64, copy=False).ravel()

    def _scores(self, distances: np.ndarray) -> Iterator[tuple[Any, _Block, slice, np.ndarray]]:
        """Yield the open task, a block, some rows of its triplets, and their scores."""
        with reading(self._path), open_hdf5(self._path) as task:
            if stamp_of(self._path) != self._stamp:
                raise ValueError("it has changed since it was first read")
            for block in self._blocks:
                pairs = self.pairs[block.pairs].astype(np.int64) - block.first_item
                codes = pairs[:, 0] + block.base * pairs[:, 1]
                order = np.argsort(codes, kind="stable")
                codes, own = codes[order], distances[block.pairs][order]
                listed = dataset(task, f"triplets/{block.name}" if self._older else "triplets/data")
                for begin in range(block.triplets.start, block.triplets.stop, _TRIPLETS_AT_ONCE):
                    rows = slice(begin, min(begin + _TRIPLETS_AT_ONCE, block.triplets.stop))
                    triplets = listed[rows].astype(np.int64)
                    wanted = triplets[:, :2] + block.base * triplets[:, 2:]
                    found = np.minimum(codes.searchsorted(wanted), len(codes) - 1)
                    if (codes[found] != wanted).any():
                        raise ValueError(f"a triplet of {block.name} needs a pair that it lacks")
                    to_a, to_b = own[found].T
                    yield task, block, rows, (to_a < to_b).astype(np.int8) - (to_a > to_b)


def _read(file: Any) -> tuple[pd.DataFrame, np.ndarray, list[_Block]]:
    """Return a task's items, pairs and blocks."""
    if lacking := [key for key in ("feat_dbs", "unique_pairs", "triplets") if key not in file]:
        raise ValueError(f"it has no {lacking[0]!r}")
    blocks, tables, pairs, items, done = [], [], [], 0, 0
    for name, base, codes, triplets in _layout(file):
        tables.append(_item_columns(dataset(file, f"feat_dbs/{name}/table")))
        count = len(tables[-1][0])
        x, a = np.divmod(codes.astype(np.int64).ravel(), max(base, 1))
        if base < 1 or (len(x) and (x.min() < 0 or max(x.max(), a.max()) >= count)):
            raise ValueError(f"the pairs of {name} name items that it lacks")
        pairs.append((np.column_stack([a, x]) + items).astype(np.int32))
        blocks.append(_Block(name, base, items, slice(done, done + len(x)), triplets))
        items, done = items + count, done + len(x)
    if not done:
        raise ValueError("it has no pairs")
    if "bys" in file and done != len(file["unique_pairs/data"]):
        raise ValueError("some of its pairs belong to no block")
    columns = map(np.concatenate, zip(*tables, strict=True))
    return pd.DataFrame(dict(zip(PLACE, columns, strict=True))), np.concatenate(pairs), blocks


def _layout(file: Any) -> Iterator[tuple[str, int, np.ndarray, slice]]:
    """Yield each block's name, base, pairs' codes and rows of triplets, in the pairs' order."""
    pairs = file["unique_pairs"]
    if "bys" not in file:
        for name in sorted(name for name in pairs.attrs if name in pairs):
            rows = slice(0, len(dataset(file, f"triplets/{name}")))
            yield name, int(pairs.attrs[name]), dataset(pairs, name)[...], rows
        return
    codes, done = dataset(pairs, "data")[...], 0
    ranges = dataset(file, "triplets/by_index")[...].tolist()
    names, total = dataset(file, "bys")[...], len(dataset(file, "triplets/data"))
    if len(set(names)) < len(names):
        raise ValueError("it lists a block twice")
    for name, (first, last) in zip(map(text_of, names), ranges, strict=True):
        base, begin, end = pairs.attrs[name].tolist()
        if not (done == begin <= end <= len(codes) and 0 <= first <= last <= total):
            raise ValueError(f"the rows of the block {name} do not fit the file")
        yield name, base, codes[begin:end], slice(first, last)
        done = end


def _item_columns(table: Any) -> list[np.ndarray]:
    """Return the file, onset and offset of a table that pandas wrote, in blocks of one type."""
    rows = table[...]
    columns: dict[str, np.ndarray] = {}
    for field in set(rows.dtype.names) - {"index"}:
        # A pickled list of names. Its instructions are only listed, never run.
        instructions = pickletools.genops(bytes(table.attrs[f"{field}_kind"]))
        names = [text_of(word) for _, word, _ in instructions if isinstance(word, str | bytes)]
        columns |= dict(zip(names, rows[field].reshape(len(rows), len(names)).T, strict=True))
    return [_texts(columns["file"]), *(columns[name].astype(np.float64) for name in PLACE[1:])]


def _tallied(regressors: Any, block: _Block, rows: slice, scores: np.ndarray) -> pd.DataFrame:
    """Return these triplets' cells, each with the sum of its scores."""
    first = block.triplets.start
    within = slice(rows.start - first, rows.stop - first)
    codes = dataset(regressors, "indexed_data")[within].astype(np.int64)
    names = [text_of(name) for name in dataset(regressors, "indexed_datasets")[...]]
    values = [dataset(regressors, f"indexes/{name}")[...].ravel() for name in names]
    sizes = [len(own) for own in values]
    cells, members = np.unique(np.ravel_multi_index(codes.T, sizes), return_inverse=True)
    table: dict[str, Any] = {
        name: _texts(own)[positions]
        for name, own, positions in zip(names, values, np.unravel_index(cells, sizes), strict=True)
    }
    totals = {"score": np.bincount(members, scores), "n": np.bincount(members)}
    return pd.DataFrame(table | {"by": block.name} | totals)


def _texts(values: np.ndarray) -> np.ndarray:
    return np.array([text_of(value) for value in values.tolist()], "O")


@contextmanager
def _writing(path: Path) -> Iterator[Any]:
    import h5py

    with atomic_write(path) as content, h5py.File(content, "w") as file:
        yield file
