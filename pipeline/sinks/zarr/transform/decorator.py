"""`transform`: a function from a sample to rows of a schema, and storing those rows in Zarr."""

import functools
from collections.abc import Callable, Iterator, Mapping
from itertools import count
from typing import TYPE_CHECKING, Any

from shoal import pipeline
from shoal._errors import InputError, whole_number
from shoal.pipeline.errors import describe
from shoal.pipeline.io.urls import StorageOptions, Url
from shoal.pipeline.sinks.zarr.claim import target_at
from shoal.pipeline.sinks.zarr.transform.inputs import Samples, parts_of
from shoal.pipeline.sinks.zarr.transform.job import Target, store_job
from shoal.pipeline.sinks.zarr.transform.rows import Step, as_sample, rows_of
from shoal.pipeline.sinks.zarr.transform.schema import fields_of
from shoal.pipeline.worker.copying.copies import copy_of

if TYPE_CHECKING:
    from shoal.pipeline import Job

_SAMPLES_AT_A_TIME = 64


def transform(
    schema: Mapping[str, Any], *, seed: int | None = None
) -> Callable[[Callable[..., Any]], Callable[..., "Transformed"]]:
    """Turn a function of one sample into a function of many, whose rows can be stored.

    The function returns a row, which is a dict that fits the schema; or None; or any number of
    rows, as a list or a generator. Keyword arguments given with the samples go to every call.

    Parameters
    ----------
    schema
        A dict of `Tensor` fields. An inner dict is a group.
    seed
        If given, the function also gets `rng`, which depends on it and the sample's position.

    Notes
    -----
    A sample of an array is a row, and one of a DataFrame or `xarray.Dataset` is a dict of a row's
    values. If the samples are another transform's rows, both functions run in one task, with
    nothing stored in between.

    Examples
    --------
    >>> from shoal import Tensor
    >>> @transform({"square": Tensor((), "int16")})
    ... def square(n):
    ...     return {"square": n * n}
    >>> [int(row["square"]) for row in square(range(4))]
    [0, 1, 4, 9]
    """
    fields = fields_of(schema)
    seed = None if seed is None else whole_number("seed", seed)

    def decorate(fn: Callable[..., Any]) -> Callable[..., Transformed]:
        if not callable(fn):
            raise InputError(f"transform decorates a function, not {describe(fn)}.")
        name = getattr(fn, "__name__", type(fn).__name__)

        @functools.wraps(fn)
        def apply(samples: Any, /, **keywords: Any) -> Transformed:
            step = Step(name, fn, fields, seed, keywords)
            if isinstance(samples, Transformed):
                return Transformed((*samples._steps, step), samples._samples)
            is_job = isinstance(samples, pipeline.Job)
            return Transformed((step,), samples if is_job else Samples(samples))

        return apply

    return decorate


class Transformed:
    """A transform's rows, not yet computed. Iterating computes them here, one after another."""

    def __init__(self, steps: tuple[Step, ...], samples: "Samples | Job") -> None:
        self._steps, self._samples = steps, samples

    def __repr__(self) -> str:
        return f"<Transformed by {' then '.join(step.name for step in self._steps)}>"

    def __iter__(self) -> Iterator[dict[str, Any]]:
        given = self._samples
        samples = given if isinstance(given, Samples) else Samples(given.compute())
        lazy, blocks = samples.lazy_data(), samples.blocks(_SAMPLES_AT_A_TIME)
        each = (sample for block in blocks for part in parts_of(block, lazy) for sample in part)
        yield from map(as_sample, rows_of(self._steps, zip(map(copy_of, each), count())))

    def store(
        self,
        url: Url,
        *,
        overwrite: bool = False,
        stale: str = "raise",
        storage_options: StorageOptions = None,
    ) -> "Job":
        """Describe writing the rows to Zarr from the workers. The result is an `xarray.Dataset`.

        Computing it again resumes an unfinished store, and opens a finished one.

        Parameters
        ----------
        url
            A folder that every worker can reach, on any fsspec file system.
        overwrite
            Replace a finished store, once the new one is complete.
        stale : "raise", "keep" or "redo"
            What to do with an unfinished store that was begun by other functions or arguments.
        storage_options
            For the file system.

        Notes
        -----
        A block of samples is written again if the samples have changed, or a local file that they
        name, or a file or variable that the function read. With `errors="collect"`, all other
        blocks are stored before the error is raised. A full disk ends the run, but keeps the
        finished blocks and any store that was to be replaced.
        """
        if stale not in ("raise", "keep", "redo"):
            raise InputError(f'stale must be "raise", "keep" or "redo", not {stale!r}.')
        target = Target(target_at(url, storage_options), bool(overwrite), stale)
        if isinstance(self._samples, Samples):
            return store_job(self._steps, self._samples, target)
        return self._samples.then(functools.partial(_store_result, self._steps, target))


def _store_result(steps: tuple[Step, ...], target: Target, result: Any) -> "Job":
    if isinstance(result, list) and any(isinstance(x, pipeline.Failure) for x in result):
        raise InputError("a store has no place for a failed sample")
    return store_job(steps, Samples(result), target)
