"""`Tokens`: token files as one sequence, its shards, and batches of windows."""

import copy
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from shoal._errors import InputError, whole_number
from shoal.pipeline.io.mixing import check_host
from shoal.pipeline.io.patterns.files import files
from shoal.pipeline.io.patterns.syntax import Spec
from shoal.pipeline.io.urls import StorageOptions
from shoal.pipeline.loaders.token_files import ByteRanges, check_raw, token_type

# Starts are drawn for this many windows at a time, each time from a new generator, so that a
# resumed stream need not draw the earlier ones. Changing it would change every seeded stream.
_WINDOWS_A_DRAW = 4096


class _Span(NamedTuple):
    """Tokens that lie together in one file."""

    source: int
    file: int
    start: int
    stop: int


class Tokens:
    """Token files, end to end. Local ones are memory-mapped, and others are read by byte range.

    Parameters
    ----------
    spec
        Patterns, as for `shoal.files`, or its result.
    dtype
        The files' integer type.
    storage_options
        For the file system.

    Attributes
    ----------
    dtype : numpy.dtype

    Notes
    -----
    A file is raw little-endian integers with no header. A name such as .npy, .pt or .gz is refused,
    and so is a file with the header of NumPy, `torch.save` or llm.c.
    """

    def __init__(
        self, spec: Spec, *, dtype: Any = "uint16", storage_options: StorageOptions = None
    ) -> None:
        listed = files(spec, storage_options=storage_options)
        self.dtype, self._sources, self._host = token_type(dtype), listed.sources, 0
        self._bytes = ByteRanges(list(listed), listed.sizes, listed.storage_options)
        owners = [n for n, source in enumerate(listed.sources) for _ in source.paths]
        self._spans = []
        for file, size in enumerate(listed.sizes):
            check_raw(listed[file])
            count, rest = divmod(size, self.dtype.itemsize)
            if rest:
                raise InputError(
                    f"{listed[file]} has {size:,} bytes, which is not a whole number of "
                    f"{self.dtype.name} tokens. Is it cut short, or of another dtype?"
                )
            self._spans.append(_Span(owners[file], file, 0, count))
        self._bytes.check_headers()

    def __len__(self) -> int:
        return _length(self._spans)

    def __repr__(self) -> str:
        return f"<Tokens: {len(self):,} of {self.dtype.name} in {len(self._spans):,} files>"

    def __getitem__(self, where: int | slice) -> Any:
        """Return a token, or a read-only slice, which is a view if it lies in one local file."""
        chosen = range(len(self))[where]
        if isinstance(chosen, int):
            return self[chosen : chosen + 1][0]
        if chosen.step != 1:
            raise InputError("A slice of tokens cannot have a step. Slice the array that it gives.")
        return self._read(_between(self._spans, chosen.start, chosen.stop))

    def __iter__(self) -> Iterator[int]:
        return itertools.chain.from_iterable(block.tolist() for block in self.blocks(1 << 20))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self[:], dtype) if copy else np.asarray(self[:], dtype)

    def blocks(self, size: int) -> Iterator[np.ndarray]:
        """Yield all tokens in order, across files, `size` at a time. The last may be short."""
        return map(self._read, _in_blocks(self._spans, whole_number("size", size, 1)))

    def shard(self, host: int, hosts: int, *, equal: bool = False) -> "Tokens":
        """Return one host's tokens: `[n * host // hosts, n * (host + 1) // hosts)` of each source.

        With `equal`, each host gets `n // hosts`, and the rest go unread.
        """
        host, hosts = check_host(host, hosts)
        shard = copy.copy(self)
        shard._host, shard._spans = self._host * hosts + host, []
        for _, group in itertools.groupby(self._spans, lambda span: span.source):
            count = _length(spans := list(group))
            count -= count % hosts if equal else 0
            shard._spans += _between(spans, count * host // hosts, count * (host + 1) // hosts)
        return shard

    def windows(
        self,
        batch_size: int,
        length: int,
        *,
        seed: int = 0,
        epoch: int = 0,
        start: int = 0,
        targets: bool = True,
        square: bool = False,
    ) -> Iterator[Any]:
        """Yield batches of windows without end, as int32 arrays of shape (batch_size, length).

        Every start that keeps a window in one file is equally likely. If a pattern gives a
        weight, the source is drawn first, by the weights.

        Parameters
        ----------
        batch_size, length
        seed, epoch
            The stream depends on these and on the shard alone.
        start
            The step to begin at, for resuming.
        targets
            Yield (inputs, targets), where each target is the token after its input.
        square
            Give shape (batch_size, r, r, 1). `length` must be r * r.
        """
        size, length = whole_number("batch_size", batch_size, 1), whole_number("length", length, 1)
        side = math.isqrt(length)
        if square and side * side != length:
            raise InputError(f"square needs a length such as {side * side}, not {length}.")
        width = length + bool(targets)
        key = whole_number("seed", seed), whole_number("epoch", epoch), self._host
        places = self._sampler(width).batches(size, key, whole_number("start", start))
        shape = (size, side, side, 1) if square else (size, length)
        return self._windows(places, width, shape, targets)

    def _windows(
        self, places: Iterator[Any], width: int, shape: tuple[int, ...], targets: bool
    ) -> Iterator[Any]:
        may_overflow = not np.can_cast(self.dtype, np.int32)
        for chosen, offsets in places:
            content = self._bytes.gather(chosen, offsets, width * self.dtype.itemsize)
            rows = np.frombuffer(content, self.dtype).reshape(-1, width)
            if may_overflow and not -(2**31) <= int(rows.min()) <= int(rows.max()) < 2**31:
                raise InputError(f"A token does not fit int32. Are the files {self.dtype.name}?")
            if targets:
                inputs, following = rows[:, :-1].astype(np.int32), rows[:, 1:].astype(np.int32)
                yield inputs.reshape(shape), following.reshape(shape)
            else:
                yield rows.astype(np.int32).reshape(shape)

    def _sampler(self, width: int) -> "_Sampler":
        spans = [span for span in self._spans if span.stop - span.start >= width]
        if not spans:
            longest = max((span.stop - span.start for span in self._spans), default=0)
            raise InputError(f"A window takes {width:,} tokens, but no file has over {longest:,}.")
        owners, numbers, starts, stops = np.array(spans, np.int64).T
        counts = stops - starts - width + 1
        chances = counts.astype(float)
        if any(source.is_weighted for source in self._sources):
            weights = np.array([source.weight for source in self._sources])
            totals = np.bincount(owners, chances, len(weights))
            if not weights.any():
                raise InputError("Every weight is 0, so there is nothing to draw.")
            for source in itertools.compress(self._sources, (weights > 0) & (totals == 0)):
                raise InputError(f"No file of {source.pattern!r} holds {width:,} tokens here.")
            chances *= (weights / weights.max())[owners] / totals[owners]
        return _Sampler(numbers, starts, counts, chances / chances.sum(), self.dtype.itemsize)

    def _read(self, spans: list[_Span]) -> np.ndarray:
        size = self.dtype.itemsize
        parts = [self._bytes.read(x.file, x.start * size, x.stop * size) for x in spans]
        return np.frombuffer(parts[0] if len(parts) == 1 else b"".join(parts), self.dtype)


class _Sampler(NamedTuple):
    """For each span: its file, its first start, how many starts it has, and its chance."""

    files: np.ndarray
    starts: np.ndarray
    counts: np.ndarray
    chances: np.ndarray
    itemsize: int

    def batches(self, size: int, key: tuple[int, ...], first: int) -> Iterator[Any]:
        """Yield each batch's files and byte offsets, from step `first` on."""
        steps = max(1, _WINDOWS_A_DRAW // size)
        draw, skip = divmod(first, steps)
        while True:
            rng = np.random.default_rng(np.random.SeedSequence(key[0], spawn_key=(*key[1:], draw)))
            spans = rng.choice(len(self.files), (steps, size), p=self.chances)
            offsets = (self.starts[spans] + rng.integers(self.counts[spans])) * self.itemsize
            yield from zip(self.files[spans[skip:]], offsets[skip:], strict=True)
            draw, skip = draw + 1, 0


def _length(spans: list[_Span]) -> int:
    return sum(span.stop - span.start for span in spans)


def _between(spans: list[_Span], start: int, stop: int) -> list[_Span]:
    """Return the parts of spans that lie in a range of their tokens, taken end to end."""
    found, before = [], 0
    for span in spans:
        first = span.start + max(start - before, 0)
        last = min(span.start + stop - before, span.stop)
        if first < last:
            found.append(span._replace(start=first, stop=last))
        before += span.stop - span.start
    return found


def _in_blocks(spans: list[_Span], size: int) -> Iterator[list[_Span]]:
    block, room = [], size
    for source, file, start, stop in spans:
        while start < stop:
            taken = min(room, stop - start)
            block.append(_Span(source, file, start, start + taken))
            start, room = start + taken, room - taken
            if not room:
                yield block
                block, room = [], size
    if block:
        yield block
