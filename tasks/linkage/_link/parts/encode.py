"""Encoding each column in a task of its own, for all the comparisons and rules that read it."""

from collections import ChainMap, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from shoal import pipeline
from shoal._errors import InputError
from shoal.tasks.linkage import checks
from shoal.tasks.linkage._link.parts.tables import PartedTables, Use
from shoal.tasks.linkage._link.request import Request
from shoal.tasks.linkage.blocking.groups import key_column, ranked
from shoal.tasks.linkage.blocking.neighbours import searches_of
from shoal.tasks.linkage.blocking.rules import Block, Nearest, Rule
from shoal.tasks.linkage.comparisons.definitions import Comparison, columns_of
from shoal.tasks.linkage.comparisons.prefilter import Seen, make_field
from shoal.tasks.linkage.encoding.tables import Tables
from shoal.tasks.linkage.settings import Settings


@dataclass
class _Readers:
    """What reads one column, or the two of a place."""

    comparisons: dict[int, Comparison]
    #: A block stands here once for each of its keys.
    rules: list[Rule]
    seen: Seen | None = None
    #: If these are the ids.
    request: Request | None = None


def encode(
    tables: PartedTables, sample: Tables, settings: Settings, request: Request
) -> pipeline.Job:
    """Return a job with a dict for each column, of which `pick` takes what a stage needs.

    | Kind | By | Holds |
    |---|---|---|
    | "fields", "sketches" | a comparison's number | what `make_field` gives |
    | "values" | a comparison's number | how many distinct values it has |
    | "keys" | a key, or a sorted neighbourhood | its column, without text |
    | "searches" | a search's rule | what `searches_of` gives |
    | "ids", "labels" | 0 | each table's ids, and the reviewed pairs |
    """
    seen = checks.seen_by(request.model, tables.size.records) if request.model else None
    by_uses: dict[tuple[Use, ...], _Readers] = defaultdict(lambda: _Readers({}, []))
    for number, comparison in enumerate(settings.comparisons):
        readers = by_uses[tuple(columns_of(comparison))]
        readers.comparisons[number] = comparison
        readers.seen = seen
    for rule in settings.blocking:
        for key in rule.keys:
            own = Block(key) if isinstance(rule, Block) else rule
            by_uses[((key.column, key.right),)].rules.append(own)
    by_uses[() if request.id is None else ((request.id, None),)].request = request
    tasks = list(by_uses.values())
    return tables.by_columns(_encode, tasks, list(by_uses), sample, "linkage_encode").kept()


def pick(encoded: pipeline.Job, kind: str, only: tuple[int, ...] = ()) -> pipeline.Job:
    """Return a job of one kind of thing from each column, for a shared input. See `merged`."""
    name = " ".join([f"linkage_{kind}", *map(str, only)])
    return encoded.map(_pick, shared={"kind": kind, "only": only}, name=name).unsaved()


def together(job: pipeline.Job, fn: Callable[..., Any], **options: Any) -> pipeline.Job:
    """Return a job of one item, which a worker makes by `fn` of a list of all of a job's items."""
    return job.map(_alone).transposed(1, fn, **options)


def _alone(item: Any) -> list[Any]:
    return [item]


def merged(picked: list[dict[Any, Any]]) -> Mapping[Any, Any]:
    """Return the result of `pick` as one mapping."""
    return ChainMap(*picked)


def _pick(encoded: dict[str, Any] | InputError, *, kind: str, only: tuple[int, ...]) -> Any:
    if isinstance(encoded, InputError):
        return encoded
    return {key: value for key, value in encoded.get(kind, {}).items() if key in only or not only}


def _encode(readers: _Readers, tables: Tables) -> dict[str, Any]:
    made: dict[str, Any] = defaultdict(dict)
    for number, comparison in readers.comparisons.items():
        field, sketches = make_field(number, comparison, tables, readers.seen)
        made["fields"][number], made["sketches"][number] = field, sketches
        made["values"][number] = len(sketches.by_value)
    for rule in dict.fromkeys(readers.rules):
        (key,) = rule.keys
        if isinstance(rule, Nearest):
            made["searches"][rule] = searches_of(rule, tables)
        elif isinstance(rule, Block):
            made["keys"][key] = key_column(key, tables).without_text()
        else:
            made["keys"][rule] = ranked(key, tables).without_text()
    if request := readers.request:
        ids = made["ids"][0] = checks.record_ids(tables, request.id)
        made["labels"][0] = request.reviewed(ids)
    return dict(made)
