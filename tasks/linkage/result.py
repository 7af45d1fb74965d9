"""What `link` and `extend` return."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd

from shoal._errors import InputError, whole_number
from shoal.pipeline import exact
from shoal.tasks.linkage.checks import grader_for
from shoal.tasks.linkage.comparisons.roles import columns_to_show
from shoal.tasks.linkage.encoding.tables import Tables
from shoal.tasks.linkage.entities import positions
from shoal.tasks.linkage.model.fellegi_sunter import Model
from shoal.tasks.linkage.review import choose, side_by_side
from shoal.tasks.linkage.scoring import Pairs
from shoal.tasks.linkage.settings import Settings
from shoal.tasks.linkage.summary.outline import Outcome, outline_of
from shoal.tasks.linkage.summary.page import write_page


@dataclass(frozen=True, eq=False, repr=False)
class Linkage:
    """Matched records.

    Attributes
    ----------
    pairs
        A row for each match: the `left` and `right` ids and the `probability`, in the order of the
        rows. Within one table, `left` is the earlier row.
    near_misses
        The same for the other pairs with a probability of at least 0.05.
    clusters
        A row for each record, in the order of the rows: its `id` and `cluster`, and for two tables
        its `table`, "left" or "right". Clusters count from 0.
    compared
        The number of distinct pairs compared.
    threshold
        The lowest probability that counted as a match.
    model
        The learned weights.
    notes
        Sentences on anything that should temper trust in the result, or that explains an empty one.

    Notes
    -----
    The notes say not to trust a result unchecked if its own probabilities expect one error for
    every four matches, or if under 5% of the matches reach 0.99.
    """

    pairs: pd.DataFrame
    near_misses: pd.DataFrame
    clusters: pd.DataFrame
    compared: int
    threshold: float
    model: Model
    notes: tuple[str, ...]
    #: The best of the pairs under 0.05 that were kept, in which a review looks for missed matches.
    _long_shots: pd.DataFrame | None = None
    #: What it obeyed, as an `Outcome` has it.
    _labels: pd.DataFrame | None = None
    _known: int = 0

    @property
    def settings(self) -> Settings:
        """What was compared, and how."""
        return self.model.settings

    @property
    def converged(self) -> bool:
        """Whether EM stopped because its estimates had settled."""
        return self.model.converged

    def deduplicate(self, left: pd.DataFrame, right: pd.DataFrame | None = None) -> pd.DataFrame:
        """Return a row for each cluster, indexed by its number, from the tables that were linked.

        It is the cluster's fullest record, with its gaps filled from the next fullest.

        The tables must have their rows in the order in which they were linked.
        """
        tables = self._tables(left, right)
        compared = [tables.labels(*use) for use in columns_to_show(self.settings.comparisons)]
        names = {
            old: new
            for ours, theirs in compared
            if len(ours) == len(theirs)
            for new, old in zip(ours, theirs, strict=True)
        }
        names = {old: new for old, new in names.items() if new not in tables.right.columns}
        others = [frame.rename(columns=names) for frame in tables.frames[1:]]
        rows = exact.concat([left, *others], objects=True, ignore_index=True)
        rows = rows.reindex(columns=list(dict.fromkeys(chain(left, *others))))  # If one is empty.
        text = [name for name, column in rows.items() if column.dtype.kind == "O"]
        for name in text:
            is_blank = rows[name].astype("string").str.strip().eq("").fillna(False)
            rows[name] = rows[name].mask(is_blank)
        order = np.argsort(rows.isna().sum(axis=1).to_numpy(), kind="stable")
        clusters = pd.Index(self.clusters["cluster"]).take(order)
        return rows.take(order).groupby(clusters).first()

    def review(
        self, left: pd.DataFrame, right: pd.DataFrame | None = None, *, count: int = 200
    ) -> pd.DataFrame:
        """Return the `count` pairs that are most worth a look, from the tables that were linked.

        The rows have both records' values, and a blank `match`. Fill that in with yes or no, and
        pass the rows to `link` as `labels`.
        """
        tables, count = self._tables(left, right), whole_number("count", count, 1)
        scored = [x for x in (self.pairs, self.near_misses, self._long_shots) if x is not None]
        pairs = exact.concat(scored, objects=True, ignore_index=True)
        pairs = pairs[pairs["probability"] < 1]  # The rest are labelled, or beyond doubt.
        rows, first_right = _rows(pairs, self._ids(tables)), tables.records - len(tables.right)
        clusters = self.clusters["cluster"].to_numpy()[rows + np.array([[0], [first_right]])]
        chosen = choose(pairs["probability"].to_numpy(), clusters, count)
        asked = pairs.iloc[chosen].reset_index(drop=True)
        asked.insert(2, "match", pd.Series(None, asked.index, object))
        return asked.join(side_by_side(rows[:, chosen], tables, self.settings.comparisons))

    def write_summary(
        self, path: str | os.PathLike[str], left: pd.DataFrame, right: pd.DataFrame | None = None
    ) -> None:
        """Write one HTML page, which quotes records of the tables that were linked.

        It explains the doubtful pairs, which can be marked there and saved as `labels`.

        A pair without a label is doubtful if it is a match with a probability under 0.95, a near
        miss, or a match whose records ended in two clusters. The page holds up to 200 of them, and
        up to 2,000 characters of a value. It needs JavaScript, and no network.

        A pair's rows add up to its weight in log2 odds. "unused" means that the model gives a
        comparison no weight. "Unexplained" appears if the tables have changed since they were
        linked.

        The browser keeps the marks through a reload. The saved labels.csv also has the labels that
        the run was given. Read it with ``shoal.read_table("labels.csv", dtype=str).compute()``.
        """
        tables = self._tables(left, right)
        ids = self._ids(tables)
        pairs, near_misses = (
            Pairs._make([*_rows(x, ids), x["probability"].to_numpy()])
            for x in (self.pairs, self.near_misses)
        )
        found = pairs, near_misses, self.clusters["cluster"].to_numpy()
        facts = self.compared, self.threshold, self.model, self.notes, self._labels, self._known
        outline = outline_of(Outcome._make(found + facts), ids)
        grades = grader_for(self.model, tables).grade(*outline.scored_rows)
        quoted = Tables(*map(pd.DataFrame.take, tables.frames, outline.quoted_rows))
        write_page(outline, grades, quoted, path)

    def _ids(self, tables: Tables) -> list[pd.Index]:
        ids, first_right = pd.Index(self.clusters["id"]), len(tables.left)
        return [ids] if tables.single else [ids[:first_right], ids[first_right:]]

    def _tables(self, left: pd.DataFrame, right: pd.DataFrame | None) -> Tables:
        tables = Tables(left, right)
        if tables.records != len(self.clusters):
            raise InputError(
                f"The result has {len(self.clusters):,} records, and these tables "
                f"{tables.records:,}. Pass the tables that were linked."
            )
        start = 0
        for frame, name in zip(tables.frames, tables.names, strict=False):
            if _is_reordered(frame, pd.Index(self.clusters["id"].iloc[start : start + len(frame)])):
                raise InputError(f"{name} has its rows in another order than when it was linked.")
            start += len(frame)
        return tables

    def __repr__(self) -> str:
        entities = self.clusters["cluster"].nunique()
        return _described(self, len(self.pairs), len(self.clusters), entities)


@dataclass(frozen=True, eq=False, repr=False)
class WrittenLinkage:
    """Matched records that the workers have written.

    Attributes
    ----------
    pairs, near_misses, clusters
        The folders of Parquet files that hold these tables of a `Linkage`.
    records, matches, entities
        The rows of `clusters` and of `pairs`, and the number of clusters.
    largest_cluster
        Its number of records.
    compared, threshold, model, notes
        As for `Linkage`.
    """

    pairs: str
    near_misses: str
    clusters: str
    records: int
    matches: int
    entities: int
    largest_cluster: int
    compared: int
    threshold: float
    model: Model
    notes: tuple[str, ...]

    @property
    def settings(self) -> Settings:
        """What was compared, and how."""
        return self.model.settings

    @property
    def converged(self) -> bool:
        """Whether EM stopped because its estimates had settled."""
        return self.model.converged

    def __repr__(self) -> str:
        return _described(self, self.matches, self.records, self.entities)


def entities(
    found: Linkage, marked: Sequence[pd.DataFrame], written: Sequence[pd.DataFrame]
) -> pd.DataFrame:
    """Return a row for each cluster. An NA that nothing fills stays, since it may be Namibia."""
    rows = found.deduplicate(*marked)
    if not all(map(pd.DataFrame.equals, marked, written)):
        for name, column in found.deduplicate(*written).items():
            rows[name] = rows[name].where(rows[name].notna(), column)
    return rows


def _described(found: Linkage | WrittenLinkage, matches: int, records: int, entities: int) -> str:
    counts = (
        f"{type(found).__name__}: {matches:,} matches among {found.compared:,} compared pairs; "
        f"{records:,} records in {entities:,} clusters"
    )
    shape = [str(found.model.shape)] if found.model.shape else []
    return "\n".join([counts, *shape, *found.notes])


def _rows(pairs: pd.DataFrame, ids: list[pd.Index]) -> np.ndarray:
    """Return the (2, pairs) rows of named pairs."""
    sides = [("left", ids[0]), ("right", ids[-1])]
    return np.stack([positions(pd.Index(pairs[x]), own, "pairs", "clusters") for x, own in sides])


def _is_reordered(table: pd.DataFrame, ids: pd.Index) -> bool:
    """Tell whether the table has the ids, in its index or a column, but only in another order."""
    kind = pd.api.types.infer_dtype(ids)
    places = [table.index.to_flat_index(), *(column for _, column in table.items())]
    places = [pd.Index(place) for place in places if pd.api.types.infer_dtype(place) == kind]
    if kind.startswith("mixed") or any(map(ids.equals, places)):
        return False
    return any(ids.isin(place).all() for place in places)
