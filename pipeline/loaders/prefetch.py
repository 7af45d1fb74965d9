"""Batches that load ahead on the workers, and filters that run there."""

from collections.abc import Callable, Generator
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, Any

from shoal import pipeline
from shoal._errors import InputError
from shoal.pipeline.errors import Failure, describe, item_error
from shoal.pipeline.loaders.batches import Batches, Position
from shoal.pipeline.loaders.dataset import Dataset
from shoal.pipeline.loaders.readers import Visit
from shoal.pipeline.loaders.subsets import Combined, Subset

if TYPE_CHECKING:
    from shoal.pipeline import Job

_OPTIONS = ("scheduler", "retries", "timeout", "progress", "dashboard")


def load_ahead(
    subset: Subset | Combined,
    batch_size: int,
    *,
    epochs: int | None = 1,
    position: Position | None = None,
    drop_last: bool | None = None,
    **options: Any,
) -> Batches:
    """Iterate over the batches of `subset.batches`, with their items read ahead on the workers.

    Parameters
    ----------
    subset, batch_size, epochs, position, drop_last
        As for `Subset.batches`.
    **options
        `scheduler`, `retries`, `timeout`, `progress` and `dashboard`, as for `Job.compute`.
    """
    if not isinstance(subset, Subset | Combined):
        raise InputError(
            f"load_ahead needs a subset, such as dataset.subset(), not {subset!r:.80}."
        )
    if unknown := sorted(options.keys() - _OPTIONS):
        raise InputError(f"{unknown[0]} is not one of load_ahead's options: {', '.join(_OPTIONS)}.")
    read = partial(_read_ahead, {"progress": False, **options})
    return Batches(subset, batch_size, epochs, position, drop_last, read)


def _read_ahead(
    options: dict[str, Any], name: str, visit: Visit, keys: list[Any], repetitions: list[int]
) -> Generator[Any, None, None]:
    job = pipeline.map(visit, keys, repetitions, name=name)
    # Collected, so that a failure ahead does not cost the batches before it.
    with job.submit(errors="collect", **options) as run:
        for item in run:
            if isinstance(item, Failure):
                raise item_error(f"An item of {name!r}", [item])
            yield item


def filtered(dataset: Dataset, predicate: Callable[[Any, Any], Any]) -> "Job":
    """Describe the dataset of the keys for which `predicate(key, item)` holds.

    Each item is read on the workers, as by `dataset.get`. One that is skipped is left out.
    """
    if not isinstance(dataset, Dataset):
        raise InputError(f"filtered needs a Dataset, not {describe(dataset)}.")
    if not callable(predicate):
        raise InputError(f"predicate must be a function, not {describe(predicate)}.")
    shared = {"dataset": dataset, "predicate": predicate}
    verdicts = pipeline.map(_passes, dataset.keys, shared=shared, name="filter")
    return verdicts.then(partial(_kept, dataset))


def _passes(key: Any, dataset: Dataset, predicate: Callable[[Any, Any], Any]) -> bool:
    item = dataset.get(key)
    return item is not None and bool(predicate(key, item))


def _kept(dataset: Dataset, verdicts: list[Any]) -> Dataset:
    if any(isinstance(verdict, Failure) for verdict in verdicts):
        raise InputError("to leave out items that cannot be read, use tolerant()")
    return dataset.select(compress(dataset.keys, verdicts))
