"""Labels as tokenizers hold them and save them. A file's kind is told by its content."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from shoal._errors import InputError
from shoal.pipeline.io.text import read_bytes, to_utf8
from shoal.tasks.decoding.label_files import sentencepiece
from shoal.tasks.decoding.label_files.json_files import object_in, parse_json
from shoal.tasks.decoding.label_files.token_lists import parse_tokens
from shoal.tasks.decoding.pointers import check_is_fetched

_VOCABULARY, _WHOLE = "vocab.json", "tokenizer.json"
#: What a folder is searched for, in this order.
_NAMES = (
    *(_VOCABULARY, _WHOLE, "alphabet.json"),
    *("units.txt", "tokens.txt", "tokenizer.model", "vocab.txt"),
)
_ROLES = [f"{role}_token" for role in ("bos", "eos", "unk", "pad", "sep", "cls", "mask")]
_GROUPS = ("additional_special_tokens", "extra_special_tokens")
# A list of tokens may well start with [PAD], or with a bracket alone.
_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*["\]])')
_JSON_ADVICE = 'It must hold a list of labels, or an object such as {"<pad>": 0, "A": 1}.'
_MOST_NAMED = 20


class Tokenizer(NamedTuple):
    """As much of a Hugging Face tokenizer as an alphabet needs."""

    vocabulary: Any
    pad_token: str | None = None
    word_delimiter_token: str | None = None
    all_special_tokens: tuple[str, ...] = ()
    #: Whether it writes a space between any two tokens that have no marks.
    whole_words: bool = False

    def get_vocab(self) -> Any:
        return self.vocabulary


def as_tokenizer(labels: Any, language: Any, source: str) -> Any:
    """Return a user's labels, in any form, as an object with `get_vocab`."""
    if isinstance(labels, str | os.PathLike):
        return _read(_file_in(labels) if os.path.isdir(labels) else Path(labels), language)
    if isinstance(labels, Mapping):
        return Tokenizer(_in_language(labels, language, source))
    _in_language(None, language, source)
    # A processor holds a tokenizer, and so does NeMo's wrapper.
    held = getattr(labels, "tokenizer", labels)
    if hasattr(held, "serialized_model_proto"):
        return _from_pieces(held.serialized_model_proto(), source)
    if hasattr(held, "to_str"):  # From the tokenizers library.
        return _from_whole(parse_json(held.to_str(), Path(source)), source)
    return held if hasattr(held, "get_vocab") else Tokenizer(labels)


def has_whole_words(tokenizer: Any) -> bool:
    if backend := getattr(tokenizer, "backend_tokenizer", None):
        return _joins_with_spaces(type(backend.model).__name__, backend.decoder)
    return isinstance(tokenizer, Tokenizer) and tokenizer.whole_words


def _joins_with_spaces(model: Any, decoder: Any) -> bool:
    return model == "WordPiece" or (model == "WordLevel" and decoder is None)


def _file_in(folder: str | os.PathLike[str]) -> Path:
    for name in _NAMES:
        if (file := Path(folder, name)).exists():
            return file
    raise InputError(f"The folder {folder} holds none of {', '.join(_NAMES)}. Name the file.")


def _read(file: Path, language: Any) -> Tokenizer:
    check_is_fetched(content := read_bytes(file), file)
    if sentencepiece.is_model(content):
        _in_language(None, language, file)
        return _from_pieces(content, file)
    text = to_utf8(content, file).decode()
    if ".json" not in map(str.lower, file.suffixes) and not _JSON.match(text):
        return Tokenizer(_in_language(parse_tokens(text, file), language, file))
    labels = parse_json(text, file, _JSON_ADVICE)
    if isinstance(labels, dict) and isinstance(labels.get("labels"), list):
        labels = labels["labels"]  # pyctcdecode's alphabet.json.
    if not isinstance(labels, dict):
        return Tokenizer(_in_language(labels, language, file))
    config = _settings_beside(file) if file.name in (_VOCABULARY, _WHOLE) else {}
    try:
        if isinstance(labels.get("model"), dict):
            _in_language(None, language, file)
            return _with_settings(_from_whole(labels, file), config)
        saved_with = config.get("target_lang")
        if language is None and isinstance(labels.get(str(saved_with)), dict):
            language = saved_with
        labels = _in_language(labels, language, file)
        if language not in (None, saved_with):  # The added tokens' columns are another language's.
            return _with_settings(Tokenizer(labels), config, adds_tokens=False)
        if file.name == _VOCABULARY:
            labels = labels | object_in(file.with_name("added_tokens.json"))
        return _with_settings(Tokenizer(labels), config)
    except InputError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"The tokenizer's settings in {file.parent} are damaged ({error!r}). Save it again."
        ) from None


