"""The files of a table that is given as a file, a folder, a pattern, a URL or a list of those."""

import os
import posixpath
import re
from itertools import takewhile
from typing import NamedTuple
from urllib.parse import unquote

from shoal._errors import InputError
from shoal.pipeline.io.archives import member_of, own_name
from shoal.pipeline.io.patterns.files import Files
from shoal.pipeline.io.patterns.match import FileInfo, matches
from shoal.pipeline.io.patterns.syntax import Pattern, Spec, escape, parse, unescape
from shoal.pipeline.io.urls import StorageOptions, local_path

#: What Spark, Hadoop, Dask and Excel leave beside a table's files.
_NOT_DATA = re.compile(
    r"(?:^|/)(?:_temporary/|~\$|(?:_SUCCESS|_(?:common_)?metadata|_(?:committed|started)_\w+)$)"
    r"|_\$folder\$$"
)
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class Listed(NamedTuple):
    url: str
    #: The columns that its folders give it, as `year=2024` does, and their cells.
    keys: tuple[tuple[str, str | None], ...] = ()


def list_table(source: Spec, storage_options: StorageOptions = None) -> list[Listed]:
    """Return a table's files. Those of a folder or a pattern are sorted, with 2 before 10."""
    if isinstance(source, Files):
        urls, roots = list(source), [_root(Pattern(x.pattern)) for x in source.sources]
    else:
        urls, roots = [], []
        for pattern in _patterns(source):
            found = matches(pattern, storage_options, folders=True)
            is_named = len(found) == 1 and _name(found[0].path) == _name(unescape(pattern.glob))
            is_file = is_named and not found[0].is_folder
            urls += [found[0].path] if is_file else _data_among(found, pattern, storage_options)
            roots.append(_name(found[0].path) if is_named and not is_file else _root(pattern))
    levels = zip(*(root.split("/") for root in roots), strict=False)
    depth = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return [Listed(url, _keys(_name(url).split("/")[depth:-1])) for url in urls]


def schema_file(files: list[Listed]) -> str | None:
    """Return where a partitioned folder of Parquet has the types of its keys, if it does."""
    if not files[0].keys or member_of(files[0].url):
        return None
    folder = re.sub(r"(?:(?:^|/)[^/=]+=[^/]*)+/[^/]*$", "", files[0].url)
    return f"{folder or '.'}/_common_metadata" if folder != files[0].url else None


def _patterns(source: Spec) -> list[Pattern]:
    # The query of a signed URL has characters that would make it a pattern.
    is_address = isinstance(source, str) and re.fullmatch(r"https?://[^*{]*", source)
    return [Pattern(escape(str(source)))] if is_address else parse(source)


def _data_among(found: list[FileInfo], pattern: Pattern, options: StorageOptions) -> list[str]:
    """Return the files, and those in the folders, that may hold rows."""
    entries = [x for own in found for x in (_below(own, options) if own.is_folder else [own])]
    root = len(_root(pattern))
    urls = {x.path for x in entries if x.size != 0 and not _NOT_DATA.search(_name(x.path)[root:])}
    if not urls:
        raise InputError(f"Cannot read {unescape(pattern.glob)}: there is no file with rows in it.")
    return sorted(sorted(urls), key=_with_numbers)


def _below(folder: FileInfo, storage_options: StorageOptions) -> list[FileInfo]:
    pattern = escape(folder.path).rstrip("/") + "/**"
    if member := member_of(folder.path):
        pattern = member._replace(name=f"{escape(member.name).rstrip('/')}/**").url
    return [x for x in matches(Pattern(pattern), storage_options, folders=True) if not x.is_folder]


def _with_numbers(url: str) -> list[str | int]:
    return [int(x) if n % 2 else x for n, x in enumerate(re.split("([0-9]{1,30})", url))]


def _name(url: str) -> str:
    """Return a path in the one form in which two can be compared."""
    path = local_path(url)
    return own_name(url).rstrip("/") if path is None else os.path.abspath(path).rstrip("/")


def _root(pattern: Pattern) -> str:
    """Return the deepest folder that holds all that a pattern can match."""
    fixed = re.match(r"(?:\\.|[^*?\[\\])*", pattern.glob, re.DOTALL)[0]  # type: ignore[index]
    if fixed != pattern.glob:
        return posixpath.dirname(_name(f"{unescape(fixed)}x" + "::x" * ("::" in pattern.glob)))
    return posixpath.dirname(_name(unescape(fixed)))


def _keys(folders: list[str]) -> tuple[tuple[str, str | None], ...]:
    pairs = (folder.partition("=") for folder in folders)
    keys = {
        unquote(k): None if x == _NO_VALUE else unquote(x) for k, sign, x in pairs if k and sign
    }
    return tuple(keys.items())
