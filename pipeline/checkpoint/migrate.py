"""Opening checkpoints of format 1, which 0.1 wrote. Only this module knows its names.

Its pickles name modules that have moved, so they are read through a table. Its digests missed
differences, and today's cannot be worked out from a row. So the rows wait, in their own table, for
a run that has their units. Each is then saved anew in the transaction that removes it.
"""

import copyreg
import functools
import io
import json
import os
import pickle
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import cloudpickle

from shoal._imported import is_a
from shoal.pipeline.digest.digester import Digester
from shoal.pipeline.digest.forms import Unidentifiable
from shoal.pipeline.digest.frozen import FrozenDigester
from shoal.pipeline.environment.driver import DriverEnvironment
from shoal.pipeline.plan.dask_tasks import StageInfo
from shoal.pipeline.plan.nodes import Batching, Stage
from shoal.pipeline.serialize import script_classes
from shoal.pipeline.serialize.exceptions import Fault
from shoal.pipeline.serialize.shared_memory import unframed
from shoal.pipeline.serialize.shared_value import SharedValue
from shoal.pipeline.store.segments import Damaged
from shoal.pipeline.tracing.states import FILE, States, key
from shoal.pipeline.worker.functions import StageFunctions

#: Where each module of 0.1 is now, if a saved item or result can name it. All are below `shoal`.
MOVED = {
    "cluster.errors": "_errors",
    "pipeline.data.archives": "pipeline.io.archives",
    "pipeline.data.arrays": "pipeline.io.npy",
    "pipeline.data.batches": "pipeline.loaders.batches",
    "pipeline.data.dialect": "pipeline.io.options",
    "pipeline.data.finding": "pipeline.io.data_path",
    "pipeline.data.images": "pipeline.loaders.images",
    "pipeline.data.keyed": "pipeline.loaders.dataset",
    "pipeline.data.listing": "pipeline.io.patterns.match",
    "pipeline.data.mixing": "pipeline.io.mixing",
    "pipeline.data.patterns": "pipeline.io.patterns.files",
    "pipeline.data.readers": "pipeline.loaders.readers",
    "pipeline.data.records": "pipeline.io.records",
    "pipeline.data.scratch": "pipeline.io.local_copy",
    "pipeline.data.spec": "pipeline.io.patterns.syntax",
    "pipeline.data.subsets": "pipeline.loaders.subsets",
    "pipeline.data.token_files": "pipeline.loaders.token_files",
    "pipeline.data.tokens": "pipeline.loaders.tokens",
    "pipeline.feeds.loading": "pipeline.loaders.prefetch",
    "pipeline.isolation.packing": "pipeline.serialize.exceptions",
    "pipeline.parallel": "pipeline.calls.items",
    "pipeline.run.events": "pipeline.monitor.events",
    "pipeline.run.plan": "pipeline.driver.explain",
    "pipeline.run.store": "pipeline.checkpoint.results",
    "pipeline.run.values": "pipeline.store.values",
    "pipeline.stores.blocks": "pipeline.sinks.zarr.transform.write",
    "pipeline.stores.metadata": "pipeline.sinks.zarr.transform.opening",
    "pipeline.stores.rows": "pipeline.sinks.table",
    "pipeline.stores.samples": "pipeline.sinks.zarr.transform.inputs",
    "pipeline.stores.schema": "pipeline.sinks.zarr.transform.schema",
    "pipeline.stores.steps": "pipeline.sinks.zarr.transform.rows",
    "pipeline.stores.transforms": "pipeline.sinks.zarr.transform.decorator",
    "tasks.columns.graph": "tasks.columns.job",
    "tasks.commands.graph": "tasks.commands.job",
    "tasks.decoding.attention_graph": "tasks.decoding._attention.job",
    "tasks.decoding.attention_search": "tasks.decoding._attention.search",
    "tasks.decoding.audio": "tasks.decoding.speech.audio",
    "tasks.decoding.corpus": "tasks.decoding.io.corpus",
    "tasks.decoding.emissions": "tasks.decoding.io.emissions",
    "tasks.decoding.graph": "tasks.decoding._ctc.job",
    "tasks.decoding.guide": "tasks.decoding._ctc.hotwords",
    "tasks.decoding.guide_kernel": "tasks.decoding._ctc.kernels.hotwords",
    "tasks.decoding.joint": "tasks.decoding._attention.scorers",
    "tasks.decoding.labels": "tasks.decoding.vocabulary",
    "tasks.decoding.ngram": "tasks.decoding.lm.model",
    "tasks.decoding.ngram_kernel": "tasks.decoding.lm.kernels",
    "tasks.decoding.prefix_kernel": "tasks.decoding._ctc.kernels.prefixes",
    "tasks.decoding.pretrained": "tasks.decoding.speech.pretrained",
    "tasks.decoding.pruning_kernel": "tasks.decoding._ctc.kernels.pruning",
    "tasks.decoding.search": "tasks.decoding._ctc.search",
    "tasks.decoding.transcribing": "tasks.decoding.speech.transcribe",
    "tasks.decoding.tuning": "tasks.decoding._ctc.tune",
    "tasks.detection.graph": "tasks.detection.job",
    "tasks.distances.abx_graph": "tasks.distances._abx.job",
    "tasks.distances.abxpy": "tasks.distances.io.abxpy",
    "tasks.distances.blocks": "tasks.distances._dtw.blocks",
    "tasks.distances.catalog": "tasks.distances.io.catalog",
    "tasks.distances.features": "tasks.distances.io.features",
    "tasks.distances.graph": "tasks.distances._dtw.job",
    "tasks.distances.items": "tasks.distances.io.items",
    "tasks.distances.measuring": "tasks.distances._dtw.task",
    "tasks.distances.metrics": "tasks.distances._dtw.metrics",
    "tasks.distances.score": "tasks.distances._abx.score",
    "tasks.distances.segments": "tasks.distances.io.segments",
    "tasks.distances.stored": "tasks.distances.io.arrays",
    "tasks.distances.triplets": "tasks.distances._abx.triplets",
    "tasks.factors.arrays": "tasks.factors.kernels.arrays",
    "tasks.factors.features": "tasks.factors.data.features",
    "tasks.factors.graph": "tasks.factors._recompute",
    "tasks.factors.queries": "tasks.factors.recommend.queries",
    "tasks.factors.ranking": "tasks.factors.recommend.job",
    "tasks.factors.tables": "tasks.factors.data.interactions",
    "tasks.factors.training": "tasks.factors.fit.job",
    "tasks.graphs.collection_statistics": "tasks.graphs._stats.collection",
    "tasks.graphs.collection_table": "tasks.graphs._stats.table",
    "tasks.graphs.corpus": "tasks.graphs._walks.corpus",
    "tasks.graphs.edge_tables": "tasks.graphs.edge_table",
    "tasks.graphs.files": "tasks.graphs.io.read",
    "tasks.graphs.statistics": "tasks.graphs._stats.job",
    "tasks.graphs.struc2vec": "tasks.graphs._walks.struc2vec",
    "tasks.graphs.triangles": "tasks.graphs._stats.triangles",
    "tasks.graphs.walking": "tasks.graphs._walks.job",
    "tasks.hawkes.graph": "tasks.hawkes.job",
    "tasks.linkage.blocking": "tasks.linkage.blocking.pairs",
    "tasks.linkage.blocks": "tasks.linkage.blocking.groups",
    "tasks.linkage.columns": "tasks.linkage.encoding.tables",
    "tasks.linkage.comparing": "tasks.linkage._compare",
    "tasks.linkage.comparisons": "tasks.linkage.comparisons.definitions",
    "tasks.linkage.em": "tasks.linkage.model.em",
    "tasks.linkage.evaluation": "tasks.linkage._evaluate",
    "tasks.linkage.fields": "tasks.linkage.comparisons.encoded",
    "tasks.linkage.labels": "tasks.linkage._link.labels",
    "tasks.linkage.linking": "tasks.linkage._link.job",
    "tasks.linkage.measures": "tasks.linkage.comparisons.measures",
    "tasks.linkage.model": "tasks.linkage.model.fellegi_sunter",
    "tasks.linkage.profiles": "tasks.linkage.auto.profiles",
    "tasks.linkage.rules": "tasks.linkage.blocking.rules",
    "tasks.linkage.string_kernels": "tasks.linkage.kernels.strings",
    "tasks.linkage.vector_kernels": "tasks.linkage.kernels.vectors",
    "tasks.objects.graph": "tasks.objects.job",
    "tasks.sweep.graph": "tasks.sweep.job",
}
#: The classes in those that have another name now.
_CLASSES = {
    "pipeline.data.listing.Entry": "FileInfo",
    "pipeline.parallel._Common": "Common",
    "pipeline.stores.blocks.Piece": "RowFile",
}
#: The names that 0.1's digests have for our classes and functions, by today's.
_RENAMED = {
    "Common": "_Common",
    "StageInfo": "_Form",
    "make_call": "_call",
    "_load_stage": "_make_work",
    **{name: f"_{name}" for name in ("unchanged", "run", "run_share", "run_block")},
}
#: What objects that users share have gained since format 1, which digested them without it.
_LATER_ATTRIBUTES = {
    ("shoal.tasks.graphs.graph", "Graph"): ("_lightest", "_dropped_zeros"),
    ("shoal.tasks.factors.als", "ALS"): ("like_threshold", "_popularity"),
    ("shoal.tasks.factors.data.interactions", "Interactions"): ("highest",),
}
_STAGE_FIELDS = "name id recipe inputs shared cost batching releases_gil saved initial"