def _in_language(labels: Any, language: Any, source: object) -> Any:
    """Return one language's labels from a mapping that has several, as those of MMS do."""
    is_nested = isinstance(labels, Mapping) and labels
    if not (is_nested and all(isinstance(each, Mapping) for each in labels.values())):
        if language is not None:
            raise InputError(f"{source} is not divided by language, so leave language out.")
        return labels
    if language is None and len(labels) == 1:
        (language,) = labels
    if isinstance(language, str) and language in labels:
        return labels[language]
    # MMS has over a thousand, so those that begin like the one asked for come first.
    codes = sorted(map(str, labels), key=lambda x: (not x.startswith(str(language or "")[:2]), x))
    more = f" and {len(codes) - _MOST_NAMED:,} more" if len(codes) > _MOST_NAMED else ""
    problem = "for several languages" if language is None else f"but none for {language!r}"
    raise InputError(
        f"{source} has labels {problem}. Set language to one of "
        f"{', '.join(codes[:_MOST_NAMED])}{more}."
    )


def _from_pieces(content: bytes, source: object) -> Tokenizer:
    pieces, special = sentencepiece.parse_model(content, source)
    return Tokenizer(pieces, all_special_tokens=special)


def _from_whole(saved: dict[str, Any], source: object) -> Tokenizer:
    """Read the content of a tokenizer.json, whose model is BPE, Unigram, WordPiece or WordLevel."""
    model, added = saved["model"], saved.get("added_tokens") or []
    labels, unknown = model["vocab"], model.get("unk_token")
    if isinstance(labels, list):
        unknown = None if model.get("unk_id") is None else labels[model["unk_id"]][0]
        labels = {piece: column for column, (piece, _) in enumerate(labels)}
    marks = {model.get("continuing_subword_prefix"), model.get("end_of_word_suffix")}
    if odd := marks - {None, "", "##"}:
        raise InputError(
            f"{source} marks its word pieces with {odd.pop()!r}. shoal reads pieces that start a "
            "word with '▁' or 'Ġ', or continue one with '##'."
        )
    labels = labels | {token["content"]: token["id"] for token in added}
    special = [unknown, *(token["content"] for token in added if token.get("special"))]
    padding = (saved.get("padding") or {}).get("pad_token")
    whole_words = _joins_with_spaces(model.get("type"), saved.get("decoder"))
    return Tokenizer(labels, padding, None, tuple(filter(None, special)), whole_words)


def _settings_beside(file: Path) -> dict[str, Any]:
    config = object_in(file.with_name("tokenizer_config.json"))
    # As in transformers: the older file has the last word, unless the config lists added tokens.
    older = object_in(file.with_name("special_tokens_map.json"))
    return older | config if "added_tokens_decoder" in config else config | older


def _with_settings(plain: Tokenizer, config: dict[str, Any], adds_tokens: bool = True) -> Tokenizer:
    added = config.get("added_tokens_decoder") or {}
    columns = {_text(token): int(column) for column, token in added.items() if adds_tokens}
    special = [token for token in added.values() if token.get("special")]
    special += [*plain.all_special_tokens, *(config.get(role) for role in _ROLES)]
    for group in (config.get(name) or [] for name in _GROUPS):
        special += group.values() if isinstance(group, dict) else group
    return Tokenizer(
        plain.vocabulary | columns,
        _text(config.get("pad_token")) or plain.pad_token,
        _text(config.get("word_delimiter_token")),
        tuple(filter(None, map(_text, special))),
        plain.whole_words,
    )


def _text(token: Any) -> str | None:
    """A token is saved as its text, or as an object that has it."""
    return token if token is None or isinstance(token, str) else str(token["content"])
