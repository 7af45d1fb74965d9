"""`link` and `extend`: from tables to entities, in one job.

Candidate pairs are never stored. One pass counts the patterns of agreement in a sample of them, EM
learns from the counts, and a second pass keeps the pairs that come near the threshold.
"""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from shoal import pipeline
from shoal._errors import InputError, one_of, whole_number
from shoal.pipeline import exact
from shoal.pipeline.io.tables import find_column
from shoal.tasks.linkage import checks
from shoal.tasks.linkage._compare import is_compiled
from shoal.tasks.linkage._link import train
from shoal.tasks.linkage._link.decide import MatchRules, conclude
from shoal.tasks.linkage._link.labels import read_labels
from shoal.tasks.linkage._score import MOST_PAIRS, check_kept, find_pairs
from shoal.tasks.linkage.auto.blocking import choose_blocking
from shoal.tasks.linkage.auto.comparisons import choose_comparisons
from shoal.tasks.linkage.blocking.pairs import Candidates, plan_pairs
from shoal.tasks.linkage.blocking.rules import Block, Key, Rule, as_rules
from shoal.tasks.linkage.comparisons.definitions import Comparison, Date, columns_of, labelled
from shoal.tasks.linkage.comparisons.encoded import Grader
from shoal.tasks.linkage.comparisons.prefilter import make_grader
from shoal.tasks.linkage.encoding.tables import Tables
from shoal.tasks.linkage.entities import CLUSTERINGS, MATCHINGS, positions
from shoal.tasks.linkage.files import Table, open_tables
from shoal.tasks.linkage.model import em
from shoal.tasks.linkage.model.fellegi_sunter import Model
from shoal.tasks.linkage.model.relatives import kinds_of
from shoal.tasks.linkage.settings import Settings


def link(
    left: Table,
    right: Table | None = None,
    *,
    id: Hashable = None,
    ignore: Any = (),
    comparisons: Comparison | Iterable[Comparison] | None = None,
    blocking: Any = None,
    model: Model | None = None,
    labels: pd.DataFrame | None = None,
    learn: str = "em",
    threshold: float = 0.5,
    clustering: str = "dense",
    one_to_one: bool | str = False,
    max_pairs: int | None = MOST_PAIRS,
    max_iterations: int = 200,
    seed: int = 0,
) -> pipeline.Job:
    """Find the records that describe the same entity. No labelled example is needed.

    Parameters
    ----------
    left, right
        The tables: DataFrames, or files, folders, patterns or URLs, whose rows are numbered from 1.
        Without `right`, duplicates are sought within `left`.
    id
        The column that names the records. It is never evidence. By default, the index names them.
    ignore
        A column, or a list of them, that must not be evidence either.
    comparisons, blocking
        As for `compare`. By default they are chosen from the data.
    model
        One that was learned before. It brings its own comparisons, and blocking unless given.
    labels
        Reviewed pairs: `left` and `right` ids, and `match`. They are linked or kept apart as they
        say, and the model learns from them.
    learn
        "em" learns how matches agree from all candidates, and "labels" from the labels alone.
    threshold
        The lowest probability that counts as a match.
    clustering
        "dense" or "components", as for `cluster`.
    one_to_one
        Give each record of two tables at most one match: "greedy", or "optimal", which True means.
    max_pairs
        Refuse rules that give more pairs than this. Chosen rules keep within it.
    max_iterations
        The most rounds of EM.
    seed
        Fixes the random pairs that measure chance agreement.

    Returns
    -------
    Job
        Of a `Linkage`. Its plan shows the settings and the pair count before any work.

    References
    ----------
    Fellegi and Sunter, "A Theory for Record Linkage", 1969.
    """
    tables = open_tables(left, right, id)
    threshold = checks.checked_threshold(threshold)
    one_of("learn", learn, ["em", "labels"])
    one_of("clustering", clustering, CLUSTERINGS)
    one_of("one_to_one", one_to_one, [False, True, *MATCHINGS])
    rounds, seed = whole_number("max_iterations", max_iterations, 1), whole_number("seed", seed)
    if max_pairs is not None:
        whole_number("max_pairs", max_pairs)
    if model is not None:
        checks.check_model(model)
        if comparisons is not None or learn != "em":
            raise InputError("A model has its comparisons, and has learned. Pass it without them.")
        comparisons, one_to_one = model.settings.comparisons, one_to_one or model.one_to_one
        blocking = model.settings.blocking if blocking is None else blocking
    if one_to_one and tables.single:
        raise InputError("One-to-one matching needs two tables.")
    ids = checks.record_ids(tables, id)
    reviewed = read_labels(labels, ids, bool(one_to_one))
    if learn == "labels" and not reviewed.match.any():
        raise InputError('learn="labels" needs labels with at least one match.')
    settings = _settings(tables, _excluded(tables, id, ignore), comparisons, blocking, max_pairs)
    matching = one_to_one if isinstance(one_to_one, str) else "optimal" if one_to_one else None
    match_rules = MatchRules(ids, threshold, clustering, matching, reviewed)
    if model is not None:
        grader = checks.grader_for(model, tables)
        candidates = plan_pairs(settings.blocking, tables, max_pairs)
        return _match(candidates, grader, replace(model, settings=settings), settings, match_rules)
    grader = make_grader(settings.comparisons, tables)
    candidates = plan_pairs(settings.blocking, tables, max_pairs)
    stride, sizes = train.stride_for(candidates.facts["pairs"]), tuple(map(len, ids))
    kinds = kinds_of(settings.comparisons, tables)
    training = em.TrainingSetup(
        settings, sizes, tables.all_pairs, stride, rounds, learn == "labels", kinds
    )
    learned = train.learn(candidates, grader, reviewed, training, seed)
    match_rules = match_rules._replace(training=training if matching else None)
    return _match(candidates, grader, learned, settings, match_rules)


