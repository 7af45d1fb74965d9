"""Edges as the readers give them. Plain numbers get from here to a result without pandas."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

#: The nodes' ids, in order: int64, or an index of any type.
Ids: TypeAlias = "np.ndarray | pd.Index"

#: The names by which a header says which columns are the source and the target.
END_NAMES = (("source", "target"), ("src", "dst"), ("from", "to"), ("source", "destination"))


class Edges(NamedTuple):
    """Edges between positions in `nodes`."""

    nodes: pd.Index
    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray | None
    #: The currency or the percent sign that a file's weights had.
    unit: str = ""


class Pairs(NamedTuple):
    """The same, with both ends in one word, as `adjacency.from_pairs` takes them."""

    nodes: Ids
    pairs: np.ndarray
    weights: np.ndarray | None


def node_index(ids: Ids) -> pd.Index:
    import pandas as pd

    return pd.Index(ids, name="node", copy=False) if isinstance(ids, np.ndarray) else ids
