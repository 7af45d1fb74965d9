"""A bucket's listing as a job, with an item for each object or old version."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from shoal import pipeline
from shoal._errors import InputError
from shoal.pipeline.io.urls import file_system, is_s3, local_path
from shoal.tasks.objects.listing import Entry, Listing


def map(
    fn: Callable[..., Any],
    bucket: str | os.PathLike[str],
    *,
    only: str | Sequence[str] | None = None,
    except_: str | Sequence[str] | None = None,
    versions: bool = False,
    dry_run: bool = False,
    shared: Mapping[str, Any] | None = None,
    setup: Callable[[], Mapping[str, Any] | None] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> pipeline.Job:
    """Describe `fn(bucket, key, **shared)` for each object of a bucket.

    Parameters
    ----------
    fn
        It gets the bucket's bare name. If it has a parameter `fs`, that is the bucket's fsspec
        file system, on which the object is ``f"{bucket}/{key}"``.
    bucket : URL or path
        Such as ``s3://name``, or a folder on any fsspec file system.
    only, except_ : pattern or list of patterns
        A key must match one of `only`, and none of `except_`. Patterns match whole keys, as
        `fnmatch.fnmatchcase` does, so ``*`` crosses ``/``.
    versions : bool
        Call `fn(bucket, key, version)` for each version that is not current. For S3 only.
    dry_run : bool
        List as usual, but call nothing and save nothing. Each result is None.
    shared, setup
        As for `shoal.map`.
    storage_options
        For the file system, such as an endpoint.

    Returns
    -------
    Job
        Computes a list of ``(key, result)``, or ``(key, version, result)``, in the order of the
        keys. The bucket is listed when the run begins.

    Notes
    -----
    A run never takes what `fn` writes to the bucket for input. The listing covers only the part of
    each `only` pattern before its first wildcard. A pattern with no wildcard is fetched directly,
    and is a failed item if it is not there. In a folder, links to files are objects, and links to
    folders are not followed.

    Versions come newest first for each key, without delete markers. A failure's `item` has the
    `key` and the `version`.

    To a checkpoint, an object that `fn` itself overwrote counts as replaced. Other
    `storage_options`, even a new token, make the results stale.
    """
    system, name = file_system(bucket, storage_options)
    url = name if local_path(bucket) is not None else os.fspath(bucket)
    _check_bucket(bucket, system, name, versions)
    selected = ["*"] if only is None else _patterns("only", only)
    excepted = [] if except_ is None else _patterns("except_", except_)
    listing = Listing(url, storage_options, selected, excepted, bool(versions))
    takes_fs = _check_function(fn, ["bucket", "key", "version"][: 3 if versions else 2])
    if dry_run:
        job = pipeline.map(partial(_call, None, name), listing, name="dry_run", releases_gil=True)
        return job.unsaved()
    if takes_fs and not (isinstance(shared, Mapping) and "fs" in shared):
        setup = partial(_connect, url, storage_options, setup)
    label = getattr(fn, "__name__", "objects").strip("<>")
    return pipeline.map(partial(_call, fn, name), listing, shared=shared, setup=setup, name=label)


def _check_bucket(given: Any, system: Any, name: str, versions: bool) -> None:
    if is_s3(system):
        bucket, _, prefix = name.partition("/")
        if prefix or not bucket:
            prefix += "/" * str(given).endswith("/")
            raise InputError(
                f"{given} is not a bucket. Give s3://{bucket or 'NAME'}, and select keys with "
                f"only='{prefix}*'."
            )
    elif local_path(given) is not None and not os.path.isdir(name):
        raise InputError(f"There is no folder {given}. For a bucket, write s3://{given}.")
    elif versions:
        raise InputError(f"versions=True needs an s3:// bucket, and {given} is not one.")


def _patterns(name: str, given: Any) -> list[str]:
    patterns = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(pattern, str) and pattern for pattern in patterns):
        raise InputError(f"{name} must be a pattern or a list of patterns, not {given!r}.")
    return patterns


def _check_function(fn: Any, arguments: list[str]) -> bool:
    """Refuse what cannot be called with `arguments`, and tell whether it takes `fs`."""
    if not callable(fn):
        raise InputError(f"fn must be a function, not {fn!r}.")
    signature = None
    with suppress(TypeError, ValueError):  # Compiled functions may have none.
        signature = inspect.signature(fn)
    if signature is None:
        return False
    takes_fs = "fs" in signature.parameters
    try:
        signature.bind_partial(*arguments, **({"fs": None} if takes_fs else {}))
    except TypeError:
        raise InputError(f"fn must take ({', '.join(arguments)}), not {signature}.") from None
    return takes_fs


def _connect(url: str, storage_options: Any, setup: Callable[[], Any] | None) -> dict[str, Any]:
    system, _ = file_system(url, storage_options)
    system.invalidate_cache()  # An earlier job's listings would hold old sizes.
    return {"fs": system, **((setup() if setup else None) or {})}


def _call(fn: Any, bucket: str, entry: Entry, /, **shared: Any) -> tuple[Any, ...]:
    if not entry.exists:
        raise FileNotFoundError(f"{bucket} has no object {entry.key!r}")
    which = (entry.key,) if entry.version is None else (entry.key, entry.version)
    return *which, None if fn is None else fn(bucket, *which, **shared)
