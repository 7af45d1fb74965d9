"""Token files: raw little-endian integers with no header. Writing them, and reading byte ranges."""

import mmap
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np

from shoal._errors import InputError
from shoal.pipeline import exact
from shoal.pipeline.io.archives import own_name
from shoal.pipeline.io.urls import StorageOptions, Url, file_system, local_path, written_at_the_end

# Each map holds a file descriptor, of which a process often has 1,024.
_MOST_MAPS = 256
_NOT_RAW = (
    *(".gz", ".bz2", ".xz", ".zst", ".zip", ".tar", ".tgz", ".txt", ".csv", ".json", ".jsonl"),
    *(".npy", ".npz", ".pt", ".pkl", ".safetensors", ".h5", ".arrow", ".parquet"),
)
#: The first bytes of formats that hold tokens behind a header, under names such as train.bin.
_HEADERS = {
    b"\x93NUMPY": "NumPy's",
    b"PK\x03\x04": "a zip archive's, as torch.save writes",
    b"MMIDID": "a Megatron index's",
    (20240520).to_bytes(4, "little"): "llm.c's",
    (20240801).to_bytes(4, "little"): "llm.c's",
}
_HEADER_BYTES = max(map(len, _HEADERS))


def token_type(dtype: Any) -> np.dtype:
    try:
        found = np.dtype(dtype)
    except TypeError:
        found = None
    if found is None or found.kind not in "iu":
        raise InputError(f"dtype must be an integer type, such as uint16, not {dtype!r}.")
    if found.byteorder == ">":
        raise InputError(f"Token files are little-endian, and {dtype!r} is not.")
    return found.newbyteorder("<")


def check_raw(url: Url) -> None:
    """Refuse a name that promises another format, since any bytes can be read as tokens."""
    if (suffix := os.path.splitext(own_name(os.fspath(url)))[1].lower()) in _NOT_RAW:
        raise InputError(
            f"{url} is named as a {suffix} file, but a token file is raw integers, with no header "
            "or compression. Make one with write_tokens, named such as tokens.bin."
        )


def _check_no_header(url: Url, start: bytes) -> None:
    """Refuse a file that begins as another format does."""
    for magic, whose in _HEADERS.items():
        if start.startswith(magic):
            raise InputError(
                f"{url} begins with a header ({whose}), but a token file is raw integers. Load it, "
                "and write its tokens with write_tokens."
            )


def write_tokens(
    arrays: Iterable[Any],
    url: Url,
    *,
    dtype: Any = "uint16",
    storage_options: StorageOptions = None,
) -> int:
    """Write arrays of tokens end to end, whole or not at all, and return the number of tokens.

    `arrays` is one array, or any iterable of them, or a job that gives them, which is then run.
    """
    if hasattr(arrays, "submit"):
        with arrays.submit() as run:
            return write_tokens(run, url, dtype=dtype, storage_options=storage_options)
    stored = token_type(dtype)
    limits, count = np.iinfo(stored), 0
    if not isinstance(arrays, Iterable) or isinstance(arrays, str | bytes | Mapping | Set):
        raise InputError(f"write_tokens needs arrays of integers, not {arrays!r:.80}.")
    is_flat = isinstance(arrays, Sequence) and len(arrays) and np.isscalar(arrays[0])
    is_one = is_flat or (isinstance(arrays, np.ndarray) and arrays.dtype != object)
    check_raw(local_path(url) or url)
    with written_at_the_end(url, storage_options) as file:
        for number, given, tokens in _arrays_in([arrays] if is_one else arrays):
            if not tokens.size:
                continue
            if tokens.dtype.kind not in "iu":
                raise InputError(f"Array {number} must hold integers, not be {given!r:.200}.")
            for extreme in (int(tokens.min()), int(tokens.max())):
                if not limits.min <= extreme <= limits.max:
                    raise InputError(
                        f"Array {number} has the token {extreme}, which {stored.name} cannot "
                        "hold. Pass a wider dtype, here and when reading."
                    )
            file.write(np.ascontiguousarray(tokens, stored).data)
            count += tokens.size
    return count


