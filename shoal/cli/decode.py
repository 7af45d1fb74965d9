"""`shoal decode`: a model's emissions, or audio, to text."""

import os
import re
import warnings
from typing import Any

import click

import shoal
from shoal.cli.common import RunFlags, runs_work
from shoal.cli.tables import files_of, reads_tables
from shoal.tasks import decoding

_BESIDE_OUT = "\0"


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option("--vocab", metavar="FILE", help="The emissions' labels, as in a vocab.json.")
@click.option("--model", metavar="NAME", help="For audio: a Hugging Face CTC or Whisper model.")
@click.option("--lm", metavar="FILE", help="A model of words: ARPA, plain or gzipped, or saved.")
@click.option(
    "--truth", metavar="FILE", help="Lines of 'ID TEXT', a table or a corpus, to score by."
)
@click.option("--out", required=True, metavar="HYP.tsv", help="Where to write the best texts.")
@click.option(
    "--beams",
    is_flag=False,
    flag_value=_BESIDE_OUT,
    metavar="[FILE]",
    help="Also write every text in the beam.  [default: HYP-beams.tsv]",
)
@click.option("--n-best", type=int, help="The most texts that --beams writes for an utterance.")
@click.option("--words", metavar="FILE", help="Also write each word's times and confidence.")
@click.option("--frame-rate", type=float, metavar="HZ", help="The emissions', to time in seconds.")
@click.option("--beam-width", type=int, help="1 alone is greedy.  [default: 100; Whisper, 5]")
@click.option("--beam-threshold", type=float, help="Drop texts this far behind.  [default: 10]")
@click.option("--alpha", type=float, help="The weight of the word model.  [default: 0.5]")
@click.option("--beta", type=float, help="With --lm, a bonus for each word.  [default: 1.5]")
@click.option("--lm-weight", type=float, help="For Whisper, in place of those.  [default: 0.3]")
@click.option("--tune", is_flag=True, help="Choose --alpha and --beta by --truth, and report them.")
@click.option("--hotword", multiple=True, metavar="TEXT", help="A word or phrase to favour.")
@click.option("--hotwords", metavar="FILE", help="One a line, perhaps with a tab and its weight.")
@click.option("--hotword-weight", default=10.0, show_default=True, help="The bonus for each.")
@click.option("--lexicon", metavar="FILE", help="The only words allowed, one a line.")
@click.option("--language", metavar="CODE", help="For Whisper, such as en.  [default: detected]")
@click.option("--ignore-punctuation", is_flag=True, help="Leave it out of the error rates.")
@click.option("--blank", metavar="LABEL", help="The blank, or its column, if not recognised.")
@click.option("--separator", metavar="LABEL", help="The same for the label between words.")
@reads_tables
@runs_work()
def decode(
    flags: RunFlags,
    sources: tuple[str, ...],
    vocab: str | None,
    model: str | None,
    truth: str | None,
    out: str,
    beams: str | None,
    words: str | None,
    tune: bool,
    ignore_punctuation: bool,
    **given: Any,
) -> None:
    """Decode speech to text, and score it if the true text is known.

    With --vocab, SOURCE is an .npz file or a folder of .npy files, with a (frames, labels) array of
    a CTC model's probabilities, log-probabilities or logits for each utterance. With --model, it is
    an audio file or a folder of them, whose .trans.txt files hold the true text. There may be
    several, and each may be a pattern, such as 'LibriSpeech/test-{clean,other}' or '*.npy&upto=9'.

    \b
    Example:
      shoal decode emissions.npz --vocab vocab.json --lm 3gram.arpa.gz --out hyp.tsv
      shoal decode LibriSpeech/test-other --model facebook/wav2vec2-base-960h --out hyp.tsv
    """
    from shoal.tasks.decoding._ctc.lm_scorer import as_model
    from shoal.tasks.decoding.io.corpus import is_corpus

    if (vocab is None) == (model is None):
        raise shoal.InputError("Give either --vocab, to decode emissions, or --model, for audio.")
    if beams == _BESIDE_OUT:
        beams = re.sub(r"(\.[^./\\]+)?(\.gz)?$", r"-beams\g<0>", out, count=1)
    paths = _local_paths(sources)
    lists = [given["hotwords"], given["lexicon"], None if truth and is_corpus(truth) else truth]
    inputs = [*paths, vocab, given["lm"], *files_of(*lists)]
    flags.check_outputs({"--out": out, "--beams": beams, "--words": words}, inputs)
    options = _search_options(given, all_beams=beams is not None, word_times=words is not None)
    if tune and (model or not truth or "lm" not in options or {"alpha", "beta"} & set(options)):
        raise shoal.InputError("--tune needs --vocab, --lm and --truth, and no --alpha or --beta.")
    if vocab and (strays := sorted({"language", "lm_weight"} & set(options))):
        raise shoal.InputError(f"--{strays[0].replace('_', '-')} is only for a Whisper --model.")

    weights: dict[str, float] = {}
    with warnings.catch_warnings(record=True) as doubts:
        warnings.simplefilter("always", UserWarning)
        if "lm" in options:
            options["lm"] = as_model(options["lm"])
        if model is None:
            arrays = _emissions_in(paths)
            truths = None if truth is None else _read_truths(truth, [each.id for each in arrays])
            job = decoding.ctc(arrays, vocab, **options)  # This checks the options, even to tune.
            job = _tuned(arrays, vocab, truths, options, weights) if tune else job
        else:
            corpus = _corpus_in(paths)
            ids = [sample.id for sample in corpus]
            truths = (corpus.truths or None) if truth is None else _read_truths(truth, ids)
            job = decoding.transcribe(corpus, model, **options)
    for doubt in dict.fromkeys(str(each.message) for each in doubts):
        flags.say(f"Warning: {doubt}")

    transcripts = flags.compute(job)
    _write(out, ["idx", "hyp"], [(x.id, x.text) for x in transcripts], truths)
    if beams is not None:
        ranked = [(x.id, n, beam.text) for x in transcripts for n, beam in enumerate(x.beams)]
        _write(beams, ["idx", "beam", "hyp"], ranked, truths)
    if words is not None:
        timed = [(x.id, *word) for x in transcripts for word in x.words]
        _write(words, ["idx", "word", "start", "end", "confidence"], timed, None)
    scores = _scores(truths, transcripts, ignore_punctuation)
    flags.report({"utterances": len(transcripts), **scores, **weights})


