"""The files beside a model, as in the ``language_model`` folder of a Hugging Face model."""

import os
from pathlib import Path

from shoal._errors import InputError
from shoal.tasks.decoding.io.transcripts import read_lexicon
from shoal.tasks.decoding.lm import saved
from shoal.tasks.decoding.lm.kenlm import layout

_FOLDER, _WORDS = "language_model", "unigrams.txt"


def model_in(folder: str | os.PathLike[str]) -> Path:
    """Return the one model in a folder, or in its ``language_model`` folder."""
    inner = Path(folder, _FOLDER)
    files = sorted((inner if inner.is_dir() else Path(folder)).iterdir())
    binary = [x for x in files if saved.starts_with(x, saved.MAGIC, layout.MAGIC)]
    found = binary or [x for x in files if ".arpa" in map(str.lower, x.suffixes)]
    if not found:
        raise InputError(f"The folder {folder} holds no ARPA file and no KenLM binary file.")
    if len(found) > 1:
        names = ", ".join(file.name for file in found)
        raise InputError(f"The folder {folder} holds several models: {names}. Name one.")
    return found[0]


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