def _arrays_in(arrays: Iterable[Any]) -> Iterator[tuple[int, Any, np.ndarray]]:
    for number, given in enumerate(arrays):
        try:
            tokens = exact.array(given, objects=True)
        except ValueError:  # A batch of documents, of different lengths.
            yield from ((number, *inner[1:]) for inner in _arrays_in(given))
        else:
            yield number, given, exact.unmasked(tokens, f"Array {number}")


class ByteRanges:
    """Reads parts of files: through memory maps here, and by ranged requests elsewhere."""

    def __init__(
        self, paths: Sequence[str], sizes: Sequence[int], storage_options: StorageOptions
    ) -> None:
        here = [local_path(path) for path in paths]
        self._paths = [os.path.abspath(x) if x else url for x, url in zip(here, paths, strict=True)]
        self._sizes, self._storage_options, self._is_local = sizes, storage_options, all(here)
        self._maps: dict[int, memoryview] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_maps": {}}

    def check_headers(self) -> None:
        """Refuse a file in a format whose header would be read as tokens."""
        files = [file for file, size in enumerate(self._sizes) if size >= _HEADER_BYTES]
        if not files:
            return
        starts = self.gather(np.array(files, int), np.zeros(len(files), int), _HEADER_BYTES)
        for file, start in zip(files, np.frombuffer(starts, f"V{_HEADER_BYTES}"), strict=True):
            _check_no_header(self._paths[file], bytes(start))
        self._maps.clear()

    def read(self, file: int, start: int, stop: int) -> memoryview | bytes:
        """Return one range of a file, which is not a copy if the file is local."""
        if self._is_local:
            return self._mapped(file)[start:stop]
        return self._fetch([file], [start], stop - start)

    def gather(self, numbers: np.ndarray, offsets: np.ndarray, size: int) -> Any:
        """Return a buffer of many ranges of one size, end to end."""
        if self._is_local and len(self._paths) == 1:
            # Each range is one element of an overlapping view, so NumPy makes the loop.
            count = self._sizes[0] - size + 1
            return np.ndarray((count,), f"V{size}", self._mapped(0), strides=(1,))[offsets]
        files, starts = numbers.tolist(), offsets.tolist()
        if not self._is_local:
            return self._fetch(files, starts, size)
        if len(self._paths) > _MOST_MAPS:  # Copies, as a slice would keep its map open.
            pairs = zip(files, starts, strict=True)
            return b"".join([bytes(self._mapped(file)[at : at + size]) for file, at in pairs])
        maps = {file: self._mapped(file) for file in set(files)}
        return b"".join([maps[n][at : at + size] for n, at in zip(files, starts, strict=True)])

    def _mapped(self, file: int) -> memoryview:
        if (view := self._maps.get(file)) is None:
            with open(self._paths[file], "rb") as opened:
                self._check_size(file, os.fstat(opened.fileno()).st_size == self._sizes[file])
                view = memoryview(mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ))
            if len(self._maps) >= _MOST_MAPS:
                self._maps.popitem()
            self._maps[file] = view
        return view

    def _fetch(self, files: list[int], starts: list[int], size: int) -> bytes:
        parts: dict[int, bytes] = {}
        places = {file: file_system(self._paths[file], self._storage_options) for file in {*files}}
        for system in {id(system): system for system, _ in places.values()}.values():
            rows = [row for row, file in enumerate(files) if places[file][0] is system]
            names, begins = [places[files[row]][1] for row in rows], [starts[row] for row in rows]
            found = system.cat_ranges(names, begins, [at + size for at in begins])
            for row, part in zip(rows, found, strict=True):
                if isinstance(part, BaseException):
                    raise part
                self._check_size(files[row], len(part) == size)
                parts[row] = part
        return b"".join(parts[row] for row in range(len(files)))

    def _check_size(self, file: int, as_listed: bool) -> None:
        if not as_listed:
            raise InputError(f"{self._paths[file]} has changed since it was listed. Open it again.")
