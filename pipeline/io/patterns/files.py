"""`files`: the paths that patterns match, with their sizes, shards and records."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any

from shoal._errors import InputError, whole_number
from shoal.pipeline.io import records
from shoal.pipeline.io.mixing import check_host, mix
from shoal.pipeline.io.patterns.match import matches
from shoal.pipeline.io.patterns.syntax import Spec, parse, unescape
from shoal.pipeline.io.urls import StorageOptions, file_system, local_path, open_url

_LISTINGS_AT_ONCE = 16


@dataclass(frozen=True)
class Source:
    """The files of one pattern, after its braces are expanded.

    Attributes
    ----------
    pattern : str
    weight : float
    paths : tuple of str
    is_weighted : bool
        Whether the pattern gave the weight, which is otherwise 1.
    """

    pattern: str
    weight: float
    paths: tuple[str, ...]
    is_weighted: bool


class Files(Sequence[str]):
    """The paths of each source in turn, as they were when `shoal.files` listed them.

    Attributes
    ----------
    sources : tuple of Source
    storage_options : dict or None
    """

    def __init__(
        self,
        sources: Sequence[Source],
        sizes: dict[str, int | None],
        storage_options: StorageOptions,
        host: int = 0,
    ) -> None:
        self.sources = tuple(sources)
        self._paths = [path for source in sources for path in source.paths]
        self._sizes, self.storage_options, self._host = sizes, storage_options, host

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, position: Any) -> Any:
        return self._paths[position]

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __repr__(self) -> str:
        return f"<Files: {len(self):,} from {len(self.sources):,} sources>"

    @property
    def sizes(self) -> list[int]:
        """The bytes in each file, in order: a ready `cost` for `shoal.map`."""
        return [self._size(path) for path in self._paths]

    @property
    def total_bytes(self) -> int:
        """The bytes in all files. One that several sources match counts once."""
        return sum(map(self._size, set(self._paths)))

    def open(self, path: str) -> IO[bytes]:
        """Open a path for reading bytes, with the `storage_options` that listed it."""
        return open_url(path, self.storage_options)

    def shard(self, host: int, hosts: int) -> "Files":
        """Return one host's files: `paths[host::hosts]` of each source."""
        host, hosts = check_host(host, hosts)
        for source in self.sources:
            if len(source.paths) < hosts:
                raise InputError(
                    f"{source.pattern!r} has {len(source.paths)} files for {hosts} hosts, so some "
                    "would get none of it. Match more files with one wildcard, or use "
                    "records(host=, hosts=), which shares such a source out by record."
                )
        sources = [replace(source, paths=source.paths[host::hosts]) for source in self.sources]
        return Files(sources, self._sizes, self.storage_options, host)

    def records(
        self,
        parse: str | records.Parser = "lines",
        *,
        seed: int = 0,
        epoch: int = 0,
        host: int = 0,
        hosts: int = 1,
        at_end: str = "drop",
        interleave: int = 1,
    ) -> Iterator[Any]:
        """Yield the sources' records, mixed by their weights.

        Parameters
        ----------
        parse : "lines", "tfrecord" or a function
            A function takes an open binary file, and yields its records. Files whose names end
            as compressed ones do, such as in .gz, are unpacked first.
        seed, epoch, at_end
            As for `shoal.data.mix`.
        host, hosts
            Read this host's share: by file, or by record where a source has too few files.
        interleave
            How many of a source's files are read at once, a record from each in turn.
        """
        host, hosts = check_host(host, hosts)
        read = partial(records.read, records.parser_for(parse), self.storage_options)
        width = whole_number("interleave", interleave, 1)
        streams = [records.Stream(x.paths, read, width, host, hosts) for x in self.sources]
        weights = [source.weight for source in self.sources]
        host += self._host * hosts
        return mix(streams, weights, seed=seed, epoch=epoch, host=host, at_end=at_end)

    def _size(self, path: str) -> int:
        size = self._sizes[path]
        if size is None and local_path(path) is not None:
            size = os.path.getsize(path)
        elif size is None:
            system, name = file_system(path, self.storage_options)
            if (size := system.size(name)) is None:
                raise OSError(f"The file system does not give the size of {path}.")
        self._sizes[path] = size
        return int(size)


def files(spec: Spec, *, storage_options: StorageOptions = None, folders: bool = False) -> Files:
    """List the files that match, on any fsspec file system.

    Parameters
    ----------
    spec
        A list, or a comma-separated string, of patterns such as
        ``s3://bucket/{en,de}/*.txt&weight=2&from=10&upto=-5``. Each expansion of the braces is a
        source of its own, whose files are sorted and then cut to ``[from:upto]``.
    storage_options
        For the file system, such as an endpoint and keys.
    folders
        Whether folders match too. Their size is 0.

    Notes
    -----
    A wildcard does not match a leading dot. A file that two sources match is listed twice. The
    entries of a list are never split at commas, and a local name that exists needs no escapes.

    ``zip://PATTERN::ARCHIVE`` and ``tar://PATTERN::ARCHIVE`` match an archive's members. For an
    archive at a URL, put the options under its protocol, as in ``storage_options={"s3": {...}}``.
    """
    if isinstance(spec, Files):
        return spec
    patterns = parse(spec)
    find = partial(matches, storage_options=storage_options, folders=folders)
    found = [find(patterns[0])]  # Alone, so that threads share its connection.
    if any("://" in pattern.glob for pattern in patterns[1:]):
        with ThreadPoolExecutor(_LISTINGS_AT_ONCE) as pool:
            found += pool.map(find, patterns[1:])
    else:
        found += map(find, patterns[1:])
    sources = [
        Source(
            unescape(glob),
            1.0 if weight is None else weight,
            tuple(entry.path for entry in entries),
            is_weighted=weight is not None,
        )
        for (glob, weight, _), entries in zip(patterns, found, strict=True)
    ]
    sizes = {entry.path: entry.size for entries in found for entry in entries}
    return Files(sources, sizes, storage_options)
