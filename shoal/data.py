"""Data in and out: mixing, token files, keyed datasets, scratch copies, stores and tables."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shoal.pipeline.data.batches import Batch, Batches
    from shoal.pipeline.data.finding import find_file
    from shoal.pipeline.data.images import image_pairs
    from shoal.pipeline.data.keyed import Dataset, Split, merge
    from shoal.pipeline.data.mixing import mix
    from shoal.pipeline.data.patterns import Files, Source
    from shoal.pipeline.data.readers import Skipped
    from shoal.pipeline.data.scratch import ScratchCopy
    from shoal.pipeline.data.subsets import Combined, Subset, combine
    from shoal.pipeline.data.token_files import write_tokens
    from shoal.pipeline.data.tokens import Tokens
    from shoal.pipeline.feeds.loading import filtered, load_ahead
    from shoal.pipeline.stores.metadata import open_store
    from shoal.pipeline.stores.rows import Written, write_rows
    from shoal.pipeline.stores.transforms import Transformed

__all__ = [
    "Batch",
    "Batches",
    "Combined",
    "Dataset",
    "Files",
    "ScratchCopy",
    "Skipped",
    "Source",
    "Split",
    "Subset",
    "Tokens",
    "Transformed",
    "Written",
    "combine",
    "filtered",
    "find_file",
    "image_pairs",
    "load_ahead",
    "merge",
    "mix",
    "open_store",
    "write_rows",
    "write_tokens",
]

# Names load on first use, so that a worker which reads tokens does not import pandas.
_HOMES = {
    "data.batches": ["Batch", "Batches"],
    "data.finding": ["find_file"],
    "data.images": ["image_pairs"],
    "data.keyed": ["Dataset", "Split", "merge"],
    "data.mixing": ["mix"],
    "data.patterns": ["Files", "Source"],
    "data.readers": ["Skipped"],
    "data.scratch": ["ScratchCopy"],
    "data.subsets": ["Combined", "Subset", "combine"],
    "data.token_files": ["write_tokens"],
    "data.tokens": ["Tokens"],
    "feeds.loading": ["filtered", "load_ahead"],
    "stores.metadata": ["open_store"],
    "stores.rows": ["Written", "write_rows"],
    "stores.transforms": ["Transformed"],
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"shoal.pipeline.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