def _local_paths(sources: tuple[str, ...]) -> list[str]:
    from shoal.pipeline.io.urls import local_path

    if urls := [source for source in sources if local_path(source) is None]:
        raise shoal.InputError(f"Cannot decode {urls[0]}: copy it to a disk first.")
    return list(dict.fromkeys(path for spec in sources for path in shoal.files(spec, folders=True)))


def _emissions_in(paths: list[str]) -> list[Any]:
    from shoal.tasks.decoding.io.emissions import list_utterances

    utterances, homes = [], dict[Any, str]()
    for path in paths:
        for utterance in list_utterances(path):
            if (home := homes.setdefault(utterance.id, path)) != path:
                raise shoal.InputError(f"{home} and {path} both hold {utterance!r}. Rename one.")
            utterances.append(utterance)
    return utterances


def _corpus_in(paths: list[str]) -> Any:
    if len(paths) == 1:
        return decoding.read_corpus(paths[0])
    absolute = [os.path.abspath(path) for path in paths]
    return decoding.read_corpus(os.path.commonpath(absolute), absolute)


def _tuned(arrays: Any, vocab: Any, truths: Any, options: Any, weights: dict[str, float]) -> Any:
    """Return one job that finds the best weights, puts them in `weights`, and decodes by them."""

    def decode_with(best: decoding.Tuning) -> Any:
        weights.update(alpha=best.alpha, beta=best.beta)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # Shown already.
            return decoding.ctc(arrays, vocab, **options | weights)

    search = {name: x for name, x in options.items() if name not in ("word_times", "frame_rate")}
    return decoding.tune(arrays, vocab, truths, **search).then(decode_with)


def _search_options(given: dict[str, Any], all_beams: bool, word_times: bool) -> dict[str, Any]:
    """Return the options that were given, as the library spells them."""
    from shoal.tasks.decoding.io.transcripts import read_hotwords

    given = dict(given)
    weight, listed = given.pop("hotword_weight"), given["hotwords"]
    hotwords = dict.fromkeys(given.pop("hotword"), weight)
    given["hotwords"] = (hotwords | read_hotwords(listed, weight) if listed else hotwords) or None
    for role in ("blank", "separator"):
        if given[role] and re.fullmatch(r"-?[0-9]{1,9}", given[role]):
            given[role] = int(given[role])
    if given["n_best"] is not None and not all_beams:
        raise shoal.InputError("--n-best limits what --beams writes, so it needs --beams.")
    options = {name: value for name, value in given.items() if value is not None}
    if all_beams:
        options.setdefault("n_best", None)
    return options | {"word_times": True} if word_times else options


def _read_truths(path: str, ids: list[Any]) -> dict[Any, str]:
    from shoal.tasks.decoding.io.corpus import is_corpus
    from shoal.tasks.decoding.io.transcripts import read_truths, truths_of

    if is_corpus(path):
        return truths_of(ids, decoding.read_corpus(path, audio=False).truths, path)
    return read_truths(path, ids)


def _write(path: str, columns: list[str], rows: list[Any], truths: Any) -> None:
    """Write rows that start with an utterance's id, and beside them its truth if that is known."""
    import pandas as pd

    from shoal.pipeline.io.tables import write_table

    table = pd.DataFrame(rows, columns=columns)
    if truths is not None:
        table["truth"] = [truths[row[0]] for row in rows]
    write_table(table, path)


def _scores(truths: Any, transcripts: list[Any], ignore_punctuation: bool) -> dict[str, Any]:
    if truths is None:
        return {"wer": None}
    words, characters = (
        decoding.count_errors(truths, transcripts, unit=unit, ignore_punctuation=ignore_punctuation)
        for unit in ("word", "character")
    )
    return {
        "wer": words.rate,
        "cer": characters.rate,
        "words": words.length,
        "substitutions": words.substitutions,
        "insertions": words.insertions,
        "deletions": words.deletions,
    }
