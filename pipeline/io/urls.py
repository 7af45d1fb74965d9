"""Local paths and URLs of any fsspec file system, behind one set of calls."""

import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Any

from shoal._atomic import atomic_write, check_writable, spool_for
from shoal._errors import InputError, reason_of
from shoal.pipeline.io.archives import archive_system, member_of, open_member

Url = str | os.PathLike[str]
StorageOptions = Mapping[str, Any] | None

_BUCKET_PROTOCOLS = ("s3://", "s3a://", "gs://", "gcs://")
_ONE_REQUEST_BYTES = 5 << 20


def local_path(url: Url) -> str | None:
    """Return the path that a URL names on this machine, or None if it is elsewhere."""
    text = os.fspath(url) if isinstance(url, os.PathLike) else url
    if not isinstance(text, str) or not text:
        raise InputError(f"Expected a path or a URL, not {url!r:.80}.")
    if re.match(r"(?:\w+::)*[A-Za-z][\w+.-]*://", text):
        if "::" in text or not text.startswith(("file://", "local://")):
            return None
        text = text.partition("://")[2]
    return text if os.path.lexists(text) else os.path.expanduser(text)


def check_options(storage_options: StorageOptions) -> None:
    if not isinstance(storage_options, Mapping | None):
        raise InputError(f"storage_options must be a dict, not a {type(storage_options).__name__}.")


def file_system(url: Url, storage_options: StorageOptions = None) -> tuple[Any, str]:
    """Return a URL's fsspec file system, and its path there."""
    from fsspec.core import url_to_fs
    from fsspec.implementations.local import LocalFileSystem

    check_options(storage_options)
    if (path := local_path(url)) is not None:
        return LocalFileSystem(), os.path.abspath(path)
    if member := member_of(os.fspath(url)):
        return archive_system(member, storage_options), member.name
    try:
        return url_to_fs(os.fspath(url), **(storage_options or {}))
    except (ImportError, ValueError) as error:  # An unknown protocol, or its package is missing.
        raise InputError(f"Cannot open {url}: {error}") from None


def open_url(
    url: Url, storage_options: StorageOptions = None, *, read_ahead: int | None = None
) -> IO[bytes]:
    """Open a file for reading, as it is stored. S3 would read 50 MB ahead of any request."""
    if (path := local_path(url)) is not None:
        return open(path, "rb")
    if (member := member_of(os.fspath(url))) and (file := open_member(member, storage_options)):
        return file
    system, path = file_system(url, storage_options)
    file = system.open(path, "rb", block_size=read_ahead)
    weakref.finalize(file, id, system)  # An archive closes when its file system is collected.
    return file


def check_bucket(url: Url, storage_options: StorageOptions) -> None:
    """Refuse a URL in a bucket that is missing or closed, which writing would find at the end."""
    if not os.fspath(url).startswith(_BUCKET_PROTOCOLS):
        return
    system, path = file_system(url, storage_options)
    bucket, _, key = path.partition("/")
    try:
        if is_s3(system):
            _probe_s3(system, bucket, key)
        else:
            system.info(bucket)
    except FileNotFoundError:
        raise InputError(f"Cannot write {url}: there is no bucket {bucket!r}.") from None
    except Exception as error:  # A bucket's client has errors of its own.
        raise InputError(f"Cannot write {url}: {reason_of(error).rstrip('.')}.") from error


def is_s3(system: Any) -> bool:
    return hasattr(system, "call_s3")


def has_keys_below(system: Any, path: str) -> bool:
    """s3fs also asks for the object `path` itself, which rights to all below it do not cover."""
    bucket, _, key = path.rstrip("/").partition("/")
    page = system.call_s3("list_objects_v2", Bucket=bucket, Prefix=key and f"{key}/", MaxKeys=1)
    return bool(page.get("Contents"))


def _probe_s3(system: Any, bucket: str, key: str) -> None:
    """Ask nothing of the bucket as a whole, since the rights may be to one prefix."""
    try:
        has_keys_below(system, f"{bucket}/{key}")
    except PermissionError:
        if not key:
            raise
        # The right to write is enough for a file. An upload that is only begun changes nothing.
        call = partial(system.call_s3, Bucket=bucket, Key=key)
        try:
            upload = call("create_multipart_upload")
        except (PermissionError, FileNotFoundError):
            raise
        except OSError:  # A server without such uploads has told us nothing.
            return
        with suppress(OSError):
            call("abort_multipart_upload", UploadId=upload["UploadId"])


@contextmanager
def written_at_the_end(url: Url, storage_options: StorageOptions = None) -> Iterator[IO[bytes]]:
    """Yield a file whose content replaces `url` if the block ends without an error.

    It has no name until then, so that a kill in a long run leaves nothing behind.
    """
    if (path := local_path(url)) is not None:
        with spool_for(check_writable(path)) as content:
            yield content
            content.seek(0)
            with atomic_write(path) as file:
                shutil.copyfileobj(content, file)
        return
    check_bucket(url, storage_options)
    system, path = file_system(url, storage_options)
    with tempfile.TemporaryFile() as content:
        yield content
        size = content.seek(0, os.SEEK_END)
        content.seek(0)
        if is_s3(system) and size <= _ONE_REQUEST_BYTES:  # An upload in parts takes three.
            system.pipe_file(path, content.read())
            return
        upload = system.open(path, "wb", autocommit=False)
        try:
            with upload:
                shutil.copyfileobj(content, upload, 1 << 22)
        except BaseException:
            upload.discard()
            raise
        upload.commit()
        system.invalidate_cache()
