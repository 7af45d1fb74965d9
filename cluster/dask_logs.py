"""Leaving out of Dask's log the errors that a run mends by itself, and has its own words for."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager

_OF_THE_DEAD = "Closed comm ", "broadcast to ", "Couldn't gather keys"
SEGMENT_PREFIX = "segment-"


@contextmanager
def quietened(name: str) -> Iterator[None]:
    # A filter of its own, since blocks may overlap and a logger keeps equal filters once.
    (logger := logging.getLogger(name)).addFilter(own := lambda record: _is_news(record))
    try:
        yield
    finally:
        logger.removeFilter(own)


def _is_news(record: logging.LogRecord) -> bool:
    error, text = record.exc_info and record.exc_info[1], str(record.msg)
    if isinstance(error, asyncio.CancelledError) or text.startswith(_OF_THE_DEAD):
        return False
    _, is_loss, lost = text.partition("lose scattered data, which can't be recovered: {")
    keys = lost.partition("}")[0].split(", ")
    return not (is_loss and all(key.startswith(f"'{SEGMENT_PREFIX}") for key in keys))
