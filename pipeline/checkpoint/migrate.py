"""Opening checkpoints of format 1, which 0.1 wrote. Only this module knows its names.

Its pickles name modules that have moved, so they are read through a table. Its digests missed
differences, and today's cannot be worked out from a row. So the rows wait, under their shorter
digests, for a run that has their units. Each is renamed in a transaction, so a kill loses none.
"""

import copyreg
import io
import os
import pickle
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import FunctionType
from typing import Any

import cloudpickle

from shoal.pipeline.digest.digester import Digester
from shoal.pipeline.digest.forms import Unidentifiable
from shoal.pipeline.digest.frozen import FrozenDigester
from shoal.pipeline.environment.driver import DriverEnvironment
from shoal.pipeline.plan.nodes import Stage
from shoal.pipeline.serialize.exceptions import Fault
from shoal.pipeline.serialize.shared_value import SharedValue
from shoal.pipeline.tracing.states import FILE, States, key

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
    "pipeline.parallel": "pipeline.joblib",
    "pipeline.run.events": "pipeline.monitor.events",
    "pipeline.run.plan": "pipeline.driver.explain",
    "pipeline.run.store": "pipeline.checkpoint.index",
    "pipeline.run.values": "pipeline.checkpoint.values",
    "pipeline.stores.blocks": "pipeline.sinks.zarr.write",
    "pipeline.stores.metadata": "pipeline.sinks.zarr.metadata",
    "pipeline.stores.rows": "pipeline.sinks.table",
    "pipeline.stores.samples": "pipeline.sinks.zarr.inputs",
    "pipeline.stores.schema": "pipeline.sinks.zarr.schema",
    "pipeline.stores.steps": "pipeline.sinks.zarr.steps",
    "pipeline.stores.transforms": "pipeline.sinks.zarr.transform",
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
    "tasks.linkage.scoring": "tasks.linkage._score",
    "tasks.linkage.string_kernels": "tasks.linkage.kernels.strings",
    "tasks.linkage.vector_kernels": "tasks.linkage.kernels.vectors",
    "tasks.objects.graph": "tasks.objects.job",
    "tasks.sweep.graph": "tasks.sweep.job",
}
#: The classes in those that have another name now.
_CLASSES = {"pipeline.stores.blocks.Piece": "RowFile", "pipeline.data.listing.Entry": "FileInfo"}
#: The names that 0.1's digests have for our classes, functions and fields, by today's.
_RENAMED = {
    "StageFunctions": "Recipe",
    "_StageInfo": "_Form",
    "_load_stage": "_make_work",
    "functions": "recipe",
}

#: The statements that take the tables of each format to the next.
UPGRADES = {
    1: "ALTER TABLE stages ADD COLUMN reads TEXT DEFAULT '{}';"
    "ALTER TABLE stages ADD COLUMN format INTEGER DEFAULT 1;"
}


def stage_row(row: Sequence[Any]) -> list[Any]:
    """Return a row of the table of stages as the upgrade leaves it."""
    return [*row, "{}", 1][:6]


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
        return super().find_class(f"shoal.{MOVED[within]}", _CLASSES.get(f"{within}.{name}", name))


class _Fault(Fault):
    """Its exception is a pickle within the pickle."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        with suppress(Exception):  # Its summary then stands for it.
            self._pickled = cloudpickle.dumps(loads(self._pickled))


class Format1Digester(FrozenDigester):
    """Digests our own objects as 0.1 had them. A job inside a Dask graph has those in its tasks."""

    def known_form(self, value: Any) -> Any:
        if isinstance(value, SharedValue):
            return "box", value.value()
        if isinstance(value, DriverEnvironment):
            return "surroundings"
        if isinstance(value, Stage):
            fields = {_RENAMED.get(name, name): x for name, x in vars(value).items()}
            if not fields["declared"]:
                del fields["declared"]
            return [copyreg.__newobj__, (Stage,), fields, None, None]  # type: ignore[attr-defined]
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


def with_paths(record: States, item: Callable[[], Any]) -> States:
    """Give today's keys to the files that format 1 knew by their place among an item's parts."""
    if not all(name.isdigit() for name in record):
        return record
    parts = whole if isinstance(whole := item(), tuple) else (whole,)
    paths = {os.fsdecode(parts[int(place)]): state for place, state in record.items()}
    return {key(FILE, x): state for x, state in paths.items() if state or not os.path.isdir(x)}


def is_lookalike(saved: Any, item: Any) -> bool:
    """Tell an item that format 1 took for the saved one. A large item was not saved to compare."""
    with suppress(Unidentifiable, RecursionError):
        now, first = Digester(), Format1Digester()
        return now.digest(saved) != now.digest(item) and first.digest(saved) == first.digest(item)
    return False
