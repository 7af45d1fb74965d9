"""The small files that a clone has in place of large ones, if Git LFS was not installed."""

from shoal._errors import InputError

LFS_POINTER = b"version https://git-lfs"


def check_is_fetched(content: bytes, path: object) -> None:
    if content.startswith(LFS_POINTER):
        raise InputError(
            f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its clone."
        )