#: The statements that fill today's empty tables from each earlier format's.
UPGRADES = {
    1: "INSERT INTO versions SELECT rowid, name, fingerprint, derived, '{{}}', 1, 0, 0, NULL "
    "FROM stages;"
    "CREATE {kind} TABLE slots AS SELECT slot, rowid AS version FROM stages;"
}


def loads(pickled: Any, **options: Any) -> Any:
    """Unpickle what any release has saved."""
    return _Unpickler(io.BytesIO(pickled), **options).load()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        package, _, within = module.partition(".")
        if package != "shoal" or within not in MOVED:
            return super().find_class(module, name)
        if name == "Fault":
            return _Fault
        if name == "script_class":
            return _script_class
        return super().find_class(f"shoal.{MOVED[within]}", _CLASSES.get(f"{within}.{name}", name))


_load_spare = functools.lru_cache(64)(loads)


def _script_class(name: str, spare: bytes) -> Any:
    return script_classes.find(name) or _load_spare(spare)


class _Fault(Fault):
    """Its exception is a pickle within the pickle."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        with suppress(Exception):  # Its summary then stands for it.
            self._pickled = cloudpickle.dumps(loads(self._pickled))


class Recipe(NamedTuple):
    """A stage's functions."""

    fn: Any
    steps: tuple[Any, ...]
    setup: Any
    seed: Any
    key: Any
    spread: bool
    op: Any

    @classmethod
    def of(cls, functions: StageFunctions) -> "Recipe":
        first, *later = functions.steps
        steps = tuple(step.fn if step == type(step)(step.fn) else step for step in later)
        return cls(first.fn, steps, first.setup, first.seed, first.key, *functions[1:3])


