"""Audio files, listed by their headers and read where they are decoded."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from shoal._errors import InputError

# A header sizes the array that is read, and the filter that changes its rate.
_RATES, _MOST_SAMPLES = range(1_000, 768_001), 2**32


class Recording(NamedTuple):
    id: Any
    path: str
    seconds: float
    #: The file's time, by which a checkpoint notices new contents.
    modified: int

    def __repr__(self) -> str:
        return f"utterance {self.id!r}"

    def read(self, rate: int) -> np.ndarray:
        """Return the samples as one channel of float32, at `rate` a second."""
        with _opened(self.path) as file:
            channels, own_rate = file.read(dtype="float32", always_2d=True), file.samplerate
        samples = channels[:, 0] if channels.shape[1] == 1 else channels.mean(axis=1)
        if not np.isfinite(samples).all():
            raise InputError(f"Cannot read {self.path}: it holds NaN or infinite samples.")
        if own_rate == rate or not len(samples):
            return samples
        from scipy.signal import resample_poly

        common = math.gcd(rate, own_rate)
        return resample_poly(samples, rate // common, own_rate // common).astype(np.float32)


def require_extra() -> None:
    """Refuse to go on without the libraries that run speech models."""
    if lacking := [name for name in ("torch", "transformers", "soundfile") if not find_spec(name)]:
        raise InputError(
            f"Decoding audio needs {', '.join(lacking)}. Install shoal with its `speech` extra: "
            "pip install '.[speech]' in its folder."
        )


def locate(name: Any, path: Any) -> Recording:
    """Check that a file is audio."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Utterance {name!r} must be the path of an audio file, not {path!r:.60}.")
    with _opened(path) as file:
        seconds = file.frames / file.samplerate
    return Recording(name, os.path.abspath(path), seconds, os.stat(path).st_mtime_ns)


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[Any]:
    soundfile = import_module("soundfile")
    try:
        with open(path, "rb") as raw, soundfile.SoundFile(raw.fileno(), closefd=False) as file:
            _check_claims(path, file.samplerate, file.frames * file.channels)
            yield file
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except soundfile.LibsndfileError as error:
        raise InputError(f"Cannot read {path} as audio: {error.error_string}") from None


def _check_claims(path: object, rate: int, samples: int) -> None:
    if rate not in _RATES:
        raise InputError(
            f"{path} claims {rate:,} samples a second, and must have from {_RATES[0]:,} to "
            f"{_RATES[-1]:,}. Is it damaged?"
        )
    if samples > _MOST_SAMPLES:
        raise InputError(
            f"{path} claims {samples:,} samples, and the limit is {_MOST_SAMPLES:,}. Cut it, or if "
            "it was streamed with no length in its header, save it again."
        )
