"""Files of true transcripts and of hypotheses."""

import os
from collections.abc import Mapping, Sequence

import pandas as pd

from shoal.cluster.errors import InputError
from shoal.pipeline.data.tables import write_table
from shoal.pipeline.data.text import read_text
from shoal.tasks.decoding.graph import Transcript


def read_truths(path: str | os.PathLike[str], ids: Sequence[object]) -> dict[object, str]:
    """Return the text of each of `ids`, from lines of an id, then a space or tab, then the text."""
    wanted = {str(name) for name in ids}
    texts: dict[str, str] = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        cells = [_unquoted(cell.strip()) for cell in line.split("\t") if cell.strip()]
        if cells and cells[0] not in wanted:  # Only a tab can follow an id with spaces in it.
            cells = [*cells[0].split(maxsplit=1), *cells[1:]]
        if not cells or cells[0] not in wanted:
            continue
        if len(cells) > 2:
            raise InputError(
                f"{path}, line {number} has {len(cells)} fields, not an id and a text."
            )
        if cells[0] in texts:
            raise InputError(f"{path}, line {number} repeats the utterance {cells[0]!r}.")
        texts[cells[0]] = " ".join("".join(cells[1:]).split())
    if missing := [name for name in ids if str(name) not in texts]:
        more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise InputError(
            f"{path} has no text for utterance {missing[0]!r}{more}. "
            "Each line must be an id, a space or tab, and the text."
        )
    if not any(texts.values()):
        raise InputError(f"{path} holds no words for these utterances.")
    return {name: texts[str(name)] for name in ids}


def write_hypotheses(
    transcripts: Sequence[Transcript],
    truths: Mapping[object, str] | None,
    path: str | os.PathLike[str],
) -> None:
    """Write the columns `idx`, `hyp` and, if it is known, `truth`."""
    columns = {
        "idx": [transcript.id for transcript in transcripts],
        "hyp": [transcript.text for transcript in transcripts],
    }
    if truths is not None:
        columns["truth"] = [truths[transcript.id] for transcript in transcripts]
    write_table(pd.DataFrame(columns), path)


def _unquoted(cell: str) -> str:
    quoted = len(cell) > 1 and cell[0] == cell[-1] == '"'
    return cell[1:-1].replace('""', '"') if quoted else cell