def extend(
    old: Table,
    new: Table,
    *,
    clusters: pd.DataFrame,
    model: Model,
    id: Hashable = None,
    threshold: float = 0.5,
    clustering: str = "dense",
    max_pairs: int | None = MOST_PAIRS,
) -> pipeline.Job:
    """Add new records to the clusters of a table. Only pairs with a new record are compared.

    Old clusters keep their numbers and their members, and never merge. New ones are numbered on.

    Parameters
    ----------
    old, new
        The table that was deduplicated, and more rows for it, with ids of their own.
    clusters, model
        From the old result, or as they were saved.
    id, threshold, clustering, max_pairs
        As for `link`.

    Returns
    -------
    Job
        Of a `Linkage`, with the new matches and the clusters of all records, old ones first.
    """
    apart = open_tables(old, new, id)
    checks.check_model(model)
    one_of("clustering", clustering, CLUSTERINGS)
    threshold = checks.checked_threshold(threshold)
    old_ids, new_ids = checks.record_ids(apart, id)
    ids = [exact.append([old_ids, new_ids], objects=True)]
    if ids[0].has_duplicates:
        name = ids[0][ids[0].duplicated()].tolist()[0]
        raise InputError(
            f"Both old and new have a record {name!r}. Give new ones ids of their own."
        )
    if not isinstance(clusters, pd.DataFrame) or not {"id", "cluster"} <= set(clusters.columns):
        raise InputError("clusters must be a DataFrame with the columns `id` and `cluster`.")
    numbers = pd.to_numeric(clusters["cluster"], errors="coerce")
    if numbers.isna().any() or (numbers % 1 != 0).any():
        raise InputError("Each `cluster` of clusters must be a whole number.")
    rows = positions(old_ids, pd.Index(clusters["id"]), "old", "clusters")
    known = numbers.to_numpy("int64")[rows]
    settings = model.settings
    names = [name for each in settings.comparisons for use in columns_of(each) for name in use]
    names += [key.column for rule in settings.blocking for key in rule.keys]
    columns = {name: apart.stacked(name) for name in dict.fromkeys(names) if name is not None}
    tables = Tables(pd.DataFrame(columns), None)
    match_rules = MatchRules(ids, threshold, clustering, None, read_labels(None, ids), known=known)
    grader = checks.grader_for(model, tables)
    candidates = plan_pairs(settings.blocking, tables, max_pairs, first_new=len(apart.left))
    return _match(candidates, grader, model, settings, match_rules)


def _match(
    candidates: Candidates,
    grader: Grader,
    model: Model | pipeline.Job,
    settings: Settings,
    match_rules: MatchRules,
) -> pipeline.Job:
    check_kept(candidates, match_rules.threshold)
    odds = match_rules.odds(model) if isinstance(model, Model) else model.then(match_rules.odds)
    scored = pipeline.map(
        find_pairs,
        candidates.units,
        shared={
            "source": candidates.source,
            "grader": grader,
            "odds": odds,
            "floor": match_rules.floor,
            "with_grades": match_rules.training is not None,
        },
        cost=candidates.costs,
        name="linkage_match",
        releases_gil=is_compiled(settings.comparisons),
    )
    if isinstance(model, Model):
        job = scored.then(partial(conclude, model=model, match_rules=match_rules))
    else:
        job = scored.then(partial(conclude, match_rules=match_rules), model)
    facts = {name: candidates.facts[name] for name in ("pairs", "worst_keys")}
    return job.with_facts(records=sum(map(len, match_rules.ids)), **facts, settings=settings)


def _excluded(tables: Tables, id: Hashable, ignore: Any) -> list[Hashable]:
    """Return the tables' own labels of the id column and the ignored ones."""
    excluded = [] if id is None else [side.name for side in tables.series(id)]
    for name in ignore if isinstance(ignore, list | tuple | set | pd.Index) else [ignore]:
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


def _settings(
    tables: Tables, excluded: list[Hashable], comparisons: Any, blocking: Any, max_pairs: int | None
) -> Settings:
    left_out: dict[Hashable, str] = {}
    if comparisons is None:
        comparisons, left_out = choose_comparisons(tables, excluded)
    listed = tuple(labelled(comparisons).values())
    rules = choose_blocking(listed, tables, max_pairs) if blocking is None else as_rules(blocking)
    settings = Settings(listed, tuple(_on_dates(rule, listed) for rule in rules), left_out)
    checks.check_evidence(settings, tables, excluded)
    return settings
