"""A speech corpus in LibriSpeech's layout, or a corpus of text."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, overload

from shoal._errors import InputError, one_of, whole_number
from shoal.pipeline.io.text import read_text
from shoal.tasks.decoding.io.arrays import natural_order
from shoal.tasks.decoding.io.transcripts import read_transcripts

AUDIO_SUFFIXES = (".flac", ".wav", ".ogg", ".opus", ".mp3")
_TRANSCRIPTS = ".trans.txt"


@dataclass(frozen=True, slots=True)
class Sample:
    """One utterance of a corpus.

    Parameters
    ----------
    id : str
    text : str or None
        None for audio in a folder that has no transcripts.
    path : pathlib.Path or None
        The audio file, unless only text was read.
    tokens : tuple or None
        The text, as the tokenizer cut it.
    """

    id: str
    text: str | None
    path: Path | None = None
    tokens: tuple[Any, ...] | None = None

    @property
    def length(self) -> int:
        """The number of tokens, or without a tokenizer, of characters."""
        return len(self.text or "") if self.tokens is None else len(self.tokens)


class Corpus(Sequence[Sample]):
    """A sequence of samples, from `read_corpus`. A slice of it is a corpus too.

    Parameters
    ----------
    samples : iterable of Sample
        For a corpus in a layout of your own.
    """

    def __init__(self, samples: Iterable[Sample]) -> None:
        self._samples = list(samples)

    @property
    def truths(self) -> dict[str, str]:
        """Each known text, by its id."""
        return {sample.id: sample.text for sample in self if sample.text is not None}

    def buckets(self, size: int) -> list[Corpus]:
        """Cut the corpus, in order, into runs of `size`. Sorted, each has texts of like length."""
        size = whole_number("size", size, 1)
        return [self[start : start + size] for start in range(0, len(self), size)]

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> Corpus: ...
    def __getitem__(self, index: int | slice) -> Sample | Corpus:
        return Corpus(self._samples[index]) if isinstance(index, slice) else self._samples[index]

    def __iter__(self) -> Iterator[Sample]:
        return iter(self._samples)

    def __len__(self) -> int:
        return len(self._samples)

    def __repr__(self) -> str:
        return f"<Corpus: {len(self):,} samples>"


def read_corpus(
    path: str | os.PathLike[str],
    splits: str | Iterable[str] | None = None,
    *,
    audio: bool = True,
    tokenizer: Any = None,
    sort: str | None = None,
    drop_longest: int = 0,
) -> Corpus:
    """List a corpus. No audio is opened.

    Parameters
    ----------
    path
        A folder, searched recursively for audio files and for ``*.trans.txt`` files, whose lines
        are an audio file's name without its suffix, a space, and the text. Or one file.
    splits : str or list of str, optional
        The folders or files within `path` to read, such as ``["dev-clean", "dev-other"]``.
    audio : bool
        If false, read the texts alone. A file that is not named ``*.trans.txt`` then has a sentence
        on each line, and may be gzipped.
    tokenizer : optional
        A function from a text to its tokens, or an object with such an `encode` method.
    sort : "shortest" or "longest", optional
        Which texts come first, by `Sample.length`. By default, samples are in the files' order.
    drop_longest : int
        How many of the longest texts to leave out.

    Raises
    ------
    InputError
        If a split is empty, or has transcripts but none for one of its audio files. A line with no
        audio is left out, with a warning.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must name a folder or a file, not be a {type(path).__name__}.")
    one_of("sort", sort, ("shortest", "longest", None))
    drop_longest, encode = whole_number("drop_longest", drop_longest), _encoder(tokenizer)
    names = [""] if splits is None else [splits] if isinstance(splits, str) else list(splits)
    if not names or not all(isinstance(name, str | os.PathLike) for name in names):
        raise InputError(f"splits must list the names of folders, not {splits!r:.60}.")
    read = _read_audio if audio else _read_text
    samples = [sample for name in names for sample in read(Path(path, name))]
    seen: set[str] = set()
    for sample in samples:
        if sample.id in seen:
            raise InputError(f"{path} has two utterances named {sample.id!r}. Rename one.")
        seen.add(sample.id)

    if (encode or sort or drop_longest) and any(sample.text is None for sample in samples):
        raise InputError(f"{path} has audio with no transcripts, so it has no tokens or lengths.")
    if encode:
        samples = [replace(sample, tokens=encode(sample.text)) for sample in samples]
    if drop_longest >= len(samples):
        raise InputError(f"drop_longest={drop_longest} leaves none of the {len(samples)} samples.")
    if drop_longest:
        by_length = sorted(range(len(samples)), key=lambda position: samples[position].length)
        samples = [samples[position] for position in sorted(by_length[:-drop_longest])]
    if sort:
        samples.sort(key=lambda sample: sample.length, reverse=sort == "longest")
    return Corpus(samples)