class Format1Digester(FrozenDigester):
    """Digests our own objects as 0.1 had them. A job inside a Dask graph has those in its tasks."""

    def known_form(self, value: Any) -> Any:
        if isinstance(value, SharedValue):
            inner = value.value()
            return "box", Recipe.of(inner) if isinstance(inner, StageFunctions) else inner
        if isinstance(value, DriverEnvironment):
            return "surroundings"
        if isinstance(value, Stage):
            fields = {name: getattr(value, name, None) for name in _STAGE_FIELDS.split()}
            fields["recipe"] = Recipe.of(value.functions)
            fields |= {"declared": value.declared} if value.declared else {}
            return _reduced((Stage,), fields)
        if isinstance(value, Batching):
            return _reduced((Batching,), {"size": value.size, "dim": value.dim})
        if isinstance(value, StageInfo):
            return _reduced((StageInfo, *value[:2], not value.needs_children, value.folds), None)
        for (module, name), later in _LATER_ATTRIBUTES.items():
            if is_a(value, module, name) and getattr(value, "like_threshold", None) is None:
                state = value.__getstate__().items()
                return _reduced((type(value),), {key: x for key, x in state if key not in later})
        if is_a(value, "shoal.tasks.factors.settings", "Settings") and value[-1] is None:
            return _reduced((type(value), *value[:-1]), None)
        is_error = isinstance(value, BaseException) and type(value) not in copyreg.dispatch_table
        if is_error and (reduced := value.__reduce__())[2:] == ({},):
            return list(reduced[:2])  # Looking at it has given it an empty state.
        form = super().known_form(value)
        if isinstance(value, type | FunctionType) and form[:-1] in (("class", "shoal"), ("shoal",)):
            return *form[:-1], _RENAMED.get(form[-1], form[-1])
        return form

    def derived(self, made: Mapping[str, Any]) -> str:
        """Digest the shared inputs that earlier stages made."""
        return self.digest([(name, self.parts(made[name])) for name in sorted(made)]).hex()


def _reduced(arguments: tuple[Any, ...], state: Any) -> list[Any]:
    return [copyreg.__newobj__, arguments, state, None, None]  # type: ignore[attr-defined]


class Format1Result(NamedTuple):
    row: int
    file: str | None
    files: States


