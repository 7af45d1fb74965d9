"""Speech models from Hugging Face: any with a CTC head, and Whisper.

PyTorch and transformers are optional and slow to load, so they are imported by name, when used.
"""

import inspect
import os
from importlib import import_module
from typing import Any

import numpy as np

from shoal._errors import InputError
from shoal.tasks.decoding._attention.search import Encoded
from shoal.tasks.decoding.speech.audio import Recording

# Attention's cost grows with the square of the length, so long audio is heard in windows, each with
# some context on either side whose frames are not used.
_WINDOW_SECONDS, _CONTEXT_SECONDS = 24, 3
# Convolutions refuse an input that is shorter than their span.
_LEAST_SECONDS = 0.1


def load_part(kind: str, model: str, **options: Any) -> Any:
    """Return `transformers.<kind>.from_pretrained(model)`, never running code that it brings."""
    transformers = import_module("transformers")
    logging = transformers.utils.logging
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        loader = getattr(transformers, kind)
        safety = {"trust_remote_code": False} if kind.startswith("Auto") else {}
        return loader.from_pretrained(model, **safety, **options)
    except (OSError, ValueError, TypeError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot load the model {model!r}: {reason:.300}") from None
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def model_name(model: Any) -> str:
    """Return a name on the hub, or a folder's whole path, which workers can find from anywhere."""
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"model must be a name or a folder, not a {type(model).__name__}.")
    return os.path.abspath(model) if os.path.isdir(model) else os.fspath(model)


def has_ctc_head(config: Any) -> bool:
    return any(name.endswith("ForCTC") for name in config.architectures or ())


class CtcModel:
    """Turns a recording into logits."""

    def __init__(self, model: str) -> None:
        self._features = load_part("AutoFeatureExtractor", model)
        self._network = load_part("AutoModelForCTC", model).float().eval()
        self._rate = self._features.sampling_rate

    def hear(self, recording: Recording) -> tuple[np.ndarray, float]:
        """Return the logits, of shape (frames, labels), and their frames a second."""
        samples, rate = recording.read(self._rate), self._rate
        window, context = _WINDOW_SECONDS * rate, _CONTEXT_SECONDS * rate
        stride = getattr(self._network.config, "inputs_to_logits_ratio", None)
        if not len(samples):
            return np.zeros((0, self._network.config.vocab_size), np.float32), 1.0
        parts = []
        for start in range(0, max(1, len(samples) - 2 * context), window):
            heard = samples[start : start + window + 2 * context]
            logits = self._logits(
                np.pad(heard, (0, max(0, int(_LEAST_SECONDS * rate) - len(heard))))
            )
            stride = stride or len(heard) / len(logits)
            first = round(context / stride) if start else 0
            is_last = start + len(heard) == len(samples)
            parts.append(logits[first : None if is_last else round((context + window) / stride)])
        return np.concatenate(parts), rate / (stride or 1)

    def _logits(self, samples: np.ndarray) -> np.ndarray:
        inputs = self._features(samples, sampling_rate=self._rate, return_tensors="pt")
        with import_module("torch").inference_mode():
            return self._network(**inputs).logits[0].numpy()


class Whisper:
    """Encodes a recording for the attention search. It detects the language unless it is given."""

    def __init__(self, model: str, language: int | None) -> None:
        self._features = load_part("AutoFeatureExtractor", model)
        self._network = load_part("AutoModelForSpeechSeq2Seq", model).float().eval()
        self._settings, self._language = self._network.generation_config, language
        # transformers has renamed this argument, and its result's field.
        parameters = inspect.signature(self._network.forward).parameters
        self._cache_name = "cache" if "cache" in parameters else "past_key_values"

    def __call__(self, recording: Recording) -> Encoded:
        torch, settings, rate = import_module("torch"), self._settings, self._features.sampling_rate
        inputs = self._features(recording.read(rate), sampling_rate=rate, return_tensors="pt")
        with torch.inference_mode():
            memory = self._network.get_encoder()(inputs.input_features).last_hidden_state
            prompt = self._prompt(memory)
        cache: Any = None

        @torch.inference_mode()
        def step(tokens: np.ndarray, parents: np.ndarray) -> Any:
            nonlocal cache
            is_first = cache is None
            if not is_first:
                rows = torch.from_numpy(parents)
                cache.self_attention_cache.reorder_cache(rows)
                # Every row attends to the same audio, so this cache need only change its size.
                if len(cache.cross_attention_cache.layers[0].keys) != len(rows):
                    cache.cross_attention_cache.reorder_cache(rows)
            output = self._network(
                encoder_outputs=(memory.expand(len(tokens), -1, -1),),
                decoder_input_ids=torch.tensor([prompt] if is_first else tokens[:, -1:]),
                use_cache=True,
                **{self._cache_name: cache},
            )
            cache, logits = output[self._cache_name], output.logits[:, -1]
            logits[:, settings.suppress_tokens or []] = -np.inf
            logits[:, settings.no_timestamps_token_id :] = -np.inf
            if is_first:
                logits[:, settings.begin_suppress_tokens or []] = -np.inf
            return logits

        return Encoded(step, frames=round(recording.seconds * rate / self._features.hop_length))

    def _prompt(self, memory: Any) -> list[int]:
        settings, language = self._settings, self._language
        start = settings.decoder_start_token_id
        if not (languages := list(whisper_languages(settings).values())):
            return [start, settings.no_timestamps_token_id]
        if language is None:
            first = import_module("torch").tensor([[start]])
            output = self._network(encoder_outputs=(memory,), decoder_input_ids=first)
            language = languages[int(output.logits[0, -1, languages].argmax())]
        return [start, language, settings.task_to_id["transcribe"], settings.no_timestamps_token_id]


def whisper_languages(settings: Any) -> dict[str, int]:
    """Return the token of each language's code, or nothing for a model of English alone."""
    tokens = getattr(settings, "lang_to_id", {}) if getattr(settings, "is_multilingual", 0) else {}
    return {token.strip("<|>"): number for token, number in tokens.items()}
