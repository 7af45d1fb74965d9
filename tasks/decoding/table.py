"""Transcripts as the rows of a table."""

from collections.abc import Mapping
from typing import Any

from shoal import pipeline
from shoal._errors import InputError, one_of
from shoal.tasks.decoding.results import Transcript

_COLUMNS = {
    "texts": ("idx", "hyp"),
    "beams": ("idx", "beam", "hyp"),
    "words": ("idx", "word", "start", "end", "confidence"),
}


def rows(transcripts: pipeline.Job, of: str = "texts", *, truths: Any = None) -> pipeline.Job:
    """Turn a job's transcripts into rows on the workers, for `to_parquet` or `write_rows`.

    Parameters
    ----------
    transcripts : Job
        From `ctc`, `attention` or `transcribe`. It keeps its own place in a checkpoint.
    of : "texts", "beams" or "words"
        What has a row: each best text, with `idx` and `hyp`; each text in a beam, with `idx`,
        `beam` and `hyp`; or each timed word, with `idx`, `word`, `start`, `end` and `confidence`.
    truths : dict or Corpus, optional
        The right texts by id, for a last column `truth` beside `hyp`.

    Returns
    -------
    Job
        Of records, which are dicts, in the utterances' order.

    Examples
    --------
    >>> import numpy as np
    >>> from shoal.tasks.decoding import ctc
    >>> rows(ctc({"a": np.eye(3)[[1, 2]]}, ["<pad>", "N", "O"])).compute(scheduler="sync")
    [{'idx': 'a', 'hyp': 'NO'}]
    """
    one_of("of", of, tuple(_COLUMNS))
    if not isinstance(transcripts, pipeline.Job):
        raise InputError(f"transcripts must be a job, such as ctc gives, not {transcripts!r:.60}.")
    if not isinstance(truths := getattr(truths, "truths", truths), Mapping | None):
        raise InputError(f"truths must be a dict by id or a Corpus, not {truths!r:.60}.")
    shared = {"of": of, "truths": truths}
    return (
        transcripts.saved().flat_map(rows_of, shared=shared, name=of, releases_gil=True).unsaved()
    )


def columns_of(of: str, truths: Mapping[Any, str] | None) -> tuple[str, ...]:
    return _COLUMNS[of] + ("truth",) * (truths is not None and of != "words")


def rows_of(transcript: Transcript, of: str, truths: Mapping[Any, str] | None) -> list[Any]:
    name, columns = transcript.id, columns_of(of, truths)
    truth: tuple[str, ...] = ()
    if truths is not None and "truth" in columns:
        if name not in truths:
            raise InputError(f"truths has no text for utterance {name!r}.")
        truth = (truths[name],)
    cells: Any = [(transcript.text,)]
    if of == "beams":
        cells = enumerate(beam.text for beam in transcript.beams)
    elif of == "words":
        if transcript.text and not transcript.words:
            raise InputError("These transcripts have no words' times. Decode with word_times=True.")
        cells = transcript.words
    return [dict(zip(columns, (name, *each, *truth), strict=True)) for each in cells]
