"""`shoal decode`: CTC emissions to text."""

import re
import warnings

import click

from shoal.cli.common import RunFlags, runs_work


@click.command()
@click.argument("emissions")
@click.option("--vocab", required=True, metavar="FILE", help="The labels, as in a vocab.json.")
@click.option("--lm", metavar="ARPA", help="An n-gram model of words, plain or gzipped.")
@click.option("--truth", metavar="FILE", help="Lines of 'ID TEXT', for the word error rate.")
@click.option("--out", required=True, metavar="HYP.tsv", help="Where to write the texts.")
@click.option("--beam-width", default=100, show_default=True, help="1 without --lm is greedy.")
@click.option("--alpha", default=0.5, show_default=True, help="The weight of the word model.")
@click.option("--beta", default=1.5, show_default=True, help="With --lm, a bonus for each word.")
@click.option("--blank", metavar="LABEL", help="The blank, or its column, if not recognised.")
@click.option("--separator", metavar="LABEL", help="The same for the label between words.")
@runs_work()
def decode(
    flags: RunFlags,
    emissions: str,
    vocab: str,
    lm: str | None,
    truth: str | None,
    out: str,
    beam_width: int,
    alpha: float,
    beta: float,
    blank: str | None,
    separator: str | None,
) -> None:
    """Decode a speech model's CTC emissions to text.

    EMISSIONS is an .npz file or a folder of .npy files, with a (frames, labels) array of
    probabilities, log-probabilities or logits for each utterance.

    \b
    Example:
      shoal decode emissions.npz --vocab vocab.json --lm 3gram.arpa.gz --out hyp.tsv
    """
    from shoal.pipeline.data.atomic import check_writable
    from shoal.tasks import decoding
    from shoal.tasks.decoding.emissions import list_utterances
    from shoal.tasks.decoding.files import read_truths, write_hypotheses

    check_writable(out)
    arrays = {utterance.id: utterance.values for utterance in list_utterances(emissions)}
    truths = None if truth is None else read_truths(truth, list(arrays))
    with warnings.catch_warnings(record=True) as doubts:
        warnings.simplefilter("always", UserWarning)
        job = decoding.ctc(
            arrays,
            vocab,
            blank=_label_or_column(blank),
            separator=_label_or_column(separator),
            beam_width=beam_width,
            lm=lm,
            alpha=alpha,
            beta=beta,
        )
    for doubt in doubts:
        flags.say(f"Warning: {doubt.message}")
    with flags.connected() as options:
        transcripts = job.compute(**options)
    wer = None if truths is None else decoding.word_error_rate(truths, transcripts)
    write_hypotheses(transcripts, truths, out)
    flags.report({"utterances": len(transcripts), "wer": wer})


def _label_or_column(value: str | None) -> int | str | None:
    return int(value) if value and re.fullmatch(r"-?[0-9]{1,9}", value) else value
