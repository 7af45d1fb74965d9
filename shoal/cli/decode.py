"""`shoal decode`: a model's emissions, or audio, to text."""

import operator
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import click

import shoal
from shoal._garbage import collector_paused
from shoal.cli.common import RunFlags, runs_work
from shoal.cli.tables import files_of, reads_tables
from shoal.tasks import decoding

_BESIDE_OUT = "\0"


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option(
    "--vocab",
    metavar="FILE",
    help="The emissions' labels: a vocab.json, tokens.txt, tokenizer.json or SentencePiece file.",
)
@click.option("--model", metavar="NAME", help="For audio: a Hugging Face CTC or Whisper model.")
@click.option(
    "--device",
    type=click.Choice(["cpu", "cuda"]),
    help="Where --model runs.  [default: cuda if the cluster was given GPUs]",
)
@click.option(
    "--lm", metavar="FILE", help="An n-gram model: ARPA, KenLM binary, or a language_model folder."
)
@click.option(
    "--lm-unit",
    type=click.Choice(["word", "piece", "nemo", "character"]),
    help="What --lm counts.  [default: recognised]",
)
@click.option(
    "--truth", metavar="FILE", help="Lines of 'ID TEXT', a table or a corpus, to score by."
)
@click.option(
    "--out",
    required=True,
    metavar="HYP.tsv",
    help="Where to write the best texts. Workers write Parquet to any output that ends in /.",
)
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
@click.option("--alpha", type=float, help="The weight of --lm.  [default: 0.5]")
@click.option("--beta", type=float, help="With --lm, a bonus for each token.  [default: 1.5]")
@click.option("--lm-weight", type=float, help="For Whisper, in place of those.  [default: 0.3]")
@click.option("--tune", is_flag=True, help="Choose --alpha and --beta by --truth, and report them.")
@click.option("--hotword", multiple=True, metavar="TEXT", help="A word or phrase to favour.")
@click.option("--hotwords", metavar="FILE", help="One a line, perhaps with a tab and its weight.")
@click.option("--hotword-weight", default=10.0, show_default=True, help="The bonus for each.")
@click.option("--lexicon", metavar="FILE", help="The only words allowed, one a line.")
@click.option(
    "--language",
    metavar="CODE",
    help="Which of --vocab's languages, or Whisper's.  [default: detected]",
)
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

    --truth, --hotwords and --lexicon may also be tables, folders, patterns or URLs. A table of
    truths needs the columns id and text, and one of hotwords has phrase and weight. An output's
    suffix chooses TSV, CSV or Parquet.

    --json has utterances, and wer, which is null without a truth. With one it also has cer, words,
    substitutions, insertions and deletions.

    \b
    Example:
      shoal decode emissions.npz --vocab vocab.json --lm 3gram.arpa.gz --out hyp.tsv
      shoal decode LibriSpeech/test-other --model facebook/wav2vec2-base-960h --out hyp.tsv
    """
    from shoal.tasks.decoding._ctc.lm_scorer import as_model
    from shoal.tasks.decoding.io.corpus import is_corpus

    if (vocab is None) == (model is None):
        raise shoal.InputError("Give either --vocab, to decode emissions, or --model, for audio.")
    if vocab:
        _prepare_search(given, word_times=words is not None)
    if beams == _BESIDE_OUT:
        beams = re.sub(r"(\.[^./\\]+)?(\.gz)?/*$", r"-beams\g<0>", out, count=1)
    paths = _local_paths(sources)
    lists = [given["hotwords"], given["lexicon"], None if truth and is_corpus(truth) else truth]
    inputs = [*paths, vocab, given["lm"], *files_of(*lists)]
    outputs = {"--out": out, "--beams": beams, "--words": words}
    _check_outputs(flags, outputs, inputs)
    options = _search_options(given, all_beams=beams is not None, word_times=words is not None)
    if tune and (model or not truth or "lm" not in options or {"alpha", "beta"} & set(options)):
        raise shoal.InputError("--tune needs --vocab, --lm and --truth, and no --alpha or --beta.")
    if "lm_unit" in options and "lm" not in options:
        raise shoal.InputError("--lm-unit says what --lm counts, so it needs --lm.")
    if vocab and "device" in options:
        raise shoal.InputError("--device is only for a --model.")
    if vocab and "lm_weight" in options:
        raise shoal.InputError("--lm-weight is only for a Whisper --model.")

    with _saying_doubts(flags):
        if "lm" in options:
            options["lm"] = as_model(options["lm"])
        utterances: Any = _corpus_in(paths) if model else _emissions_in(paths)
        truths = (utterances.truths or None) if model else None
        if truth is not None:
            truths = _read_truths(truth, [each.id for each in utterances])
        if model is None:
            # This checks the options, even to tune.
            job = decoding.ctc(utterances, vocab, **options)
    weights: dict[str, float] = {}
    with flags.connected() as run:
        if model is not None:  # Its stages depend on whether the connection has GPUs.
            with _saying_doubts(flags), collector_paused():
                job = decoding.transcribe(utterances, model, **options)
        tables = {"texts": out, "beams": beams, "words": words}
        write = partial(_written, tables, truths, ignore_punctuation)
        job = _tuned(utterances, vocab, truths, options, weights, write) if tune else write(job)
        counts = job.compute(**run)
    flags.report({"utterances": len(utterances), **_scores(counts), **weights})


@contextmanager
def _saying_doubts(flags: RunFlags) -> Iterator[None]:
    with warnings.catch_warnings(record=True) as doubts:
        warnings.simplefilter("always", UserWarning)
        yield
    for doubt in dict.fromkeys(str(each.message) for each in doubts):
        flags.say(f"Warning: {doubt}")


def _check_outputs(flags: RunFlags, outputs: dict[str, str | None], inputs: list[Any]) -> None:
    """`to_parquet` checks a folder itself, but does not know of the other outputs."""
    flags.check_outputs({flag: x for flag, x in outputs.items() if not _is_folder(x)}, inputs)
    uses: dict[str, str] = {}
    for flag, path in outputs.items():
        other = uses.setdefault(os.path.realpath(path), flag) if path else flag
        if other != flag and (_is_folder(path) or _is_folder(outputs[other])):
            raise shoal.InputError(f"{flag} would overwrite {other}. Name another folder.")


def _is_folder(path: str | None) -> bool:
    return bool(path and path.endswith("/"))


def _prepare_search(given: dict[str, Any], word_times: bool) -> None:
    from shoal.tasks.decoding.lm.saved import MAGIC, starts_with
    from shoal.tasks.decoding.warm_ups import prepare_ctc

    guided = any(given[name] for name in ("lm", "lexicon", "hotword", "hotwords"))
    arpa = bool(given["lm"]) and not starts_with(given["lm"], MAGIC)
    prepare_ctc(given["beam_width"] == 1 and not guided, arpa, word_times)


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
    from shoal.tasks.decoding.speech.audio import require_extra

    require_extra()
    if len(paths) == 1:
        return decoding.read_corpus(paths[0])
    absolute = [os.path.abspath(path) for path in paths]
    return decoding.read_corpus(os.path.commonpath(absolute), absolute)


def _tuned(
    arrays: Any, vocab: Any, truths: Any, options: Any, weights: dict[str, float], write: Any
) -> Any:
    """Return one job that finds the best weights, puts them in `weights`, and decodes by them."""

    def decode_with(best: decoding.Tuning) -> Any:
        weights.update(alpha=best.alpha, beta=best.beta)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # Shown already.
            return write(decoding.ctc(arrays, vocab, **options | weights))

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


def _written(tables: dict[str, Any], truths: Any, ignore_punctuation: bool, job: Any) -> Any:
    """Return a job that writes the tables, and gives the errors in words and in characters.

    If all are folders, no transcript comes to the driver.
    """
    files = {of: path for of, path in tables.items() if path and not _is_folder(path)}
    sinks = [
        decoding.rows(job, of, truths=truths).to_parquet(path)
        for of, path in tables.items()
        if _is_folder(path)
    ]
    scoring = {"truths": truths, "ignore_punctuation": ignore_punctuation}
    if files:
        return job.then(lambda transcripts, *_: _write(files, transcripts, **scoring), *sinks)
    if truths is None:
        return sinks[0].then(lambda *_: (), *sinks[1:])
    errors = job.saved().map(_count_errors, shared=scoring, releases_gil=True).unsaved()
    return errors.reduce(_added, (decoding.ErrorCounts(),) * 2).then(
        lambda counts, *_: counts, *sinks
    )


def _write(files: dict[str, str], transcripts: list[Any], truths: Any, **scoring: Any) -> Any:
    import pandas as pd

    from shoal.pipeline.io.tables import write_table
    from shoal.tasks.decoding.table import columns_of, rows_of

    for of, path in files.items():
        rows = [row for each in transcripts for row in rows_of(each, of, truths)]
        write_table(pd.DataFrame(rows, columns=columns_of(of, truths)), path)
    return () if truths is None else _count_errors(transcripts, truths, **scoring)


def _count_errors(transcripts: Any, truths: Any, **options: Any) -> tuple[Any, ...]:
    count = partial(decoding.count_errors, truths, transcripts, **options)
    return count(unit="word"), count(unit="character")


def _added(left: tuple[Any, ...], right: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(operator.add, left, right))


def _scores(counts: tuple[Any, ...]) -> dict[str, Any]:
    if not counts:
        return {"wer": None}
    words, characters = counts
    return {
        "wer": words.rate,
        "cer": characters.rate,
        "words": words.length,
        "substitutions": words.substitutions,
        "insertions": words.insertions,
        "deletions": words.deletions,
    }
