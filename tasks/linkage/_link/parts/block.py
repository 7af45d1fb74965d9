"""Blocking on the workers: a task for each rule, on numbers alone."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from shoal import pipeline
from shoal.tasks.linkage._link.parts.encode import merged, pick, together
from shoal.tasks.linkage.auto.blocking import within_budget
from shoal.tasks.linkage.blocking import neighbours
from shoal.tasks.linkage.blocking.groups import Blocks, group
from shoal.tasks.linkage.blocking.pairs import (
    IndexedRule,
    PairIndex,
    Unit,
    cut_pairs,
    index_rule,
    pair_index,
)
from shoal.tasks.linkage.blocking.rules import Block, Keyed, Nearest, Rule, by_kind
from shoal.tasks.linkage.encoding.tables import Size


class Indexed(NamedTuple):
    """The candidates of all rules with keys, and how all candidates are cut."""

    source: PairIndex
    rules: tuple[Rule, ...]
    pairs: int
    units: list[Unit]


def index_pairs(
    encoded: pipeline.Job, rules: tuple[Rule, ...], budget: int | None, size: Size
) -> pipeline.Job:
    """Return a job of one `Indexed`. Its rules' blocks are held to the budget, if there is one."""
    shared = {"keys": pick(encoded, "keys"), "size": size}
    groups = pipeline.map(_group, by_kind(rules)[0], shared=shared, name="linkage_block").unsaved()
    capped: Any = rules
    if budget is not None:
        histograms = groups.map(Blocks.histogram, name="linkage_block sizes")
        capped = histograms.then(partial(within_budget, rules, budget=budget))
    shared = {"rules": capped, "single": size.single}
    numbers = range(len(by_kind(rules)[0]))
    each = pipeline.map(_index, numbers, groups, shared=shared, name="linkage_index").unsaved()
    shared = {"size": size, "rules": capped}
    return together(each, _join, shared=shared, name="linkage_index all").kept()


def with_neighbours(
    indexed: pipeline.Job, encoded: pipeline.Job, rules: Sequence[Rule], size: Size
) -> pipeline.Job:
    """Return a job of one `Indexed` that has the searches' pairs too."""
    if not (nearest := by_kind(rules)[1]):
        return indexed
    units = neighbours.search_units(len(nearest), size)
    shared = {"searches": pick(encoded, "searches"), "rules": nearest}
    found = pipeline.map(_search, units, shared=shared, name="linkage_search")
    return indexed.map(_add, shared={"found": found}, name="linkage_index neighbours").unsaved()


def _group(rule: Keyed, *, keys: list[Any], size: Size) -> Any:
    columns = merged(keys)
    return (
        group([columns[x] for x in rule.keys], size) if isinstance(rule, Block) else columns[rule]
    )


def _index(number: int, groups: Any, *, rules: tuple[Rule, ...], single: bool) -> IndexedRule:
    return index_rule(by_kind(rules)[0][number], groups, single)


def _join(each: list[IndexedRule], *, size: Size, rules: tuple[Rule, ...]) -> Indexed:
    index, nearest = pair_index(each, size), by_kind(rules)[1]
    searched = sum(rule.k for rule in nearest) * size.records
    pairs = searched + sum(runs.pairs for runs in index.runs)
    return Indexed(index, rules, pairs, cut_pairs(index, pairs, searched if nearest else None)[0])


def _search(unit: tuple[int, int], *, searches: list[Any], rules: list[Nearest]) -> Any:
    in_order = tuple(each for rule in rules for each in merged(searches)[rule])
    return neighbours.find(unit, searches=in_order)


def _add(indexed: Indexed, *, found: list[Any]) -> Indexed:
    return indexed._replace(source=indexed.source.with_neighbours(found))
