"""Data in and out: mixing, token files, keyed datasets, scratch copies, stores and tables."""

from typing import TYPE_CHECKING

from shoal._lazy import lazy_names

if TYPE_CHECKING:
    from shoal.pipeline.io.data_path import find_file
    from shoal.pipeline.io.local_copy import ScratchCopy
    from shoal.pipeline.io.mixing import mix
    from shoal.pipeline.io.patterns.files import Files, Source
    from shoal.pipeline.loaders.batches import Batch, Batches
    from shoal.pipeline.loaders.dataset import Dataset, Split, merge
    from shoal.pipeline.loaders.images import image_pairs
    from shoal.pipeline.loaders.prefetch import filtered, load_ahead
    from shoal.pipeline.loaders.readers import Skipped
    from shoal.pipeline.loaders.subsets import Combined, Subset, combine
    from shoal.pipeline.loaders.token_files import write_tokens
    from shoal.pipeline.loaders.tokens import Tokens
    from shoal.pipeline.sinks.table import Written, write_rows
    from shoal.pipeline.sinks.zarr.metadata import open_store
    from shoal.pipeline.sinks.zarr.transform import Transformed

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
        ".pipeline.loaders.batches": ["Batch", "Batches"],
        ".pipeline.io.data_path": ["find_file"],
        ".pipeline.loaders.images": ["image_pairs"],
        ".pipeline.loaders.dataset": ["Dataset", "Split", "merge"],
        ".pipeline.io.mixing": ["mix"],
        ".pipeline.io.patterns.files": ["Files", "Source"],
        ".pipeline.loaders.readers": ["Skipped"],
        ".pipeline.io.local_copy": ["ScratchCopy"],
        ".pipeline.loaders.subsets": ["Combined", "Subset", "combine"],
        ".pipeline.loaders.token_files": ["write_tokens"],
        ".pipeline.loaders.tokens": ["Tokens"],
        ".pipeline.loaders.prefetch": ["filtered", "load_ahead"],
        ".pipeline.sinks.zarr.metadata": ["open_store"],
        ".pipeline.sinks.table": ["Written", "write_rows"],
        ".pipeline.sinks.zarr.transform": ["Transformed"],
    },
)
