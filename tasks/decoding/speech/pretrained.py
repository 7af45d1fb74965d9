"""Speech models from Hugging Face: any with a CTC head, and Whisper.

PyTorch and transformers are optional and slow to load, so they are imported by name, when used.
"""

import inspect
import os
import warnings
from collections.abc import Iterable
from importlib import import_module
from typing import Any, NamedTuple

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


def gpu_or_cpu(is_required: bool) -> str:
    """Return the device for a step that has been granted a GPU."""
    if import_module("torch").cuda.is_available():
        return "cuda"
    problem = "A worker has a GPU, but its PyTorch cannot use it. Install PyTorch with CUDA"
    if is_required:
        raise InputError(f'{problem}, or choose the device "cpu".')
    warnings.warn(f"{problem}. Meanwhile the network runs on the processor.", stacklevel=2)
    return "cpu"


class Window(NamedTuple):
    """What a network takes in one call, and how many samples that stands for."""

    inputs: dict[str, np.ndarray]
    samples: int


class Features(NamedTuple):
    """A recording, ready for the network."""

    id: Any
    seconds: float
    #: Samples a second.
    rate: int
    windows: Iterable[Window]

    def __repr__(self) -> str:
        return f"utterance {self.id!r}"


class Extractor:
    """Reads recordings as a model's network takes them. It needs none of the weights."""

    def __init__(self, model: str) -> None:
        self._extractor = load_part("AutoFeatureExtractor", model)
        self._rate = self._extractor.sampling_rate

    def whole(self, recording: Recording) -> Features:
        windows = [self._window(recording.read(self._rate))]
        return Features(recording.id, recording.seconds, self._rate, windows)

    def in_windows(self, recording: Recording) -> Features:
        """Each window is made only when it is taken."""
        samples, rate = recording.read(self._rate), self._rate
        window, context = _WINDOW_SECONDS * rate, _CONTEXT_SECONDS * rate
        starts = range(0, max(min(1, len(samples)), len(samples) - 2 * context), window)
        least = int(_LEAST_SECONDS * rate)
        windows = (self._window(samples[x : x + window + 2 * context], least) for x in starts)
        return Features(recording.id, recording.seconds, rate, windows)

    def _window(self, samples: np.ndarray, least: int = 0) -> Window:
        padded = np.pad(samples, (0, max(0, least - len(samples))))
        inputs = self._extractor(padded, sampling_rate=self._rate, return_tensors="np")
        return Window(dict(inputs), len(samples))


def _tensors(window: Window, device: str) -> dict[str, Any]:
    tensor = import_module("torch").tensor
    return {name: tensor(array, device=device) for name, array in window.inputs.items()}


class CtcModel:
    """Turns a recording's features into logits."""

    def __init__(self, model: str, device: str = "cpu") -> None:
        self._network = load_part("AutoModelForCTC", model).float().eval().to(device)
        self._device = device

    def __call__(self, features: Features) -> tuple[np.ndarray, float]:
        """Return the logits, of shape (frames, labels), and their frames a second."""
        config, rate = self._network.config, features.rate
        stride, parts = getattr(config, "inputs_to_logits_ratio", None), []
        for window in features.windows:
            with import_module("torch").inference_mode():
                logits = self._network(**_tensors(window, self._device)).logits[0].cpu().numpy()
            stride = stride or window.samples / len(logits)
            parts.append(logits)
        if not (parts and stride):
            return np.zeros((0, config.vocab_size), np.float32), 1.0
        first = round(_CONTEXT_SECONDS * rate / stride)
        stop = round((_CONTEXT_SECONDS + _WINDOW_SECONDS) * rate / stride)
        parts[:-1] = [logits[:stop] for logits in parts[:-1]]
        parts[1:] = [logits[first:] for logits in parts[1:]]
        return np.concatenate(parts), rate / stride


class Whisper:
    """Encodes a recording for the attention search. It detects the language unless it is given."""

    def __init__(self, model: str, language: int | None, device: str = "cpu") -> None:
        self._extractor, self._device = Extractor(model), device
        self._hop = load_part("AutoFeatureExtractor", model).hop_length
        self._network = load_part("AutoModelForSpeechSeq2Seq", model).float().eval().to(device)
        self._settings, self._language = self._network.generation_config, language
        # transformers has renamed this argument, and its result's field.
        parameters = inspect.signature(self._network.forward).parameters
        self._cache_name = "cache" if "cache" in parameters else "past_key_values"

    def __call__(self, recording: Recording) -> Encoded:
        return self.encode(self._extractor.whole(recording))

    def encode(self, features: Features) -> Encoded:
        torch, settings, (window,) = import_module("torch"), self._settings, features.windows
        with torch.inference_mode():
            spectrogram = _tensors(window, self._device)["input_features"]
            memory = self._network.get_encoder()(spectrogram).last_hidden_state
            prompt = self._prompt(memory)
        cache: Any = None

        @torch.inference_mode()
        def step(tokens: np.ndarray, parents: np.ndarray) -> Any:
            nonlocal cache
            is_first = cache is None
            if not is_first:
                rows = torch.from_numpy(parents).to(self._device)
                cache.self_attention_cache.reorder_cache(rows)
                # Every row attends to the same audio, so this cache need only change its size.
                if len(cache.cross_attention_cache.layers[0].keys) != len(rows):
                    cache.cross_attention_cache.reorder_cache(rows)
            latest = [prompt] if is_first else tokens[:, -1:]
            output = self._network(
                encoder_outputs=(memory.expand(len(tokens), -1, -1),),
                decoder_input_ids=torch.tensor(latest, device=self._device),
                use_cache=True,
                **{self._cache_name: cache},
            )
            cache, logits = output[self._cache_name], output.logits[:, -1]
            logits[:, settings.suppress_tokens or []] = -np.inf
            logits[:, settings.no_timestamps_token_id :] = -np.inf
            if is_first:
                logits[:, settings.begin_suppress_tokens or []] = -np.inf
            return logits

        return Encoded(step, frames=round(features.seconds * features.rate / self._hop))

    def _prompt(self, memory: Any) -> list[int]:
        settings, language = self._settings, self._language
        start = settings.decoder_start_token_id
        if not (languages := list(whisper_languages(settings).values())):
            return [start, settings.no_timestamps_token_id]
        if language is None:
            first = import_module("torch").tensor([[start]], device=self._device)
            output = self._network(encoder_outputs=(memory,), decoder_input_ids=first)
            language = languages[int(output.logits[0, -1, languages].argmax())]
        return [start, language, settings.task_to_id["transcribe"], settings.no_timestamps_token_id]


def whisper_languages(settings: Any) -> dict[str, int]:
    """Return the token of each language's code, or nothing for a model of English alone."""
    tokens = getattr(settings, "lang_to_id", {}) if getattr(settings, "is_multilingual", 0) else {}
    return {token.strip("<|>"): number for token, number in tokens.items()}
