"""Beam decoding of speech: from a corpus or a model's outputs to scored transcripts."""

from shoal.tasks.decoding._attention.job import attention
from shoal.tasks.decoding._attention.search import Encoded
from shoal.tasks.decoding._ctc.job import ctc
from shoal.tasks.decoding._ctc.tune import Tuning, tune
from shoal.tasks.decoding.error_rate import (
    ErrorCounts,
    character_error_rate,
    count_errors,
    word_error_rate,
)
from shoal.tasks.decoding.io.corpus import Corpus, Sample, read_corpus
from shoal.tasks.decoding.lm.model import NgramModel
from shoal.tasks.decoding.results import Hypothesis, Transcript, Word
from shoal.tasks.decoding.speech.transcribe import transcribe

__all__ = [
    "Corpus",
    "Encoded",
    "ErrorCounts",
    "Hypothesis",
    "NgramModel",
    "Sample",
    "Transcript",
    "Tuning",
    "Word",
    "attention",
    "character_error_rate",
    "count_errors",
    "ctc",
    "read_corpus",
    "transcribe",
    "tune",
    "word_error_rate",
]