class Format1Results:
    """The table of results, whose slots are now versions."""

    _OF_VERSION = "FROM results WHERE slot IN (SELECT slot FROM slots WHERE version = ?)"

    def __init__(self, ask: Callable[..., list[Any]], folder: Path) -> None:
        self._ask, self._folder = ask, folder
        #: Rows that a unit has had, and that are still in the table.
        self._taken: set[int] = set()
        #: For equal units, the last variant that one has had, so that the next need not pass all.
        self._passed: dict[tuple[int, bytes], int] = {}

    def versions(self) -> set[int]:
        query = "SELECT version FROM slots WHERE slot IN (SELECT slot FROM results)"
        return {version for (version,) in self._ask(query)}

    def has(self, version: int | None) -> bool:
        return bool(self._ask(f"SELECT 1 {self._OF_VERSION} LIMIT 1", version))

    def rows_of(self, version: int | None) -> list[tuple[int, int]]:
        query = f"SELECT rowid, ifnull(CAST(position AS INTEGER), 0) {self._OF_VERSION}"
        return self._ask(f"{query} ORDER BY rowid", version)

    def size_of(self, version: int | None) -> tuple[int, int]:
        rows = self._ask(f"SELECT length(value), file {self._OF_VERSION}", version)
        paths = [self._path(file) for _, file in rows if file]
        in_files = sum(path.stat().st_size for path in paths if os.path.exists(path))
        return len(rows), sum(size or 0 for size, _ in rows) + in_files

    def files(self) -> set[str]:
        return {name for (name,) in self._ask("SELECT file FROM results WHERE file IS NOT NULL")}

    def take(
        self, version: int, digest: bytes, position: int | None, item: Callable[[], Any] | None
    ) -> Format1Result | None:
        """Find a unit's result. `position` is given if its seed follows that."""
        query = f"SELECT rowid, variant, file, files, item {self._OF_VERSION} AND content = ?"
        query += " AND variant > ?" if position is None else " AND variant = ?"
        variant = self._passed.get((version, digest), -1) if position is None else position
        while rows := self._ask(f"{query} ORDER BY variant LIMIT 1", version, digest, variant):
            row, variant, file, files, saved = rows[0]
            if row not in self._taken:
                if item and _is_lookalike(_load_item(saved), item()):
                    return None
                self._taken.add(row)
                return Format1Result(row, file and str(file), _with_paths(files, item))
            if position is not None:
                break
            self._passed[version, digest] = variant
        return None

    def load(self, row: int) -> tuple[Any, Any]:
        """Return a row's item and value, or raise `Damaged`."""
        try:
            query = "SELECT item, value, file, checksum FROM results WHERE rowid = ?"
            ((item, inline, file, checksum),) = self._ask(query, row)
            content = bytearray(self._path(file).read_bytes() if file else inline)
            if zlib.crc32(content) != checksum:
                raise ValueError("its checksum differs")
            stream, *buffers = unframed(memoryview(content)).segments
            return _load_item(item), loads(stream, buffers=buffers)
        except MemoryError:
            raise
        except Exception as error:
            raise Damaged(str(error), frozenset()) from error

    def remove(self, database: Any, rows: Iterable[int]) -> None:
        for row in rows:
            database.execute("DELETE FROM results WHERE rowid = ?", [row])
            self._taken.discard(row)

    def remove_version(self, database: Any, version: int | None) -> None:
        database.execute(f"DELETE {self._OF_VERSION}", [version])

    def remove_orphans(self, database: Any) -> None:
        database.execute("DELETE FROM slots WHERE version NOT IN (SELECT id FROM versions)")
        database.execute("DELETE FROM results WHERE slot NOT IN (SELECT slot FROM slots)")

    def _path(self, name: Any) -> Path:
        return self._folder / os.path.basename(str(name))


def _load_item(pickled: bytes) -> Any:
    try:
        return loads(pickled)
    except Exception:
        return None


def _with_paths(text: str, item: Callable[[], Any] | None) -> States:
    """Give today's keys to the files that format 1 knew by their place among an item's parts."""
    try:
        record = json.loads(text or "{}")
        parts = whole if isinstance(whole := record and item and item(), tuple) else (whole,)
        paths = {os.fsdecode(parts[int(place)]): state for place, state in record.items()}
    except (ValueError, TypeError, LookupError, AttributeError):
        return {key(FILE, ""): "damaged"}
    return {key(FILE, x): state for x, state in paths.items() if state or not os.path.isdir(x)}


def _is_lookalike(saved: Any, item: Any) -> bool:
    """Tell an item that format 1 took for the saved one. A large item was not saved to compare."""
    with suppress(Unidentifiable, RecursionError):
        now, first = Digester(), Format1Digester()
        return now.digest(saved) != now.digest(item) and first.digest(saved) == first.digest(item)
    return False
