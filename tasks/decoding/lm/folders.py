"""The files beside a model, as in the ``language_model`` folder of a Hugging Face model."""

import os
from pathlib import Path

from shoal._errors import InputError
from shoal.pipeline.io.compression import open_unpacked
from shoal.pipeline.io.damage import reading
from shoal.tasks.decoding.io.transcripts import read_lexicon
from shoal.tasks.decoding.lm import saved
from shoal.tasks.decoding.lm.kenlm import layout
from shoal.tasks.decoding.pointers import LFS_POINTER

_FOLDER, _WORDS = "language_model", "unigrams.txt"


def model_in(folder: str | os.PathLike[str]) -> Path:
    """Return the one model in a folder, or in its ``language_model`` folder."""
    inner = Path(folder, _FOLDER)
    files = sorted((inner if inner.is_dir() else Path(folder)).iterdir())
    found = [x for x in files if x.is_file() and not x.name.startswith(".") and _is_model(x)]
    if not found:
        raise InputError(f"The folder {folder} holds no ARPA file and no KenLM binary file.")
    if len(found) > 1:
        names = ", ".join(file.name for file in found)
        raise InputError(f"The folder {folder} holds several models: {names}. Name one.")
    return found[0]


def _is_model(path: Path) -> bool:
    suffixes = {*map(str.lower, path.suffixes)}
    with reading(path), open(path, "rb") as file:
        start = open_unpacked(file, path).read(len(LFS_POINTER))
    if start == LFS_POINTER:  # Loading it names the fault.
        return bool(suffixes & {".arpa", ".bin", ".binary"})
    return ".arpa" in suffixes or start.startswith((saved.MAGIC, layout.MAGIC))


def words_for(path: str | os.PathLike[str], given: object) -> list[bytes]:
    """Return the words to try on a binary file that holds only their hashes."""
    if given is None and not os.path.isfile(given := Path(path).with_name(_WORDS)):
        raise InputError(
            f"{path} was built without the spellings of its words (build_binary -v). Put a list of "
            f"them, one a line, in {given}, or give the ARPA file that it was built from."
        )
    words = read_lexicon(given) if isinstance(given, str | os.PathLike) else given
    if not isinstance(words, list | tuple | set) or not all(isinstance(x, str) for x in words):
        raise InputError(f"words must be a list of words or their file, not {given!r:.60}.")
    return [word.encode(errors="replace") for word in words]
