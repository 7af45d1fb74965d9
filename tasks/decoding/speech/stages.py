"""Reading, the network and the search as stages, so that processors keep a GPU busy."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from shoal import pipeline
from shoal.tasks.decoding._attention.search import AttentionSearch
from shoal.tasks.decoding._ctc.search import Search
from shoal.tasks.decoding.io.emissions import as_frames, check_utterance, make_utterance
from shoal.tasks.decoding.results import Transcript
from shoal.tasks.decoding.speech import pretrained
from shoal.tasks.decoding.speech.audio import Recording
from shoal.tasks.decoding.speech.pretrained import CtcModel, Extractor, Features, Whisper

_ONE_GPU = {"gpus": 1}


class Logits(NamedTuple):
    id: Any
    values: np.ndarray
    frame_rate: float

    def __repr__(self) -> str:
        return f"utterance {self.id!r}"


class OnGpu(NamedTuple):
    """Builds a model's jobs.

    The last stage has the name that it has without a GPU, whose rounding differs. So one device's
    checkpoint is refused on the other, and not silently passed over.
    """

    recordings: list[Recording]
    model: str
    #: Whether a GPU that PyTorch cannot use is an error.
    is_required: bool

    def ctc(self, search: Search) -> pipeline.Job:
        logits = self._features(_read_windows).map(
            hear, setup=self._loading(CtcModel), resources=_ONE_GPU, name="network"
        )
        shared = {"search": search}
        return logits.map(search_logits, shared=shared, releases_gil=True, name="transcribe")

    def whisper(self, search: AttentionSearch, language: int | None) -> pipeline.Job:
        """Each step of its search calls the network, so the two are one stage."""
        job = self._features(_read_whole).map(
            _search_with_network,
            shared={"search": search},
            setup=self._loading(Whisper, language),
            resources=_ONE_GPU,
            name="decode_attention",
        )
        return job.with_facts(search="attention")

    def _features(self, read: Callable[..., Features]) -> pipeline.Job:
        """They are larger than the files, and quicker to make again than to save."""
        return pipeline.map(
            read,
            self.recordings,
            setup=partial(_load_extractor, self.model),
            cost=[recording.seconds for recording in self.recordings],
            name="read_audio",
        ).unsaved()

    def _loading(self, kind: type, *arguments: Any) -> Callable[[], dict[str, Any]]:
        return partial(_load_network, kind, (self.model, *arguments), self.is_required)


def _load_extractor(name: str) -> dict[str, Any]:
    return {"extractor": Extractor(name)}


def _load_network(kind: type, arguments: tuple[Any, ...], is_required: bool) -> dict[str, Any]:
    return {"model": kind(*arguments, device=pretrained.gpu_or_cpu(is_required))}


def _read_windows(recording: Recording, extractor: Extractor) -> Features:
    features = extractor.in_windows(recording)
    return features._replace(windows=list(features.windows))


def _read_whole(recording: Recording, extractor: Extractor) -> Features:
    return extractor.whole(recording)


def hear(features: Features, model: CtcModel) -> Logits:
    logits = Logits(features.id, *model(features))
    pipeline.count(audio_seconds=features.seconds)
    return logits


def search_logits(logits: Logits, search: Search) -> Transcript:
    check_utterance(make_utterance(logits.id, logits.values), search.alphabet)
    return search.decode(logits.id, as_frames(logits.values), logits.frame_rate)


def _search_with_network(features: Features, search: AttentionSearch, model: Whisper) -> Transcript:
    return search.decode(features.id, model.encode(features))
