"""Finding the files that one pattern matches."""

import glob
import os
import re
import stat
from typing import NamedTuple

from shoal.cluster.errors import InputError
from shoal.pipeline.data.spec import Pattern, as_glob, has_wildcards, unescape
from shoal.pipeline.data.urls import StorageOptions, file_system, local_path


class Entry(NamedTuple):
    path: str
    #: None where the listing does not say.
    size: int | None
    is_folder: bool


def matches(pattern: Pattern, storage_options: StorageOptions, folders: bool) -> list[Entry]:
    """Return the pattern's files, sorted and sliced. There is at least one."""
    local = local_path(pattern.glob) if pattern.glob else ""
    found = _remote(pattern.glob, storage_options) if local is None else _local(local)
    kept = sorted(entry for entry in found if folders or not entry.is_folder)
    shown = unescape(pattern.glob)
    if not found and not has_wildcards(pattern.glob):
        raise InputError(f"Cannot read {shown}: no such file.")
    if not kept:
        hint = " It matches only folders: add /* or /** for the files in them." if found else ""
        raise InputError(f"No file matches {shown!r}.{hint}")
    if not kept[pattern.part]:
        ends = {"from": pattern.part.start, "upto": pattern.part.stop}
        options = "".join(f"&{name}={end}" for name, end in ends.items() if end is not None)
        raise InputError(f"{shown!r} matches {len(kept):,} files, but {options} leaves none.")
    return kept[pattern.part]


def _local(pattern: str) -> list[Entry]:
    if has_wildcards(pattern):
        paths = set(glob.glob(as_glob(pattern), recursive=True))
    else:
        paths = set(filter(os.path.lexists, [unescape(pattern)]))
    return [_local_entry(path) for path in paths]


def _local_entry(path: str) -> Entry:
    try:
        status = os.stat(path)
    except OSError:  # A broken link, say. Asking for its size or content raises the real error.
        return Entry(path, None, False)
    is_folder = stat.S_ISDIR(status.st_mode)
    return Entry(path, 0 if is_folder else status.st_size, is_folder)


def _remote(pattern: str, storage_options: StorageOptions) -> list[Entry]:
    wild = has_wildcards(pattern)
    url = as_glob(pattern) if wild else unescape(pattern)
    system, path = file_system(url, storage_options)
    system.invalidate_cache()  # fsspec keeps listings for the life of the process.
    try:
        found = system.glob(path, detail=True) if wild else {path: system.info(path)}
    except FileNotFoundError:
        return []
    # What precedes the path may hold a host and a user, and what follows it an archive's URL.
    first, chained, rest = url.partition("::") if "://" in url.split("::")[0] else (url, "", "")
    prefix = first.removesuffix(path) if first.endswith(path) else None
    return [
        Entry(
            (system.unstrip_protocol(name) if prefix is None else prefix + name) + chained + rest,
            0 if details["type"] == "directory" else details.get("size"),
            details["type"] == "directory" or name.endswith("/"),
        )
        for name, details in found.items()
        if not _is_hidden(name, path)
    ]


def _is_hidden(name: str, pattern: str) -> bool:
    """Tell whether a wildcard has matched a leading dot, which a shell's does not."""
    dotted = r"(?:^|/)\."
    return len(re.findall(dotted, name)) > len(re.findall(dotted, pattern))
