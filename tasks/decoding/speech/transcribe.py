"""From audio files to text, with a pretrained model that each worker loads once."""

import os
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from shoal import has_gpus, pipeline
from shoal._errors import InputError, one_of
from shoal.tasks.decoding._attention.job import attention
from shoal.tasks.decoding._attention.search import AttentionSearch
from shoal.tasks.decoding._ctc.search import Search, check_options
from shoal.tasks.decoding.io.corpus import Corpus, read_corpus
from shoal.tasks.decoding.results import Transcript
from shoal.tasks.decoding.speech import pretrained, stages
from shoal.tasks.decoding.speech.audio import Recording, locate, require_extra
from shoal.tasks.decoding.vocabulary import make_alphabet

_WHISPER_OPTIONS = ("beam_width", "n_best", "lm", "lm_unit", "lm_weight", "min_ratio", "max_ratio")
_WHISPER_BEAM, _WHISPER_PROMPT = 5, 4


def transcribe(
    audio: Any, model: str | os.PathLike[str], *, device: str | None = None, **options: Any
) -> pipeline.Job:
    """Run a Hugging Face speech model on audio files, and decode its output.

    It needs the `speech` extra. With a GPU, reading, the network and the search are stages that
    overlap, and only the network takes the GPU. Without, each worker does all three, on one thread.
    A checkpoint then holds only transcripts; with a GPU it also holds a CTC model's logits. A CTC
    model hears long audio in windows of 30 seconds that overlap by 6. Code that comes with a model
    is never run.

    Parameters
    ----------
    audio
        A `Corpus`, a folder or file for `read_corpus`, or a list or dict of audio files. Channels
        are averaged, and the samples are brought to the model's rate.
    model : str or path
        The name or folder of a model with a CTC head, such as "facebook/wav2vec2-base-960h", or of
        a Whisper model, which takes at most 30 seconds of audio.
    device : "cpu" or "cuda", optional
        Where the network runs. By default on a GPU if the current connection was given any.
        "cuda" may also take a GPU that the machine merely has, and is refused without one.
    **options
        For a CTC model, the search's options, as in `ctc`. Word times are in seconds.
        For Whisper, `language`, such as "en", which is otherwise detected, and `attention`'s
        `beam_width`, by default 5, `n_best`, `lm`, `lm_unit`, `lm_weight`, `min_ratio` and
        `max_ratio`.

    Returns
    -------
    Job
        Of a list with a `Transcript` for each file, in input order.
    """
    require_extra()
    if device is not None:
        one_of("device", device, ("cpu", "cuda"))
    name = pretrained.model_name(model)
    recordings = [locate(*pair) for pair in _named(audio)]
    config = pretrained.load_part("AutoConfig", name)
    takes_gpu = has_gpus() if device is None else device == "cuda"
    gpu = stages.OnGpu(recordings, name, is_required=device == "cuda") if takes_gpu else None
    if config.model_type == "whisper":
        job = _with_whisper(recordings, name, config, gpu, options)
    elif pretrained.has_ctc_head(config):
        job = _with_ctc(recordings, name, config, gpu, options)
    else:
        raise InputError(
            f"The model {name!r} has no CTC head and is not Whisper. Choose one that was trained "
            "to recognise speech, or give its network to decoding.attention."
        )
    seconds = sum(recording.seconds for recording in recordings)
    return job.with_facts(utterances=len(recordings), audio_seconds=round(seconds))


def _named(audio: Any) -> list[tuple[Any, Any]]:
    if isinstance(audio, str | os.PathLike):
        audio = read_corpus(audio)
    if isinstance(audio, Corpus):
        return [(sample.id, sample.path) for sample in audio]
    if not isinstance(audio, Iterable):
        raise InputError(f"audio must be a folder, a Corpus or a list of files, not {audio!r:.60}.")
    return list(audio.items() if isinstance(audio, Mapping) else enumerate(audio))


def _with_ctc(
    recordings: list[Recording], name: str, config: Any, gpu: stages.OnGpu | None, options: Any
) -> pipeline.Job:
    blank, separator = options.pop("blank", None), options.pop("separator", None)
    check_options("A CTC model", options, ["frame_rate"])
    tokenizer = pretrained.load_part("AutoTokenizer", name)
    alphabet = make_alphabet(tokenizer, blank, separator, config.vocab_size)
    search = Search(alphabet, **options)
    if gpu:
        return gpu.ctc(search)
    # Steps that all need a core alone gain nothing from stages, whose values would be stored.
    return pipeline.map(
        _hear_and_decode,
        recordings,
        shared={"search": search},
        setup=partial(_load_ctc, name),
        cost=[recording.seconds for recording in recordings],
        name="transcribe",
    )


def _load_ctc(name: str) -> dict[str, Any]:
    return {"extractor": pretrained.Extractor(name), "model": pretrained.CtcModel(name)}


def _hear_and_decode(
    recording: Recording,
    search: Search,
    extractor: pretrained.Extractor,
    model: pretrained.CtcModel,
) -> Transcript:
    return stages.search_logits(stages.hear(extractor.in_windows(recording), model), search)


def _with_whisper(
    recordings: list[Recording], name: str, config: Any, gpu: stages.OnGpu | None, options: Any
) -> pipeline.Job:
    language = options.pop("language", None)
    if unknown := [option for option in options if option not in _WHISPER_OPTIONS]:
        known = ", ".join(["language", *_WHISPER_OPTIONS])
        raise InputError(f"Whisper takes no option {unknown[0]}. It takes {known}.")
    most_seconds = pretrained.load_part("AutoFeatureExtractor", name).chunk_length
    if long := [recording for recording in recordings if recording.seconds > most_seconds]:
        raise InputError(
            f"{long[0].path} lasts {long[0].seconds:.1f} s, and Whisper hears only {most_seconds}. "
            "Cut it, or use a CTC model, which takes any length."
        )
    settings = pretrained.load_part("GenerationConfig", name)
    if not hasattr(settings, "no_timestamps_token_id"):
        raise InputError(f"The model {name!r} lacks the generation_config.json of a Whisper model.")
    languages = pretrained.whisper_languages(settings)
    if language is not None and language not in (codes := sorted(languages) or ["en"]):
        raise InputError(f"language must be one of {' '.join(codes)}, not {language!r}.")
    labels = pretrained.load_part("AutoTokenizer", name).get_vocab()
    # Older tokenizers do not list the time stamps, which are the last columns.
    labels |= {f"<|{n}|>": n for n in range(max(labels.values()) + 1, config.vocab_size)}
    options = {"beam_width": _WHISPER_BEAM, **options}
    options["start"], options["end"] = config.decoder_start_token_id, config.eos_token_id
    options["max_length"] = config.max_target_positions - _WHISPER_PROMPT
    if gpu:
        return gpu.whisper(AttentionSearch(labels, **options), languages.get(language))
    return attention(
        {recording.id: recording for recording in recordings},
        labels,
        partial(pretrained.Whisper, name, languages.get(language)),
        cost=[recording.seconds for recording in recordings],
        **options,
    )
