"""Labels in JSON files, with the roles that a Hugging Face tokenizer saves beside them."""

import json
import os
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from shoal._errors import InputError
from shoal.pipeline.io.text import read_text

_VOCABULARY = "vocab.json"
_ROLES = [f"{role}_token" for role in ("bos", "eos", "unk", "pad", "sep", "cls", "mask")]
_GROUPS = ("additional_special_tokens", "extra_special_tokens")


class SavedTokenizer(NamedTuple):
    """As much of a Hugging Face tokenizer as an alphabet needs."""

    vocabulary: Any
    pad_token: str | None = None
    word_delimiter_token: str | None = None
    all_special_tokens: tuple[str, ...] = ()

    def get_vocab(self) -> Any:
        return self.vocabulary


def read_tokenizer(path: str | os.PathLike[str]) -> SavedTokenizer:
    """Read a file of labels, or a tokenizer by its folder or its vocab.json."""
    file = Path(path, _VOCABULARY) if os.path.isdir(path) else Path(path)
    labels = _read_json(file)
    if file.name != _VOCABULARY or not isinstance(labels, dict):
        return SavedTokenizer(labels)
    config = _object_in(file.with_name("tokenizer_config.json"))
    # As in transformers: the older file has the last word, unless the config lists added tokens.
    older = _object_in(file.with_name("special_tokens_map.json"))
    config = older | config if "added_tokens_decoder" in config else config | older
    if isinstance(of_language := labels.get(str(config.get("target_lang"))), dict):
        labels = of_language
    labels = labels | _object_in(file.with_name("added_tokens.json"))
    try:
        added = config.get("added_tokens_decoder") or {}
        labels |= {_text(token): int(column) for column, token in added.items()}
        special = [token for token in added.values() if token.get("special")]
        special += [config.get(role) for role in _ROLES]
        for group in (config.get(name) or [] for name in _GROUPS):
            special += group.values() if isinstance(group, dict) else group
        return SavedTokenizer(
            labels,
            _text(config.get("pad_token")),
            _text(config.get("word_delimiter_token")),
            tuple(filter(None, map(_text, special))),
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"The tokenizer's settings in {file.parent} are damaged ({error!r}). Save it again."
        ) from None


def _text(token: Any) -> str | None:
    """A token is saved as its text, or as an object that has it."""
    return token if token is None or isinstance(token, str) else str(token["content"])


def _object_in(path: Path) -> dict[str, Any]:
    content = _read_json(path) if path.exists() else {}
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a JSON object. Save the tokenizer again.")
    return content


def _read_json(path: Path) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        counts = Counter(key for key, _ in pairs)
        if repeated := [key for key, count in counts.items() if count > 1]:
            raise InputError(f"{path} lists the label {repeated[0]!r} twice.")
        return dict(pairs)

    text = read_text(path)
    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"Cannot read {path} as JSON ({error}). It must hold a list of labels, or an object "
            'such as {"<pad>": 0, "A": 1}.'
        ) from None
