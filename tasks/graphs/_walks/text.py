"""Walks as lines of text. Workers write pieces beside the file, which are joined in order."""

import gzip
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from shoal._errors import InputError
from shoal.tasks._jit import frozen, kernel, warm_up
from shoal.tasks.graphs.adjacency import running_offsets
from shoal.tasks.graphs.edges import Ids
from shoal.tasks.graphs.graph import checked_walks

_LINE_FEED = ord("\n")
#: Random walks hardly compress better at the slower levels.
_GZIP_LEVEL = 1
_COPY_BYTES = 1 << 30
#: The folders of pieces that this process joins. Its own threads have no need to write there.
_joined_here: set[str | None] = set()


class Spelling(NamedTuple):
    """Each id in UTF-8, with a separator after it."""

    letters: np.ndarray
    offsets: np.ndarray


class Piece(NamedTuple):
    """A batch's lines, or the file that holds them."""

    text: Any
    path: str | None
    n_words: int

    def append_to(self, file: BinaryIO) -> None:
        if self.path is None:
            file.write(self.text)
            return
        with open(self.path, "rb", buffering=0) as piece:
            file.flush()
            # The file system copies, where it can. A pipe or a full disk takes the usual way.
            with suppress(OSError, AttributeError):
                while os.copy_file_range(piece.fileno(), file.fileno(), _COPY_BYTES):
                    pass
            if file.seekable():
                file.seek(0, os.SEEK_END)
            shutil.copyfileobj(piece, file)
        os.remove(self.path)


def words_of(ids: Ids) -> list[str]:
    """Return the ids as text, in which they must still differ."""
    words = [str(node) for node in ids.tolist()]
    if ids.dtype != np.int64 and len(set(words)) < len(words):
        ordered = sorted(words)
        twice = next(word for word, after in pairwise(ordered) if word == after)
        raise InputError(f"Two ids are {twice!r} as text. Rename one.")
    return words


def spelling_of(ids: Ids, separator: str) -> Spelling:
    """Spell the ids, unless one would not be read back as one word."""
    words = words_of(ids)
    breaks = re.compile(r"\s|^$" if separator == " " else r"[\t\n\r]|^$")
    if ids.dtype != np.int64 and (word := next(filter(breaks.search, words), None)) is not None:
        tabs = separator == " " and " " in word
        advice = 'Use separator="\\t" (--tabs)' if tabs else "Rename it"
        raise InputError(f"The id {word!r} would not be read back as one word. {advice}.")
    letters = np.frombuffer(separator.join([*words, ""]).encode(), np.uint8)
    ends = np.flatnonzero(letters == ord(separator)) + 1
    return Spelling(letters, running_offsets(np.diff(ends, prepend=0)))


@contextmanager
def folder_for_pieces(path: str | os.PathLike[str]) -> Iterator[str | None]:
    """Yield a hidden folder beside a file, which goes when the block ends. A device has none."""
    target, folder = Path(path).resolve(), None
    with ExitStack() as stack:
        if target.is_file() or not target.exists():
            names = ".partial", f".{target.name[:50]}.", target.parent
            folder = stack.enter_context(tempfile.TemporaryDirectory(*names, True))
            _joined_here.add(folder)
            stack.callback(_joined_here.discard, folder)
        yield folder


def write_piece(
    batch: np.ndarray, *, spelling: Spelling, zipped: bool, folder: str | None
) -> Piece:
    """Write a batch's lines. A worker that cannot reach the folder sends them instead."""
    text, n_words = _as_text(batch, spelling)
    if zipped:  # Gzip files may be joined end to end.
        text = gzip.compress(text.data, _GZIP_LEVEL, mtime=0)
    if folder and folder not in _joined_here:
        path = os.path.join(folder, uuid.uuid4().hex)  # The task may run twice.
        with suppress(OSError):
            with open(path, "xb") as file:
                file.write(text)
            return Piece(None, path, n_words)
        with suppress(OSError):
            os.remove(path)
    return Piece(text, None, n_words)


def _as_text(batch: np.ndarray, spelling: Spelling) -> tuple[Any, int]:
    letters, offsets = map(frozen, spelling)
    walks = frozen(checked_walks(batch, len(offsets) - 1), np.int32)
    n_words, n_letters = _measure(offsets, walks.ravel())
    text = np.empty(n_letters, np.uint8)
    _spell(letters, offsets, walks, text)
    return text, n_words


@warm_up
def warm_text() -> None:
    _as_text(np.zeros((1, 1), np.int32), spelling_of(np.zeros(1, np.int64), " "))


@kernel
def _measure(offsets: np.ndarray, steps: np.ndarray) -> tuple[int, int]:
    n_words = n_letters = 0
    for node in steps:
        if node >= 0:
            n_words += 1
            n_letters += offsets[node + 1] - offsets[node]
    return n_words, n_letters


@kernel
def _spell(spelling: np.ndarray, offsets: np.ndarray, walks: np.ndarray, text: np.ndarray) -> None:
    written = np.uint64(0)
    for row in range(len(walks)):
        for node in walks[row]:
            if node >= 0:
                for place in range(np.uint64(offsets[node]), np.uint64(offsets[node + 1])):
                    text[written] = spelling[place]
                    written += np.uint64(1)
        if written:
            text[written - np.uint64(1)] = _LINE_FEED  # In place of the last separator.
