"""Emissions in the forms that people have them, as a list of checked utterances."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from shoal._errors import InputError, whole_number
from shoal.pipeline.io.npy import StoredArray, locate_npy
from shoal.tasks._jit import frozen
from shoal.tasks.decoding.io.arrays import list_arrays
from shoal.tasks.decoding.vocabulary import Alphabet, make_alphabet

# Reading and checking an utterance take about as long as searching this many frames.
_OVERHEAD_FRAMES = 50


@dataclass(eq=False, repr=False, slots=True)
class Utterance:
    """The first `frames` rows of a (frames, columns) array, in memory or in a file."""

    id: Any
    values: np.ndarray | StoredArray
    frames: int

    @property
    def columns(self) -> int:
        return self.values.shape[-1]

    @property
    def cost(self) -> int:
        return self.frames + _OVERHEAD_FRAMES

    def __repr__(self) -> str:
        return f"utterance {self.id!r}"

    def load(self) -> np.ndarray:
        """Return the frames as the kernels take them."""
        values = self.values
        if isinstance(values, StoredArray):
            values = values.read().reshape(values.shape[-2:])[: self.frames]
        return as_frames(values)


def as_frames(values: np.ndarray) -> np.ndarray:
    """Return an array as read-only, contiguous float32."""
    if values.dtype != np.float32 or not values.flags.aligned:
        with np.errstate(over="ignore"):
            values = values.astype(np.float32, order="C")
    return frozen(values)


def checked_input(
    emissions: Any, labels: Any, blank: Any, separator: Any, lengths: Any, language: Any
) -> tuple[list[Utterance], Alphabet]:
    """Return the utterances and their labels, refusing what is wrong with either."""
    utterances = list_utterances(emissions, lengths)
    columns = utterances[0].columns if utterances else None
    alphabet = make_alphabet(labels, blank, separator, columns, language=language)
    for utterance in utterances:
        check_utterance(utterance, alphabet)
    return utterances, alphabet


def list_utterances(emissions: Any, lengths: Any = None) -> list[Utterance]:
    """Name each utterance, and check its dimensions and type. Files are read only for headers."""
    if isinstance(emissions, list) and emissions and isinstance(emissions[0], Utterance):
        return emissions  # The command lists them first, for their ids.
    named = _named(emissions)
    if isinstance(emissions, str | os.PathLike):
        named, lengths = _unbatched(named, lengths)
    counts = Counter(name for name, _ in named)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise InputError(f"Two utterances are named {repeated[0]!r}. Rename one.")
    if lengths is None:
        lengths = [None] * len(named)
    elif isinstance(lengths, Mapping) or np.shape(lengths) != (len(named),):
        raise InputError(f"lengths must list the frames of each of the {len(named)} utterances.")
    else:
        lengths = np.asarray(lengths).tolist()
    return [make_utterance(*pair, length) for pair, length in zip(named, lengths, strict=True)]


def check_utterance(utterance: Utterance, alphabet: Alphabet) -> None:
    """Refuse an utterance of the wrong width, or one in memory that holds NaN or +inf."""
    if utterance.columns != len(alphabet.labels):
        raise _wrong_width(utterance, alphabet)
    values = utterance.values
    if isinstance(values, np.ndarray) and values.size and not _is_below_infinity(values):
        raise bad_frame(utterance.id, values, int((values < np.inf).all(axis=1).argmin()))


def _is_below_infinity(values: np.ndarray) -> bool:
    if values.dtype != np.float16:
        return values.max() < np.inf
    # NumPy compares halves one at a time, so their bits are searched, for each sign.
    return values.view(np.int16).max() < 0x7C00 and values.view(np.uint16).max() <= 0xFC00


def _named(emissions: Any) -> list[tuple[Any, Any]]:
    if isinstance(emissions, str | os.PathLike):
        return list_arrays(emissions)
    emissions = getattr(emissions, "logits", emissions)  # The output of a Hugging Face model.
    if isinstance(emissions, Mapping):
        return list(emissions.items())
    if hasattr(emissions, "shape") and str(getattr(emissions, "dtype", "")) != "object":
        batch = as_array(emissions, "emissions")
        if batch.ndim not in (2, 3):
            raise InputError(
                f"emissions has shape {batch.shape}, but must be (utterances, frames, labels), "
                "or (frames, labels) for one utterance."
            )
        return list(enumerate(batch if batch.ndim == 3 else [batch]))
    if not isinstance(emissions, Iterable) or isinstance(emissions, bytes | Set):
        raise InputError(
            "emissions must be a list or dict of arrays, a 3-d array, an .npz file or a folder "
            f"of .npy files, not a {type(emissions).__name__}."
        )
    return list(enumerate(emissions))


def _unbatched(stored: list[tuple[Any, Any]], lengths: Any) -> tuple[list[tuple[Any, Any]], Any]:
    """Split a file that is one padded batch, which may have its lengths beside it."""
    batches = [array for name, array in stored if name != "lengths"]
    if len(batches) != 1 or len(batches[0].shape) != 3:
        return stored, lengths
    if len(stored) == 1 and batches[0].shape[0] == 1:
        return stored, lengths
    if lengths is None and len(stored) == 2:
        lengths = dict(stored)["lengths"].read()
    return list(enumerate(batches[0].rows())), lengths


def make_utterance(name: Any, values: Any, length: Any = None) -> Utterance:
    """Check the dimensions and the type of one array, or of the .npy file at a path."""
    subject = f"Utterance {name!r}"
    if isinstance(values, str | os.PathLike):
        values = locate_npy(values)
    elif not isinstance(values, StoredArray):
        values = as_array(values, subject)
    if values.dtype.kind not in "fiu":
        raise InputError(f"{subject} must hold real numbers, not {values.dtype}.")
    # A model that is called on one utterance returns a batch of one.
    if len(values.shape) < 2 or values.shape[:-2] not in ((), (1,)):
        raise InputError(f"{subject} has shape {values.shape}, but must be (frames, labels).")
    frames = values.shape[-2]
    if length is not None:
        if whole_number(f"The length of utterance {name!r}", length) > frames:
            raise InputError(f"{subject} has {frames} frames, but lengths gives it {length}.")
        frames = length
    if isinstance(values, np.ndarray):
        values = values.reshape(values.shape[-2:])[:frames]
    return Utterance(name, values, frames)


def as_array(values: Any, subject: str) -> np.ndarray:
    """Return an array, a tensor or nested lists as an array. `subject` names it in errors."""
    if type(values) is np.ndarray and values.dtype.kind == "f":
        return values
    if np.ma.is_masked(values):
        raise InputError(f"{subject} has masked values. Fill them, or give padding as lengths.")
    if hasattr(values, "detach"):  # A PyTorch tensor may be on a GPU, or in a type NumPy lacks.
        values = values.detach().cpu().float()
    try:
        array = np.asarray(values)
    except (ValueError, TypeError):
        raise InputError(f"{subject} is not a rectangular array of numbers.") from None
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def bad_frame(name: Any, frames: np.ndarray, frame: int) -> InputError:
    """Return the error for a frame that is no distribution over the labels."""
    if np.isnan(frames[frame]).any():
        problem = "holds NaN"
    elif np.isposinf(frames[frame]).any():
        problem = "holds +inf"
    else:
        problem = "gives every label a probability of zero"
    return InputError(
        f"Utterance {name!r} {problem} in frame {frame}. "
        "Compute its emissions again, or leave it out."
    )


def _wrong_width(utterance: Utterance, alphabet: Alphabet) -> InputError:
    shape, wanted = utterance.values.shape[-2:], len(alphabet.labels)
    given = wanted - alphabet.blank_added
    advice = "Are these the model's own labels?"
    if alphabet.blank_added and utterance.columns == given:
        advice = "No label is recognised as the blank: name it with blank."
    elif utterance.columns == wanted + 1 and not alphabet.blank_added:
        advice += f" If its last column is a blank that they lack, set blank to {wanted}."
    if shape[0] in (wanted, given):
        advice = "If it is (labels, frames), transpose it."
    blank = " and a blank" if alphabet.blank_added else ""
    return InputError(
        f"Utterance {utterance.id!r} has shape {shape}, but {given} labels{blank} need "
        f"(frames, {wanted}). {advice}"
    )
