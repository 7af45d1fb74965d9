"""Members of zip and tar archives, which fsspec's URLs name as in ``zip://a.txt::all.zip``.

fsspec reads an archive's whole index for each member that it opens, and goes through it again for
each folder that it lists. Here a thread keeps the indices of the archives that it last used.
"""

import io
import os
import posixpath
import re
import tarfile
import threading
from collections.abc import Mapping
from typing import IO, Any, NamedTuple

from shoal._errors import InputError
from shoal.pipeline.io.damage import reading

_MEMBER = re.compile(r"(zip|tar)://(.*?)::(.+)", re.DOTALL)
_MOST_KEPT, _MOST_LINKS = 8, 40
# Smaller members are read at once, so that no open file shares its position with another.
_LARGE_BYTES = 16 << 20
_local = threading.local()


class Member(NamedTuple):
    kind: str
    name: str
    archive: str

    @property
    def url(self) -> str:
        return f"{self.kind}://{self.name}::{self.archive}"


def member_of(url: str) -> Member | None:
    """Return the parts of a URL that leads into an archive."""
    found = _MEMBER.fullmatch(url)
    return Member(found[1], found[2].lstrip("/"), found[3]) if found else None


def own_name(url: str) -> str:
    """Return the part of a path or URL whose suffix tells what the file holds."""
    member = member_of(url)
    return member.name if member else url


def archive_system(member: Member, storage_options: Mapping[str, Any] | None) -> Any:
    """Return a new fsspec file system of the archive."""
    from fsspec.core import url_to_fs

    options = dict(storage_options or {})
    if member.kind == "tar" and member.archive.endswith(".tgz"):
        options["tar"] = {"compression": "gzip", **options.get("tar", {})}
    with reading(f"{member.archive} as a {member.kind} archive"):
        try:
            return url_to_fs(member.url, **options)[0]
        except FileNotFoundError:
            hint = " An archive's name may have braces, but no wildcard." * ("*" in member.archive)
            raise InputError(f"Cannot read {member.archive}: no such file.{hint}") from None


def sizes_in(member: Member, storage_options: Mapping[str, Any] | None) -> dict[str, int | None]:
    """Return the size of each file in the archive, and None for each folder."""
    return _index_of(member, storage_options).sizes


def open_member(member: Member, storage_options: Mapping[str, Any] | None) -> IO[bytes] | None:
    """Open a member, unless it is large or absent."""
    index = _index_of(member, storage_options)
    if (size := index.sizes.get(member.name)) is None or size > _LARGE_BYTES:
        return None
    with reading(member.url), index.open(index.members[member.name]) as file:
        return io.BytesIO(file.read(size))


class _Index:
    def __init__(self, system: Any, kind: str) -> None:
        self._system, self._version = system, None
        self.members: dict[str, Any]
        if kind == "zip":
            self.open = system.zip.open
            self.members = {info.filename: info for info in system.zip.infolist()}
            sizes = {name: None if x.is_dir() else x.file_size for name, x in self.members.items()}
        else:
            self.open = system.tar.extractfile
            named = {posixpath.normpath(info.name): info for info in system.tar}
            self.members = {x.name: end for x in system.tar if (end := _followed(x, named))}
            sizes = {name: x.size if x.isfile() else None for name, x in self.members.items()}
        folders = {name[: at.start()] for name in sizes for at in re.finditer("/", name)}
        self.sizes = dict.fromkeys(folders) | {x.rstrip("/"): size for x, size in sizes.items()}
        self.is_current()

    def is_current(self) -> bool:
        """Tell whether the archive is as it was when this was last asked."""
        holder, earlier = self._system.of, self._version
        holder.fs.invalidate_cache()
        self._version = holder.fs.ukey(holder.path)
        return self._version == earlier


def _followed(info: tarfile.TarInfo | None, named: dict[str, tarfile.TarInfo]) -> Any:
    """Return a file or a folder, or what a link leads to, but None for a device or a dead link."""
    for _ in range(_MOST_LINKS):
        if info is None or info.isfile() or info.isdir():
            return info
        folder = posixpath.dirname(info.name) if info.issym() else ""
        target = posixpath.normpath(posixpath.join(folder, info.linkname))
        info = named.get(target) if info.linkname else None
    return None


def _index_of(member: Member, storage_options: Mapping[str, Any] | None) -> _Index:
    kept = vars(_local).setdefault("indices", {})
    # A forked child must not move its parent's position in the file.
    key = os.getpid(), os.getcwd(), member.kind, member.archive, repr(storage_options)
    with reading(member.archive):
        if (index := kept.pop(key, None)) is None or not index.is_current():
            index = _Index(archive_system(member, storage_options), member.kind)
    kept[key] = index
    if len(kept) > _MOST_KEPT:
        del kept[next(iter(kept))]
    return index
