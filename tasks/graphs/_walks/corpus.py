"""Walks as sentences of ids, a batch at a time."""

import gzip
import os
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from shoal import pipeline
from shoal._atomic import atomic_write
from shoal._errors import InputError
from shoal.tasks._jit import frozen, kernel
from shoal.tasks.graphs.collection import running_offsets
from shoal.tasks.graphs.graph import as_graph, checked_walks, count_visits

_LINE_FEED = ord("\n")
#: Random walks hardly compress better at the slower levels.
_GZIP_LEVEL = 1


class Corpus:
    """Walks as lists of ids in text, which gensim takes as its `sentences`.

    Every pass runs the job again and gives the same walks, so they are never all in memory.

    Parameters
    ----------
    graph : Graph, or anything that builds one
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
        graph = as_graph(graph)
        facts = walks.plan().facts if isinstance(walks, pipeline.Job) else {}
        if "walks" not in facts:
            raise InputError(
                "walks must be the Job that graphs.walks or graphs.struc2vec_walks returns. "
                "For an array that is already computed, use graph.labels(array)."
            )
        if facts["nodes"] != graph.n_nodes:
            raise InputError(
                f"The walks are on {facts['nodes']:,} nodes, but the graph has {graph.n_nodes:,}."
            )
        self._nodes, self._walks, self._options = graph.nodes, walks, options
        self._size = int(facts["walks"])
        self._words = [str(node) for node in graph.nodes.tolist()]
        if (alike := pd.Index(self._words).duplicated()).any():
            raise InputError(f"Two ids are {self._words[alike.argmax()]!r} as text. Rename one.")

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[list[str]]:
        words = np.array([*self._words, ""], object)
        for batch in self._results(self._walks):
            sizes = np.count_nonzero(checked_walks(batch, len(self._words)) >= 0, axis=1)
            for walk, size in zip(batch, sizes.tolist(), strict=True):
                yield words.take(walk[:size]).tolist()

    def counts(self) -> pd.Series:
        """Return how often each node is in the walks. Starts count; padding does not."""
        size = len(self._nodes)
        visits = np.zeros(size, np.int64)
        for batch in self._results(self._walks):
            visits += count_visits(checked_walks(batch, size), size)
        return pd.Series(visits, self._nodes, name="count")

    def write(self, path: str | os.PathLike[str], *, separator: str = " ") -> int:
        """Write a walk a line in UTF-8, whole or not at all.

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
        breaks = re.compile(r"\s|^$" if separator == " " else r"[\t\n\r]|^$")
        if (word := next(filter(breaks.search, self._words), None)) is not None:
            tabs = separator == " " and " " in word
            advice = 'Use separator="\\t" (--tabs)' if tabs else "Rename it"
            raise InputError(f"The id {word!r} would not be read back as one word. {advice}.")
        words = [(word + separator).encode() for word in self._words]
        spelling = frozen(np.frombuffer(b"".join(words), np.uint8))
        if os.fspath(path).lower().endswith((".bz2", ".xz", ".zip")):
            raise InputError(f"Cannot write {path}: a corpus is plain or gzipped. End it in .gz.")
        zipped = os.fspath(path).lower().endswith(".gz")
        as_text = partial(_as_text, spelling, running_offsets([*map(len, words)]), zipped)
        if self._options.get("checkpoint") is None:
            texts = self._results(self._walks.map(as_text))
        else:  # The checkpoint holds the walks themselves, for every kind of pass.
            texts = map(as_text, self._results(self._walks))
        n_words = 0
        with atomic_write(path) as file:
            for text, count in texts:
                file.write(text)
                n_words += count
        return n_words

    def _results(self, job: pipeline.Job) -> Iterator[Any]:
        with job.submit(**self._options) as run:
            for result in run:
                if not isinstance(result, pipeline.Failure):  # The run raises these at its end.
                    yield result

    def __repr__(self) -> str:
        return f"<Corpus: {self._size:,} walks on {len(self._nodes):,} nodes>"


def _as_text(
    spelling: np.ndarray, offsets: np.ndarray, zipped: bool, batch: np.ndarray
) -> tuple[Any, int]:
    """Return a batch's lines and its number of ids. Gzip files may be joined end to end."""
    walks = frozen(checked_walks(batch, len(offsets) - 1), np.int32)
    visited = walks[walks >= 0]
    text = np.empty((offsets[visited + 1] - offsets[visited]).sum(), np.uint8)
    _spell(frozen(spelling), frozen(offsets), walks, text)
    return gzip.compress(text.data, _GZIP_LEVEL, mtime=0) if zipped else text, len(visited)


@kernel
def _spell(spelling: np.ndarray, offsets: np.ndarray, walks: np.ndarray, text: np.ndarray) -> None:
    written = np.uint64(0)
    for row in range(len(walks)):
        for node in walks[row]:
            if node >= 0:
                for place in range(np.uint64(offsets[node]), np.uint64(offsets[node + 1])):
                    text[written] = spelling[place]
                    written += np.uint64(1)
        if written:
            text[written - np.uint64(1)] = _LINE_FEED  # In place of the last separator.
