"""Walks as sentences of ids, a batch at a time."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from shoal import pipeline
from shoal._atomic import atomic_write
from shoal._errors import InputError
from shoal.tasks.graphs._walks import text
from shoal.tasks.graphs.edges import Ids, node_index
from shoal.tasks.graphs.graph import Outline, checked_walks, count_visits
from shoal.tasks.graphs.source import derived, one_graph

if TYPE_CHECKING:
    import pandas as pd


class Corpus:
    """Walks as lists of ids in text, which gensim takes as its `sentences`.

    Every pass runs the job again and gives the same walks, so they are never all in memory.

    Parameters
    ----------
    graph : Graph, anything that builds one, or the job of `scan`
    walks : Job
        From `walks` or `struc2vec_walks`, on that graph.
    **options
        Those of `Job.compute`, for every pass. With a `checkpoint`, later passes only read it.

    Examples
    --------
    >>> from shoal.tasks.graphs import Graph, walks
    >>> arc = Graph([(7, 8)], directed=True)
    >>> list(Corpus(arc, walks(arc, length=5, per_node=1, seed=0), scheduler="sync"))
    [['7', '8'], ['8']]
    """

    def __init__(self, graph: Any, walks: pipeline.Job, **options: Any) -> None:
        self._source, self._walks, self._options = one_graph(graph), walks, options
        self._facts = walks.plan().facts if isinstance(walks, pipeline.Job) else {}
        if "per_node" not in self._facts:
            raise InputError(
                "walks must be the Job that graphs.walks or graphs.struc2vec_walks returns. "
                "For an array that is already computed, use graph.labels(array)."
            )
        if (own := self._source.facts.get("scan")) != (theirs := self._facts.get("scan")):
            raise InputError(
                f"The walks are on {theirs or 'a graph in memory'}, but the corpus was given "
                f"{own or 'a graph in memory'}. Give both the same scan."
            )
        #: None until a scan has run.
        self._outline: Outline | None = None
        self._lazy_ids = derived(self._source.outline, self._ids_of)

    def __len__(self) -> int:
        return self._facts["per_node"] * len(self._outlined().ids)

    def __iter__(self) -> Iterator[list[str]]:
        words = np.array([*text.words_of(self._outlined().ids), ""], object)
        for batch in self._results(self._walks):
            sizes = np.count_nonzero(checked_walks(batch, len(words) - 1) >= 0, axis=1)
            for walk, size in zip(batch, sizes.tolist(), strict=True):
                yield words.take(walk[:size]).tolist()

    def counts(self) -> pd.Series:
        """Return how often each node is in the walks. Starts count; padding does not."""
        import pandas as pd

        size = len(ids := self._outlined().ids)
        visits = np.zeros(size, np.int64)
        for batch in self._results(self._walks):
            visits += count_visits(checked_walks(batch, size), size)
        return pd.Series(visits, node_index(ids), name="count")

    def write(self, path: str | os.PathLike[str], *, separator: str = " ") -> int:
        """Write a walk a line in UTF-8, whole or not at all.

        The workers write pieces beside the file, which are joined in order as they come. A worker
        that cannot reach that folder sends its text instead.

        Parameters
        ----------
        path : str or path
            It is gzipped if it ends in ``.gz``.
        separator : str
            A space, which suits gensim's `corpus_file` and fastText, or a tab.

        Returns
        -------
        int
            The number of ids written.
        """
        if separator not in (" ", "\t"):
            raise InputError(f"separator must be a space or a tab, not {separator!r}.")
        if os.fspath(path).lower().endswith((".bz2", ".xz", ".zip")):
            raise InputError(f"Cannot write {path}: a corpus is plain or gzipped. End it in .gz.")
        spelling = derived(self._lazy_ids, partial(text.spelling_of, separator=separator))
        zipped, n_words = os.fspath(path).lower().endswith(".gz"), 0
        with atomic_write(path) as file, text.folder_for_pieces(path) as folder:
            # A checkpoint holds the walks themselves, for every kind of pass.
            walks = self._walks.saved() if self._options.get("checkpoint") else self._walks
            shared = {"spelling": spelling, "zipped": zipped, "folder": folder}
            for piece in self._results(walks.map(text.write_piece, shared=shared).unsaved()):
                piece.append_to(file)
                n_words += piece.n_words
        return n_words

    def to_parquet(
        self, url: str | os.PathLike[str], *, storage_options: dict[str, Any] | None = None
    ) -> pipeline.Job:
        """Describe writing the walks to a folder of Parquet files, from the workers.

        Parameters
        ----------
        url, storage_options
            As for `Job.to_parquet`.

        Returns
        -------
        Job
            Computes the folder's URL. The table has a row for each walk, in order, and the one
            column ``walk``: a list of ids, without padding. Ids that are not integers are text.
        """
        shared = {"ids": derived(self._lazy_ids, _arrow_ids)}
        rows = self._walks.map(_as_rows, shared=shared)
        return rows.to_parquet(url, storage_options=storage_options)

    def _outlined(self) -> Outline:
        if self._outline is None:
            self._lazy_ids.compute(**self._options)
        assert self._outline
        return self._outline

    def _ids_of(self, graph: Outline) -> Ids:
        if (n_nodes := self._facts.get("nodes", graph.n_nodes)) != graph.n_nodes:
            raise InputError(
                f"The walks are on {n_nodes:,} nodes, but the graph has {graph.n_nodes:,}."
            )
        if graph.ids.dtype != np.int64:
            text.words_of(graph.ids)  # Refuses ids that are alike as text.
        self._outline = graph
        return graph.ids

    def _results(self, job: pipeline.Job) -> Iterator[Any]:
        with job.submit(**self._options) as run:
            for result in run:
                if not isinstance(result, pipeline.Failure):  # The run raises these at its end.
                    yield result

    def __repr__(self) -> str:
        if self._outline is None:
            return f"<Corpus: walks on {self._facts['scan']}>"
        return f"<Corpus: {len(self):,} walks on {self._outline.n_nodes:,} nodes>"


def _arrow_ids(ids: Ids) -> Any:
    import pyarrow as pa

    return pa.array(np.asarray(ids) if ids.dtype == np.int64 else text.words_of(ids))


def _as_rows(batch: np.ndarray, *, ids: Any) -> Any:
    import pyarrow as pa

    visited = checked_walks(batch, len(ids)) >= 0
    ends = np.concatenate([[0], visited.sum(axis=1).cumsum()])
    return pa.table({"walk": pa.ListArray.from_arrays(ends, ids.take(batch[visited]))})
