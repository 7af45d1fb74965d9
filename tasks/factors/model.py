"""All that a fit leaves behind."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from shoal.tasks.factors.data.ids import labelled, locate
from shoal.tasks.factors.kernels.arrays import Rows
from shoal.tasks.factors.settings import Settings


class Side(NamedTuple):
    """The users or the items."""

    #: "user" or "item".
    kind: str
    factors: np.ndarray
    #: None after a fit on a bare matrix.
    ids: pd.Index | None = None
    #: After a fit with features: a row of weights for each and for the constant, and their names.
    weights: np.ndarray | None = None
    feature_names: list[str] | None = None

    @property
    def known(self) -> pd.Index:
        """What the user calls each row: its id, or its position."""
        return pd.RangeIndex(len(self.factors)) if self.ids is None else self.ids

    def is_position(self, wanted: Any) -> bool:
        """Tell a single row of a model that has no ids, which needs no look-up."""
        is_number = self.ids is None and type(wanted) in (int, np.int64)
        return is_number and 0 <= wanted < len(self.factors)

    def rows_of(self, wanted: Any) -> np.ndarray:
        """Return the position of one user or item, with no dimension, or those of many or all."""
        if wanted is None:
            return np.arange(len(self.factors))
        return (
            np.array(wanted) if self.is_position(wanted) else locate(wanted, self.known, self.kind)
        )

    def shown_factors(self) -> Any:
        if self.ids is None:
            return self.factors
        labels = {self.kind: self.ids, "factor": np.arange(self.factors.shape[1])}
        return labelled(f"{self.kind}_factors", self.factors, labels)


class Model(NamedTuple):
    settings: Settings
    users: Side
    items: Side
    #: The confidences that the factors were solved from, by user.
    seen: Rows
    losses: tuple[float, ...]

    @property
    def has_ids(self) -> bool:
        return self.users.ids is not None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.users.factors), len(self.items.factors)

    def seen_matrix(self) -> Any:
        return self.seen.matrix(len(self.items.factors))
