"""What `link` returns."""

from collections.abc import Hashable
from dataclasses import dataclass

import pandas as pd

from shoal.tasks.linkage.blocking import Block
from shoal.tasks.linkage.comparisons import Comparison
from shoal.tasks.linkage.model import Model


@dataclass(frozen=True)
class Settings:
    """The comparisons and blocking rules of a run, given or chosen. Both can be passed to `link`.

    `left_out` has the reason for each column that the automatic choice passed over.
    """

    comparisons: tuple[Comparison, ...]
    blocking: tuple[Block, ...]
    left_out: dict[Hashable, str]


@dataclass(frozen=True, eq=False, repr=False)
class Linkage:
    """Matched records.

    Attributes
    ----------
    pairs
        A row for each match: the `left` and `right` ids and the `probability`, in the order of the
        rows. Within one table, `left` is the earlier row.
    clusters
        A row for each record: its `id` and `cluster`, and for two tables its `table`, "left" or
        "right". Records that a chain of matches joins share a cluster. Clusters count from 0.
    compared
        The number of distinct pairs compared.
    model
        The learned weights.
    settings
        What was compared, and how.
    notes
        Sentences on anything that should temper trust in the result, or that explains an empty one.
    """

    pairs: pd.DataFrame
    clusters: pd.DataFrame
    compared: int
    model: Model
    settings: Settings
    notes: tuple[str, ...]

    @property
    def converged(self) -> bool:
        """Whether EM stopped because its estimates had settled."""
        return self.model.converged

    def __repr__(self) -> str:
        counts = (
            f"Linkage: {len(self.pairs):,} matches among {self.compared:,} compared pairs; "
            f"{len(self.clusters):,} records in {self.clusters['cluster'].nunique():,} clusters"
        )
        return "\n".join([counts, *self.notes])
