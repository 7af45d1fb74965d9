"""The driver's part: it chooses settings from a sample, and builds each phase from the last."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import pandas as pd

from shoal import pipeline
from shoal._errors import InputError
from shoal.pipeline.io import options
from shoal.pipeline.sinks.parquet.folder import ParquetFolder
from shoal.pipeline.sources.table import table_parts
from shoal.tasks.linkage._link.decide import Decision, MatchRules, decide
from shoal.tasks.linkage._link.labels import Labels
from shoal.tasks.linkage._link.parts import block, write
from shoal.tasks.linkage._link.parts.encode import encode, merged, pick
from shoal.tasks.linkage._link.parts.grade import Grading, in_turns
from shoal.tasks.linkage._link.parts.summarise import summarise
from shoal.tasks.linkage._link.parts.tables import PartedTables, unless_refused
from shoal.tasks.linkage._link.request import JOB_NAME, Request
from shoal.tasks.linkage.auto.census import take_census
from shoal.tasks.linkage.blocking.estimate import estimate_pairs
from shoal.tasks.linkage.blocking.pairs import check_pairs
from shoal.tasks.linkage.encoding.tables import Tables
from shoal.tasks.linkage.files import Table, is_path
from shoal.tasks.linkage.scoring import Scored, check_kept
from shoal.tasks.linkage.settings import Settings

_FACTS = ("records", "pairs", "worst_keys", "settings")


class _Choice(NamedTuple):
    tables: PartedTables
    sample: Tables
    settings: Settings
    budget: int | None


def link_parts(
    sources: Sequence[Table], request: Request, out: Any, summary: str | None = None
) -> pipeline.Job:
    """Return the job of `link` with `out`. The driver writes the `summary`, if one is named."""
    if not is_path(out):
        raise InputError(f"out must be a folder or a URL, not {out!r:.60}.")
    Tables(*(pd.DataFrame() if is_path(x) else x for x in sources))  # Refuses other things.
    linking = _Linking(request, os.fspath(out).rstrip("/"), summary)
    choice = _after([table_parts(x) if is_path(x) else x for x in sources], linking.choose)
    facts = choice.then(linking.estimate)
    job = choice.then(linking.encode, name=JOB_NAME)
    return job.with_facts(**{x: facts.then(itemgetter(x)) for x in _FACTS})


def _after(values: list[Any], fn: Callable[[list[Any]], pipeline.Job]) -> pipeline.Job:
    """Call `fn` now, or once those of the values that are jobs have their results."""
    jobs = {at: x for at, x in enumerate(values) if isinstance(x, pipeline.Job)}

    def call(*results: Any) -> pipeline.Job:
        return fn([*(dict(enumerate(values)) | dict(zip(jobs, results, strict=True))).values()])

    if not jobs:
        return call()
    first, *others = jobs.values()
    return first.then(call, *others)


class _Linking:
    """Each method is a phase, which returns a job that ends in the next."""

    def __init__(self, request: Request, out: str, summary: str | None) -> None:
        self._request, self._out, self._reading = request, out, options.current()
        self._summary = summary
        self._outputs = [ParquetFolder.at(f"{out}/{x}", None).target.url for x in write.TABLES]

    def choose(self, sources: list[Any]) -> pipeline.Job:
        """Return a job of the `_Choice`."""
        tables = PartedTables(sources, self._request.id, self._reading)
        self._request.check_names(tables.headers())
        for url in tables.urls:
            if url.startswith(tuple(f"{output}/" for output in self._outputs)):
                raise InputError(f"{url} is both read and written. Give out another folder.")
        return tables.sample().then(partial(self._draft, tables))

    def _draft(self, tables: PartedTables, sample: Tables) -> pipeline.Job | _Choice:
        def settle(censuses: list[Any]) -> _Choice:
            with options.using(self._reading):
                chosen = self._request.settings(sample, draft, unless_refused(censuses))
            return _Choice(tables, sample, *chosen)

        with options.using(self._reading):
            draft = self._request.draft(sample)
        if not draft.doubts:
            return settle([])
        uses = [[(doubt.column, doubt.right)] for doubt in draft.doubts]
        censuses = tables.by_columns(take_census, draft.doubts, uses, sample, "linkage_census")
        return censuses.then(settle)

    def estimate(self, choice: _Choice) -> dict[str, Any]:
        with options.using(self._reading):
            facts = estimate_pairs(choice.settings.blocking, choice.sample)
        return facts | {"records": choice.tables.size.records, "settings": choice.settings}

    def encode(self, choice: _Choice) -> pipeline.Job:
        encoded = encode(choice.tables, choice.sample, choice.settings, self._request)
        labels, values = pick(encoded, "labels"), pick(encoded, "values")
        return labels.then(partial(self._block, choice, encoded), values)

    def _block(self, choice: _Choice, encoded: pipeline.Job, *picked: list[Any]) -> pipeline.Job:
        labels, values = (merged(unless_refused(each)) for each in picked)
        rules, turns = choice.settings.blocking, in_turns(choice.settings.comparisons, values)
        indexed = block.index_pairs(encoded, rules, choice.budget, choice.tables.size)
        cut = indexed.map(itemgetter(slice(1, None)), name="linkage_units")
        return cut.then(partial(self._match, choice, labels[0], turns, encoded, indexed))

    def _match(
        self,
        choice: _Choice,
        labels: Labels,
        turns: list[tuple[int, ...]],
        encoded: pipeline.Job,
        indexed: pipeline.Job,
        cut: list[Any],
    ) -> pipeline.Job:
        ((rules, pairs, units),), request, size = cut, self._request, choice.tables.size
        check_pairs(pairs, request.max_pairs, lambda: self.estimate(choice)["worst_keys"])
        check_kept(pairs, request.threshold)
        settings = replace(choice.settings, blocking=rules)
        indexed = block.with_neighbours(indexed, encoded, rules, size)
        grading = Grading(encoded, indexed, units, turns)
        match_rules = request.match_rules(choice.sample, labels)
        if request.model:
            model: Any = replace(request.model, settings=settings)
            scored = grading.match(**match_rules.limit(model))
        else:
            training = request.training(settings, choice.sample, pairs)
            model = grading.learn(labels, training, request.seed)
            scored = grading.match(**match_rules.learning_limit(model, training))
        shared = {"scored": scored, "model": model}
        decided = pipeline.map(_decide, [match_rules], shared=shared, name="linkage_cluster").kept()
        ids = pick(encoded, "ids")
        written = write.write(decided, ids, size, self._out)
        if self._summary is None:
            return written
        page = summarise(decided, ids, labels, grading, choice.tables, self._summary)
        return written.then(lambda found, _: found, page)


def _decide(match_rules: MatchRules, *, scored: list[Scored], model: Any) -> Decision:
    return decide(scored, model, match_rules=match_rules)
