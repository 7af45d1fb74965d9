"""Decoding a corpus, as a Job with one item for each utterance."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from shoal import pipeline
from shoal.tasks.decoding._ctc.search import Search
from shoal.tasks.decoding.io.emissions import Utterance, checked_input
from shoal.tasks.decoding.lm.model import NgramModel
from shoal.tasks.decoding.results import Transcript


def ctc(
    emissions: Any,
    labels: Any,
    *,
    blank: int | str | None = None,
    beam_width: int = 100,
    lm: NgramModel | str | os.PathLike[str] | None = None,
    lm_unit: str | None = None,
    alpha: float = 0.5,
    beta: float = 1.5,
    n_best: int | None = 1,
    hotwords: Iterable[str] | Mapping[str, float] | None = None,
    hotword_weight: float = 10.0,
    lexicon: Iterable[str] | NgramModel | str | os.PathLike[str] | None = None,
    word_times: bool = False,
    frame_rate: float | None = None,
    separator: int | str | None = None,
    language: str | None = None,
    lengths: Any = None,
    label_cutoff: float | None = -5.0,
    beam_threshold: float | None = 10.0,
) -> pipeline.Job:
    """Decode the outputs of a CTC model to text, by prefix beam search.

    Parameters
    ----------
    emissions
        A (frames, labels) array for each utterance, of probabilities, log-probabilities or logits:
        a list or dict of arrays, a 3-d array, an ``.npz`` file or a folder of ``.npy`` files.
        Its id is its key, its file's name or its position. It holds probabilities if no value is
        negative and no row sums to over 1.05. Rows of -100 are padding, and so are trailing rows
        of 0 or ``-inf``. Workers read the files, so a NaN in one fails only that utterance.
    labels
        A list in column order, a dict from label to column, or a JSON file of either; a Hugging
        Face or SentencePiece tokenizer, its ``tokenizer.json``, ``.model`` or ``.vocab``; a text
        file with a token on each line, alone or before its column; a fairseq dictionary; or a
        folder that holds one. The settings saved beside a ``vocab.json`` are read too.
        ``▁`` or ``Ġ`` starts a word, ``##`` continues one, and bytes such as ``<0xC3>`` join into
        characters. Special tokens, and labels in angle or square brackets, act as blanks.
    blank : int or str, optional
        The blank's column or label. By default it is recognised by its name, such as ``<blank>``,
        ``<blk>``, ``<pad>`` or ``_``, or else it is a dict's one unused column, or a column after
        the last label. If you name another, ``<pad>`` is ordinary text.
    beam_width : int
        The most hypotheses to keep. 1 without `lm`, `hotwords` or `lexicon` is greedy decoding.
    lm : NgramModel or path, optional
        An n-gram model. It is matched in its own case, and the text keeps the labels' case.
    lm_unit : "word", "piece", "nemo" or "character", optional
        What `lm` counts, which by default is told from its vocabulary. Pieces are the labels
        themselves. NeMo writes each as ``chr(column + 100)``.
    alpha, beta : float
        Each word, piece or character adds ``alpha * ln P(it | history) + beta``, as in pyctcdecode.
    n_best : int or None
        The most texts to return for an utterance, in `Transcript.beams`. None gives the whole beam.
    hotwords : list of str, or dict, optional
        Words and phrases to favour, or a dict of them with their weights. They may overlap. They
        count as known words, and get past `label_cutoff`, which slows the search.
    hotword_weight : float
        What each occurrence of a hotword in a list adds to a text's log score.
    lexicon : list of str, path or NgramModel, optional
        The only words that a text may have, beside the hotwords. A file has one at the start of
        each line. `label_cutoff` does not apply, and a last word that is unfinished is left out.
    word_times : bool
        Give each hypothesis its `words`, with their times and confidences, from the likeliest
        path. Each Chinese character is a word if no label separates words, or if `lm` counts
        pieces or characters.
    frame_rate : float, optional
        Frames a second. With it, words' times are in seconds, and without it in frames.
    separator : int or str, optional
        The column or label between words. By default a space, ``|`` or word pieces' marks.
    language : str, optional
        Which labels to use, if they are nested by language, as those of MMS are.
    lengths : sequence of int, optional
        The true number of frames of each utterance in a padded batch.
    label_cutoff : float or None
        Skip labels with a lower log-probability than this, except a frame's best.
    beam_threshold : float or None
        Drop hypotheses whose log score is this far below the best.

    Returns
    -------
    Job
        Of a list with a `Transcript` for each utterance, in input order.

    Notes
    -----
    A text's probability is the sum over the paths that spell it, whatever their extra separators or
    their split into pieces. With a wide enough beam and neither threshold, every score is exact.
    A model of pieces scores each split apart, and `lm_score` is that of the best split.

    An utterance starts after ``<s>`` and ends with ``</s>``. In a model of words, an unknown word
    has the log10 probability of ``<unk>``, less 10, and an unfinished word that starts no known one
    carries ``-10 * max(1, letters / 6)`` until it ends.

    Every few frames, only the `n_best` best are kept of the hypotheses that share their model
    history and their unfinished word. So the best text can change with `n_best`.

    Examples
    --------
    >>> import numpy as np
    >>> frames = np.eye(3)[[1, 0, 1, 2]]
    >>> ctc([frames], ["<pad>", "A", "B"]).compute(scheduler="sync")[0].text
    'AAB'
    """
    utterances, alphabet = checked_input(emissions, labels, blank, separator, lengths, language)
    search = Search(
        alphabet,
        utterances,
        beam_width=beam_width,
        lm=lm,
        lm_unit=lm_unit,
        alpha=alpha,
        beta=beta,
        n_best=n_best,
        hotwords=hotwords,
        hotword_weight=hotword_weight,
        lexicon=lexicon,
        word_times=word_times,
        frame_rate=frame_rate,
        label_cutoff=label_cutoff,
        beam_threshold=beam_threshold,
    )
    job = pipeline.map(
        _decode,
        utterances,
        shared={"search": search},
        cost=[utterance.cost for utterance in utterances],
        name="decode_ctc",
        releases_gil=True,
    )
    return job.with_facts(
        utterances=len(utterances),
        frames=sum(utterance.frames for utterance in utterances),
        blank=alphabet.blank,
        search="greedy" if search.greedy else "beam",
    )


def _decode(utterance: Utterance, search: Search) -> Transcript:
    frames = utterance.load()
    pipeline.count(frames=len(frames))
    return search.decode(utterance.id, frames)
