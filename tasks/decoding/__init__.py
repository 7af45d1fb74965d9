"""Beam decoding of speech: CTC emissions to text, with an n-gram word model."""

from shoal.tasks.decoding.error_rate import word_error_rate
from shoal.tasks.decoding.graph import ctc
from shoal.tasks.decoding.results import Transcript
from shoal.tasks.decoding.ngram import NgramModel

__all__ = ["NgramModel", "Transcript", "ctc", "word_error_rate"]
