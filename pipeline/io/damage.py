"""One message for all the ways in which a file can be missing or damaged."""

import lzma
import struct
import tarfile
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from shoal._errors import InputError

#: What only damaged compressed data or a damaged archive raises.
UNPACKING_ERRORS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError)
#: What libraries raise for a file that is damaged, encrypted or of a kind that they do not know.
DAMAGE = (
    *(OSError, ValueError, LookupError, TypeError, EOFError, RuntimeError, SyntaxError),
    *(OverflowError, MemoryError, ImportError, struct.error, tokenize.TokenError),
    *UNPACKING_ERRORS,
)


@contextmanager
def reading(source: object) -> Iterator[None]:
    """Turn the errors of a missing or damaged file into an `InputError` that names it."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"Cannot read {source}: no such file.") from None
    except DAMAGE as error:
        told = error.args[0] if isinstance(error, KeyError) and error.args else error
        reason = str(getattr(error, "strerror", None) or told).strip() or (
            "it does not fit in memory" if isinstance(error, MemoryError) else "it is damaged"
        )
        reason = reason.splitlines()[0][:200].rstrip(".")
        raise InputError(f"Cannot read {source}: {reason}.") from None
