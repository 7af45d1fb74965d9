"""Files of true transcripts, of words, and of hypotheses."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from shoal.cluster.errors import InputError
from shoal.pipeline.data.text import read_text
from shoal.tasks.decoding.results import Transcript, Word

Truths = Mapping[Any, str] | None
_WEIGHT = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def read_truths(path: str | os.PathLike[str], ids: Sequence[object]) -> dict[object, str]:
    """Return the text of each of `ids`, from lines of an id, then a space or tab, then the text."""
    texts = read_transcripts(path, {str(name) for name in ids})
    return truths_of(ids, texts, path)


def truths_of(ids: Sequence[object], texts: Mapping[str, str], source: object) -> dict[object, str]:
    """Return the text of each of `ids`, refusing a source that lacks one."""
    if missing := [name for name in ids if str(name) not in texts]:
        more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise InputError(
            f"{source} has no text for utterance {missing[0]!r}{more}. "
            "Each line must be an id, a space or tab, and the text."
        )
    truths = {name: texts[str(name)] for name in ids}
    if not any(truths.values()):
        raise InputError(f"{source} holds no words for these utterances.")
    return truths


def read_transcripts(
    path: str | os.PathLike[str], wanted: set[str] | None = None
) -> dict[str, str]:
    """Return the texts in a file by their ids: all of them, or those that are `wanted`."""
    texts: dict[str, str] = {}
    for number, cells in _rows(path):
        if cells[0] not in (wanted or ()):  # Only a tab can follow an id with spaces in it.
            cells = [*cells[0].split(maxsplit=1), *cells[1:]]
        if wanted is not None and cells[0] not in wanted:
            continue
        if len(cells) > 2:
            raise InputError(
                f"{path}, line {number} has {len(cells)} fields, not an id and a text."
            )
        if cells[0] in texts:
            raise InputError(f"{path}, line {number} repeats the utterance {cells[0]!r}.")
        texts[cells[0]] = " ".join("".join(cells[1:]).split())
    return texts


def read_lexicon(path: str | os.PathLike[str]) -> list[str]:
    """Return the first word of each line. A spelling or a count may follow it."""
    return [cells[0].split()[0] for _, cells in _rows(path)]


def read_hotwords(path: str | os.PathLike[str], weight: float) -> dict[str, float]:
    """Return a word or phrase from each line, with the weight after its tab, or else `weight`."""
    hotwords = {}
    for number, (phrase, *rest) in _rows(path):
        if len(rest) > 1 or (rest and not _WEIGHT.fullmatch(rest[0])):
            raise InputError(
                f"{path}, line {number}: only a weight, such as 7.5, may follow the tab after "
                f"{phrase!r}."
            )
        hotwords[phrase] = float(rest[0]) if rest else weight
    if not hotwords:
        raise InputError(f"{path} holds no hotwords.")
    return hotwords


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
    import pandas as pd  # Workers import this module, and never write.

    from shoal.pipeline.data.tables import write_table

    frame = pd.DataFrame(rows, columns=names)
    if truths is not None:
        frame["truth"] = [truths[row[0]] for row in rows]
    write_table(frame, path)


def _rows(path: str | os.PathLike[str]) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and the filled cells, between tabs, of each line that has any."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if cells := [text for cell in line.split("\t") if (text := _unquoted(cell.strip()))]:
            yield number, cells


def _unquoted(cell: str) -> str:
    quoted = len(cell) > 1 and cell[0] == cell[-1] == '"'
    return cell[1:-1].replace('""', '"').strip() if quoted else cell
