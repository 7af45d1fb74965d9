"""Tables of hypotheses, of beams and of words."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from shoal.pipeline.io.tables import write_table
from shoal.tasks.decoding.results import Transcript, Word

Truths = Mapping[Any, str] | None


def write_hypotheses(
    transcripts: Sequence[Transcript], truths: Truths, path: str | os.PathLike[str]
) -> None:
    """Write the columns `idx`, `hyp` and, if it is known, `truth`."""
    _write([(each.id, each.text) for each in transcripts], ["idx", "hyp"], truths, path)


def write_beams(
    transcripts: Sequence[Transcript], truths: Truths, path: str | os.PathLike[str]
) -> None:
    """Write the columns `idx`, `beam`, which is 0 for the best, `hyp` and perhaps `truth`."""
    rows = [(each.id, n, beam.text) for each in transcripts for n, beam in enumerate(each.beams)]
    _write(rows, ["idx", "beam", "hyp"], truths, path)


def write_words(transcripts: Sequence[Transcript], path: str | os.PathLike[str]) -> None:
    """Write the columns `idx`, `word`, `start`, `end` and `confidence`."""
    rows = [(each.id, *word) for each in transcripts for word in each.words]
    _write(rows, ["idx", "word", *Word._fields[1:]], None, path)


def _write(rows: list[Any], names: list[str], truths: Truths, path: str | os.PathLike[str]) -> None:
    frame = pd.DataFrame(rows, columns=names)
    if truths is not None:
        frame["truth"] = [truths[row[0]] for row in rows]
    write_table(frame, path)
