"""Data in and out: mixing, token files, keyed datasets, scratch copies, stores and tables."""

from typing import TYPE_CHECKING

from shoal._lazy import lazy_names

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
__getattr__, __dir__ = lazy_names(
    __name__,
    {
        ".pipeline.data.batches": ["Batch", "Batches"],
        ".pipeline.data.finding": ["find_file"],
        ".pipeline.data.images": ["image_pairs"],
        ".pipeline.data.keyed": ["Dataset", "Split", "merge"],
        ".pipeline.data.mixing": ["mix"],
        ".pipeline.data.patterns": ["Files", "Source"],
        ".pipeline.data.readers": ["Skipped"],
        ".pipeline.data.scratch": ["ScratchCopy"],
        ".pipeline.data.subsets": ["Combined", "Subset", "combine"],
        ".pipeline.data.token_files": ["write_tokens"],
        ".pipeline.data.tokens": ["Tokens"],
        ".pipeline.feeds.loading": ["filtered", "load_ahead"],
        ".pipeline.stores.metadata": ["open_store"],
        ".pipeline.stores.rows": ["Written", "write_rows"],
        ".pipeline.stores.transforms": ["Transformed"],
    },
)
