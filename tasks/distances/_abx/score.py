"""The outcome of an ABX task, and ways to average it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from shoal._errors import InputError

Levels = Sequence[str | Sequence[str]]


@dataclass(frozen=True, eq=False, repr=False)
class Score:
    """How well the features tell categories apart.

    Attributes
    ----------
    cells : DataFrame
        A row a cell: `<on>_1` of A and X, `<on>_2` of B, `<across>_1` of A and B, `<across>_2` of
        X, the `by` columns, `score` from 0 to 1, and `n`, the number of triplets.
    on : str
        The label that was to be told apart.
    by, across : tuple of str
        The task's other labels.
    """

    cells: pd.DataFrame
    on: str
    by: tuple[str, ...]
    across: tuple[str, ...]

    @property
    def error(self) -> float:
        """The mean over cells of 1 - score. Chance is 0.5."""
        return self.average()

    @property
    def n_triplets(self) -> int:
        """The number of triplets in all the cells."""
        return int(self.cells["n"].sum())

    def average(self, levels: Levels = (), *, weighted: bool = False) -> float:
        """Return the error, averaged in a stated order.

        Parameters
        ----------
        levels : list, optional
            The `by` and `across` columns to average out, first to last. A level may be a tuple of
            columns, and `<across>_1` or `<across>_2` is one side of a column. What is then left, at
            least the pairs of categories, is averaged last.
        weighted : bool
            Count each triplet the same, in place of each cell. The order then makes no difference.
        """
        steps = columns_of(levels, self.by, self.across, weighted)
        if weighted:
            return float(((1 - self.cells["score"]) * self.cells["n"]).sum() / self.n_triplets)
        table = self.cells.drop(columns="n")
        for step in steps:
            kept = [name for name in table.columns if name not in (*step, "score")]
            table = table.groupby(kept, observed=True, as_index=False)["score"].mean()
        return float((1 - table["score"]).mean())

    def __repr__(self) -> str:
        return f"<Score on {self.on!r}: error {self.error:.4%} over {len(self.cells):,} cells>"


def columns_of(
    levels: Any, by: Sequence[str], across: Sequence[str], weighted: bool
) -> list[list[str]]:
    """Return the columns of the cells that each level averages out, or refuse the levels."""
    levels = [levels] if isinstance(levels, str) else list(levels)
    if levels and weighted:
        raise InputError("A weighted average has no order. Give either levels or weighted.")
    sides = {name: [f"{name}_1", f"{name}_2"] for name in across}
    meanings = {name: [name] for name in (*by, *(n for both in sides.values() for n in both))}
    meanings = sides | meanings
    steps, gone = [], set[str]()
    for level in levels:
        step = []
        for name in [level] if isinstance(level, str) else level:
            if name not in meanings:
                choices = ", ".join(meanings) or "none"
                raise InputError(f"Cannot average over {name!r}. The task's columns are {choices}.")
            if gone.issuperset(meanings[name]):
                raise InputError(f"{name!r} is averaged over twice.")
            step += meanings[name]
            gone.update(meanings[name])
        steps.append(step)
    return steps
