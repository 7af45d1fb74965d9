"""Finding the files that one pattern matches."""

import glob
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from shoal._errors import InputError
from shoal.pipeline.io.archives import Member, member_of, sizes_in
from shoal.pipeline.io.patterns.syntax import Pattern, as_glob, has_wildcards, unescape
from shoal.pipeline.io.urls import (
    StorageOptions,
    check_options,
    file_system,
    has_keys_below,
    is_s3,
    local_path,
)


class FileInfo(NamedTuple):
    path: str
    #: None where the listing does not say.
    size: int | None
    is_folder: bool


def matches(pattern: Pattern, storage_options: StorageOptions, folders: bool) -> list[FileInfo]:
    """Return the pattern's files, sorted and sliced. There is at least one."""
    local = local_path(pattern.glob) if pattern.glob else ""
    if local is not None:
        found = _local(local)
    elif member := member_of(pattern.glob):
        found = _in_archive(member, storage_options)
    else:
        found = _remote(pattern.glob, storage_options)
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


def _local(pattern: str) -> list[FileInfo]:
    if has_wildcards(pattern):
        paths = set(_glob(as_glob(pattern)))
    else:
        paths = set(filter(os.path.lexists, [unescape(pattern)]))
    return [_local_entry(path) for path in paths]


def _glob(pattern: str) -> Iterator[str]:
    """Match as `glob` does, whose `**` would go round and round a link to a folder above it."""
    if not (found := re.search(r"(?:^|(?<=/))(?:\*\*(?:/+|$))+", pattern)):
        yield from glob.glob(pattern)
        return
    before, after = pattern[: found.start()], pattern[found.end() :]
    for top in glob.glob(before) if before else [""]:
        for folder in _folders_under(top, frozenset()):
            if after:
                yield from _glob(glob.escape(folder) + after)
            elif found[0].endswith("/"):
                yield from filter(None, [folder])
            else:
                yield from filter(None, [top, *glob.glob(glob.escape(folder) + "*")])


def _folders_under(folder: str, above: frozenset[tuple[int, int]]) -> Iterator[str]:
    """Yield a folder, which is "" or ends in a slash, and those in it at any depth."""
    names = []
    with suppress(OSError):
        status = os.stat(folder or os.curdir)
        if (identity := (status.st_dev, status.st_ino)) in above:
            return
        with os.scandir(folder or os.curdir) as entries:
            names = [x.name for x in entries if not x.name.startswith(".") and _is_folder(x)]
    yield folder
    for name in names:
        yield from _folders_under(f"{folder}{name}/", above | {identity})


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def _local_entry(path: str) -> FileInfo:
    try:
        status = os.stat(path)
    except OSError:  # A broken link, say. Asking for its size or content raises the real error.
        return FileInfo(path, None, False)
    is_folder = stat.S_ISDIR(status.st_mode)
    return FileInfo(path, 0 if is_folder else status.st_size, is_folder)


def _in_archive(pattern: Member, storage_options: StorageOptions) -> list[FileInfo]:
    from fsspec.utils import glob_translate

    check_options(storage_options)
    place = pattern._replace(archive=unescape(pattern.archive))
    sizes = sizes_in(place, storage_options)
    # `tar cf all.tar .` puts "./" before every name.
    wanted = pattern.name.removeprefix("./").rstrip("/")
    if has_wildcards(wanted):
        fits = re.compile(glob_translate(_for_fsspec(as_glob(wanted)))).match
        names = [name for name in sizes if fits(name.removeprefix("./"))]
    else:
        names = [name for name in (unescape(wanted), f"./{unescape(wanted)}") if name in sizes]
    return [
        FileInfo(place._replace(name=name).url, sizes[name] or 0, sizes[name] is None)
        for name in names
        if not _is_hidden(name.removeprefix("./"), wanted)
    ]


def _remote(pattern: str, storage_options: StorageOptions) -> list[FileInfo]:
    wild = has_wildcards(pattern)
    url = as_glob(pattern) if wild else unescape(pattern)
    system, path = file_system(url, storage_options)
    system.invalidate_cache()  # fsspec keeps listings for the life of the process.
    try:
        found = system.glob(_for_fsspec(path), detail=True) if wild else {path: system.info(path)}
    except FileNotFoundError:
        return []
    except PermissionError:
        folder = re.split(r"[*?\[]", path)[0].rpartition("/")[0] if wild else path
        # What is left is an empty prefix under a pattern, or one that is named and has files.
        if not is_s3(system) or has_keys_below(system, folder) == wild:
            raise
        found = {} if wild else {path: {"type": "directory"}}
    # What precedes the path may hold a host and a user, and what follows it an archive's URL.
    first, chained, rest = url.partition("::") if "://" in url.split("::")[0] else (url, "", "")
    prefix = first.removesuffix(path) if first.endswith(path) else None
    return [
        FileInfo(
            (system.unstrip_protocol(name) if prefix is None else prefix + name) + chained + rest,
            0 if details["type"] == "directory" else details.get("size"),
            details["type"] == "directory" or name.endswith("/"),
        )
        for name, details in found.items()
        if not _is_hidden(name, path)
    ]


def _for_fsspec(pattern: str) -> str:
    """Make `**` within a name a plain `*`, as it is locally. fsspec would raise an error."""
    parts = pattern.split("/")
    return "/".join(part if part == "**" else re.sub(r"\*+", "*", part) for part in parts)


def _is_hidden(name: str, pattern: str) -> bool:
    """Tell whether a wildcard has matched a leading dot, which a shell's does not."""
    dotted = r"(?:^|/)\."
    return len(re.findall(dotted, name)) > len(re.findall(dotted, pattern))