def _encoder(tokenizer: Any) -> Callable[[Any], tuple[Any, ...]] | None:
    if tokenizer is None:
        return None
    encode = tokenizer if isinstance(tokenizer, str) else getattr(tokenizer, "encode", tokenizer)
    if not callable(encode):
        raise InputError(f"tokenizer must be a function or have encode, not be {tokenizer!r:.60}.")
    # The `tokenizers` library returns an object that holds the ids.
    return lambda text: tuple(getattr(tokens := encode(text), "ids", tokens))


def _files(split: Path) -> list[Path]:
    """List the files that are not hidden, following links to folders once each."""
    if not split.exists():
        raise InputError(f"Cannot read {split}: no such file or folder.")
    if not split.is_dir():
        return [split]

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.")

    found: list[Path] = []
    visited = set()
    for folder, inner, names in os.walk(split, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            inner.clear()
            continue
        visited.add(real)
        inner[:] = sorted(name for name in inner if not name.startswith("."))
        found += [Path(folder, name) for name in names if not name.startswith(".")]
    return sorted(found, key=natural_order)


def _transcripts(files: list[Path]) -> dict[str, str]:
    texts: dict[str, str] = {}
    for file in files:
        if file.name.lower().endswith(_TRANSCRIPTS):
            more = read_transcripts(file)
            if repeated := more.keys() & texts.keys():
                raise InputError(f"{file} repeats the utterance {min(repeated)!r} of another file.")
            texts |= more
    return texts


def _read_audio(split: Path) -> list[Sample]:
    files = _files(split)
    audio = [file for file in files if file.suffix.lower() in AUDIO_SUFFIXES]
    if not audio:
        raise InputError(
            f"{split} holds no audio ({', '.join(AUDIO_SUFFIXES)}). Is it the right split?"
        )
    texts = _transcripts(files)
    if texts and (bare := [file for file in audio if file.stem not in texts]):
        more = f", nor have {len(bare) - 1} more files" if len(bare) > 1 else ""
        raise InputError(f"{bare[0]} has no line in any {_TRANSCRIPTS} file{more}.")
    if silent := texts.keys() - {file.stem for file in audio}:
        warnings.warn(
            f"{split} has no audio for {len(silent):,} of its transcripts, such as "
            f"{min(silent)!r}. They are left out.",
            stacklevel=4,
        )
    return [Sample(file.stem, texts.get(file.stem), file.absolute()) for file in audio]


def is_corpus(path: str | os.PathLike[str]) -> bool:
    """Tell a folder that has a corpus's transcripts from one of tables."""
    files = _files(Path(path)) if os.path.isdir(path) else []
    return any(file.name.lower().endswith(_TRANSCRIPTS) for file in files)


def _read_text(split: Path) -> list[Sample]:
    files = _files(split)
    if split.is_dir() or split.name.lower().endswith(_TRANSCRIPTS):
        texts = _transcripts(files)
    else:
        lines = enumerate(read_text(split).split("\n"), 1)
        texts = {f"{split.name}:{n}": " ".join(line.split()) for n, line in lines if line.strip()}
    if not texts:
        where = f" in a {_TRANSCRIPTS} file" if split.is_dir() else ""
        raise InputError(f"{split} holds no text{where}. Is it the right split?")
    return [Sample(name, text) for name, text in texts.items()]
