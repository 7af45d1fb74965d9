"""`link` and `extend`: from tables to entities, in one job.

Candidate pairs are never stored. One pass counts the patterns of agreement in a sample of them, EM
learns from the counts, and a second pass keeps the pairs that come near the threshold. Rivals,
look-alikes and labels are learned from those.
"""

import os
from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from shoal import pipeline
from shoal._errors import InputError, one_of
from shoal.pipeline import exact
from shoal.tasks.linkage import checks
from shoal.tasks.linkage._link import train
from shoal.tasks.linkage._link.decide import MatchRules, decide
from shoal.tasks.linkage._link.labels import read_labels
from shoal.tasks.linkage._link.request import JOB_NAME, Request
from shoal.tasks.linkage.auto.blocking import within_budget
from shoal.tasks.linkage.auto.census import take_census
from shoal.tasks.linkage.blocking.groups import find_blocks, key_column
from shoal.tasks.linkage.blocking.pairs import Candidates, plan_pairs
from shoal.tasks.linkage.blocking.rules import by_kind
from shoal.tasks.linkage.comparisons.definitions import Comparison, columns_of
from shoal.tasks.linkage.comparisons.encoded import Grader
from shoal.tasks.linkage.comparisons.prefilter import make_grader
from shoal.tasks.linkage.encoding.joined import Joined
from shoal.tasks.linkage.encoding.tables import Tables
from shoal.tasks.linkage.entities import CLUSTERINGS, positions
from shoal.tasks.linkage.files import Table, open_tables
from shoal.tasks.linkage.model.fellegi_sunter import Model
from shoal.tasks.linkage.result import Linkage
from shoal.tasks.linkage.scoring import MOST_PAIRS, Scored, check_kept, scoring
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
    out: str | os.PathLike[str] | None = None,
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
        say, and the model learns from them. `Linkage.review` chooses some.
    learn
        "em" learns how matches agree from all candidates, and "labels" from the labels alone.
    threshold
        The lowest probability that counts as a match.
    clustering
        "dense" or "components", as for `cluster`.
    one_to_one
        Give each record of two tables at most one match: "greedy", or "optimal", which True means.
        By default, how often a record has more is learned from the data.
    max_pairs
        Refuse rules that give more pairs than this. Chosen rules keep within it.
    max_iterations
        The most rounds of EM.
    seed
        Fixes the random pairs that measure chance agreement.
    out
        A folder or URL, for tables too large for the driver. The workers read the tables in parts,
        and write `pairs`, `near_misses` and `clusters` there, each as a folder of Parquet files.

    Returns
    -------
    Job
        Of a `Linkage`, or with `out` of a `WrittenLinkage`. Its plan shows the settings and the
        pair count before any work. With `out`, that reads the tables once, for an estimate.

    Notes
    -----
    Ids must be present and distinct. Without `out`, the tables and the matches must fit in the
    driver's memory, which encodes and blocks the tables as the job is built.

    With `out`, the driver holds only the sample of 64,000 rows from which settings are chosen. The
    result is the same, bit for bit. Each of the three folders is whole or absent on its own. A
    resumed run encodes and blocks the tables again, and scores only what was not saved.

    A label is yes or no, true or false, 1 or 0, or blank for no verdict. A yes matches with
    probability 1, even if blocking misses it. Labels that contradict each other are refused. A
    `model` obeys labels, but learns nothing from them. With ``learn="labels"``, the labelled
    matches should be a fair sample of all matches, and not just the doubtful ones.

    With `one_to_one`, each probability is for two records that have no other match, and the
    threshold applies to that.

    A blocking key gets ``clean="date"`` if its column is compared as dates.

    References
    ----------
    Fellegi and Sunter, "A Theory for Record Linkage", 1969.
    """
    options = {name: value for name, value in locals().items() if name in Request.__annotations__}
    request = Request(single=right is None, **options)
    if out is not None:
        from shoal.tasks.linkage._link.parts.job import link_parts

        return link_parts([left] if right is None else [left, right], request, out)
    tables = open_tables(left, right, id)
    ids = checks.record_ids(tables, id)
    reviewed, settings = request.reviewed(ids), _settings(request, tables)
    grader = (
        checks.grader_for(model, tables) if model else make_grader(settings.comparisons, tables)
    )
    candidates = plan_pairs(settings.blocking, tables, max_pairs)
    match_rules = request.match_rules(tables, reviewed)
    if model:
        learned: Model | pipeline.Job = replace(model, settings=settings)
        limit = match_rules.limit(model)
    else:
        training = request.training(settings, tables, candidates.facts["pairs"])
        learned = train.learn(candidates, grader, reviewed, training, request.seed)
        limit = match_rules.learning_limit(learned, training)
    return _match(candidates, grader, learned, limit, settings, match_rules, ids)


def link_to_folder(paths: list[str], out: str, summary: str | None, **options: Any) -> pipeline.Job:
    """Return the job of `link` with `out` for the command, which may want a summary of it too."""
    from shoal.tasks.linkage._link.parts.job import link_parts

    defaults = {name: x for name, x in (link.__kwdefaults__ or {}).items() if name != "out"}
    return link_parts(paths, Request(single=len(paths) == 1, **defaults | options), out, summary)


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
    names = [part for name in names if name is not None for part in Joined.parts(name)]
    columns = {name: apart.stacked(name) for name in dict.fromkeys(names)}
    tables = Tables(pd.DataFrame(columns))
    no_labels = read_labels(None, ids)
    match_rules = MatchRules(tables.size, threshold, clustering, None, no_labels, known=known)
    grader = checks.grader_for(model, tables)
    candidates = plan_pairs(settings.blocking, tables, max_pairs, first_new=len(apart.left))
    return _match(candidates, grader, model, match_rules.limit(model), settings, match_rules, ids)


def _settings(request: Request, tables: Tables) -> Settings:
    draft = request.draft(tables)
    censuses = tables.each(partial(take_census, tables=tables), draft.doubts)
    settings, budget = request.settings(tables, draft, censuses)
    if budget is None:
        return settings
    rules = by_kind(settings.blocking)[0]
    tables.each(partial(key_column, tables=tables), {key for rule in rules for key in rule.keys})
    histograms = tables.each(lambda rule: find_blocks(rule.keys, tables).histogram(), rules)
    return replace(settings, blocking=within_budget(settings.blocking, histograms, budget))


def _match(
    candidates: Candidates,
    grader: Grader,
    model: Model | pipeline.Job,
    limit: dict[str, Any],
    settings: Settings,
    match_rules: MatchRules,
    ids: list[pd.Index],
) -> pipeline.Job:
    check_kept(candidates.facts["pairs"], match_rules.threshold)
    scored = scoring(candidates, grader, limit, settings.comparisons)
    conclude = partial(_conclude, match_rules=match_rules, ids=ids)
    if isinstance(model, Model):
        job = scored.then(partial(conclude, learned=model), name=JOB_NAME)
    else:
        job = scored.then(conclude, model, name=JOB_NAME)
    facts = {name: candidates.facts[name] for name in ("pairs", "worst_keys")}
    return job.with_facts(records=match_rules.size.records, **facts, settings=settings)


def _conclude(parts: list[Scored], learned: Any, *, match_rules: MatchRules, ids: Any) -> Linkage:
    return decide(parts, learned, match_rules=match_rules).named(ids, match_rules)
