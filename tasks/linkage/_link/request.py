"""The checked arguments of `link`, and what follows from them and a sample of the tables."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from shoal._errors import InputError, one_of, whole_number
from shoal.pipeline.io.tables import find_column
from shoal.tasks.linkage import checks
from shoal.tasks.linkage._link.decide import MatchRules, floor_for
from shoal.tasks.linkage._link.labels import Labels, read_labels
from shoal.tasks.linkage._link.train import stride_for
from shoal.tasks.linkage.auto.blocking import choose_blocking
from shoal.tasks.linkage.auto.census import Census
from shoal.tasks.linkage.auto.comparisons import Draft, choose_comparisons, draft_comparisons
from shoal.tasks.linkage.blocking.rules import Block, Key, Rule, as_rules
from shoal.tasks.linkage.comparisons.definitions import Comparison, Date, labelled
from shoal.tasks.linkage.comparisons.kinds import kinds_of
from shoal.tasks.linkage.encoding.tables import Tables
from shoal.tasks.linkage.entities import CLUSTERINGS, MATCHINGS
from shoal.tasks.linkage.model import em
from shoal.tasks.linkage.model.fellegi_sunter import Model
from shoal.tasks.linkage.settings import Settings

JOB_NAME = "linkage_link"


@dataclass(kw_only=True)
class Request:
    """The arguments of `link` but for the tables. `single` says that there is only one."""

    single: bool
    id: Hashable
    ignore: Any
    comparisons: Any
    blocking: Any
    model: Model | None
    labels: pd.DataFrame | None
    learn: str
    threshold: float
    clustering: str
    one_to_one: bool | str
    max_pairs: int | None
    max_iterations: int
    seed: int

    def __post_init__(self) -> None:
        self.threshold = checks.checked_threshold(self.threshold)
        one_of("learn", self.learn, ["em", "labels"])
        one_of("clustering", self.clustering, CLUSTERINGS)
        one_of("one_to_one", self.one_to_one, [False, True, *MATCHINGS])
        self.max_iterations = whole_number("max_iterations", self.max_iterations, 1)
        self.seed = whole_number("seed", self.seed)
        if self.max_pairs is not None:
            whole_number("max_pairs", self.max_pairs)
        if not isinstance(self.id, Hashable):
            raise InputError(f"id takes one column's name, not {self.id!r:.60}.")
        if self.model is not None:
            self._take_from(self.model)
        if self.one_to_one and self.single:
            raise InputError("One-to-one matching needs two tables.")
        if self.comparisons is not None:
            self.comparisons = tuple(labelled(self.comparisons).values())
        if self.blocking is not None:
            self.blocking = as_rules(self.blocking)

    def _take_from(self, model: Model) -> None:
        checks.check_model(model)
        if self.comparisons is not None or self.learn != "em":
            raise InputError("A model has its comparisons, and has learned. Pass it without them.")
        self.comparisons = model.settings.comparisons
        self.one_to_one = self.one_to_one or model.one_to_one
        self.blocking = model.settings.blocking if self.blocking is None else self.blocking

    def check_names(self, tables: Tables) -> None:
        """Refuse the columns that are named but absent, or that may not be evidence."""
        given = Settings(self.comparisons or (), self.blocking or ())
        checks.check_evidence(given, tables, self._excluded(tables))

    def reviewed(self, ids: list[pd.Index]) -> Labels:
        """Find the labels' records."""
        reviewed = read_labels(self.labels, ids, bool(self.one_to_one))
        if self.learn == "labels" and not reviewed.match.any():
            raise InputError('learn="labels" needs labels with at least one match.')
        return reviewed

    def draft(self, tables: Tables) -> Draft:
        """Return what comparisons can be chosen from, which is nothing if they are given."""
        if self.comparisons is not None:
            return Draft([], [], {}, [], [])
        return draft_comparisons(tables.sample(), self._excluded(tables))

    def settings(
        self, tables: Tables, draft: Draft, censuses: Sequence[Census]
    ) -> tuple[Settings, int | None]:
        """Return the settings, and the budget of pairs that their blocks must yet be held to."""
        comparisons, rules, budget = self.comparisons, self.blocking, None
        left_out: dict[Hashable, str] = {}
        if comparisons is None:
            chosen, left_out = choose_comparisons(draft, censuses, tables.whole)
            comparisons = tuple(labelled(chosen).values())
        if rules is None:
            rules, budget = choose_blocking(comparisons, tables.sample(), self.max_pairs)
        settings = Settings(comparisons, tuple(_on_dates(x, comparisons) for x in rules), left_out)
        checks.check_evidence(settings, tables, self._excluded(tables))
        return settings, budget

    def training(self, settings: Settings, tables: Tables, pairs: int) -> em.TrainingSetup:
        """Say how a model is to be learned from so many candidate pairs."""
        size, kinds = tables.whole, kinds_of(settings.comparisons, tables.sample())
        return em.TrainingSetup(
            settings,
            size.rows,
            size.all_pairs,
            stride_for(pairs),
            self.max_iterations,
            from_labels=self.learn == "labels",
            one_to_one=bool(self.one_to_one),
            floor=floor_for(self.threshold),
            kinds=kinds,
        )

    def match_rules(self, tables: Tables, reviewed: Labels) -> MatchRules:
        """Say how pairs become entities."""
        matching: Any = "optimal" if self.one_to_one == 1 else self.one_to_one or None
        return MatchRules(tables.whole, self.threshold, self.clustering, matching, reviewed)

    def _excluded(self, tables: Tables) -> list[Hashable]:
        """Return the tables' own labels of the id column and the ignored ones."""
        excluded = [] if self.id is None else [side.name for side in tables.series(self.id)]
        is_listed = isinstance(self.ignore, list | tuple | set | pd.Index)
        for name in self.ignore if is_listed else [self.ignore]:
            errors = []
            for frame, table in zip(tables.frames, tables.names, strict=False):
                try:
                    excluded.append(find_column(frame, name, table))
                except InputError as error:
                    errors.append(error)
            if len(errors) == len(tables.frames):
                raise errors[0]
        return excluded


def _on_dates(rule: Rule, comparisons: tuple[Comparison, ...]) -> Rule:
    """Block on what is compared as a date by the date, and not by its spelling."""
    dates = [
        Key(each.column, right=each.right)
        for each in comparisons
        if (isinstance(each, Date) and not each.format) or getattr(each, "clean", None) == "date"
    ]
    if not isinstance(rule, Block):
        return rule
    keys = [replace(key, clean="date") if key in dates else key for key in rule.keys]
    return Block(*keys, max_size=rule.max_size)
