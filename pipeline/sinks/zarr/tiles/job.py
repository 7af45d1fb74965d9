"""The driver's part in `to_zarr`: begin before the tiles, and commit after them."""

import hashlib
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from shoal import pipeline
from shoal._errors import InputError
from shoal.pipeline.errors import Failure
from shoal.pipeline.io.urls import StorageOptions, Url
from shoal.pipeline.job import Job
from shoal.pipeline.plan.join_tiles import NameOf, check_axes, named_dimensions
from shoal.pipeline.plan.nodes import DaskCollections, Map, in_order
from shoal.pipeline.plan.tiles import Grid, Index
from shoal.pipeline.plan.zarr_sources import urls_behind
from shoal.pipeline.sinks.folder import StoreFolder
from shoal.pipeline.sinks.zarr import claim
from shoal.pipeline.sinks.zarr.commit import Sizes, after_repacking, commit
from shoal.pipeline.sinks.zarr.lock import DONE, RECORD, STAGING, OutputLocation, exclusive_lock
from shoal.pipeline.sinks.zarr.metadata import VERSION, documents, finished_record
from shoal.pipeline.sinks.zarr.tiles.layout import Layout
from shoal.pipeline.sinks.zarr.tiles.manifest import MANIFEST, Manifest
from shoal.pipeline.sinks.zarr.tiles.write import UNNAMED, Staging, Tile, write_tile
from shoal.pipeline.worker.verbs import DROPPED


def zarr_job(job: Job, url: Url, overwrite: bool, storage_options: StorageOptions) -> Job:
    """Return the job of `Job.to_zarr`."""
    target = claim.target_at(url, storage_options)
    if job._map() is None:
        raise InputError(
            "to_zarr stores the results of a map or a map_batches, before any reduce or then. "
            "To store a job's whole result, cut it with shoal.map_batches first."
        )
    if job._gives == "records":
        raise InputError("to_zarr stores items, batches and tiles. For records, use a transform.")
    claim.refuse_sources(target, _sources_of(job))
    storing = _Storing(target, bool(overwrite), job.name, job._gives == "items")
    # A stage, so that a checkpoint gives every run the token of its first.
    item, shared = hashlib.sha256(ascii(target.url).encode()).digest(), {"token": _Token()}
    tokens = pipeline.map(_token_of, [item], shared=shared, name="to_zarr", releases_gil=True)
    staging = tokens.then(storing.begin)
    tiles = job._step("map", write_tile, {"shared": {"staging": staging}}, gives="receipts")
    return tiles.then(storing.finish, staging)


def _sources_of(job: Job) -> Iterator[str]:
    for node in in_order(job._node):
        given = [*node.inputs, *node.shared.values()] if isinstance(node, Map) else []
        for value in node.collections if isinstance(node, DaskCollections) else given:
            yield from urls_behind(value)


class _Token:
    """What one job's work is known by in a store."""

    def __init__(self) -> None:
        self.text = uuid.uuid4().hex

    def _digest_form(self) -> None:
        """Any token does for a checkpoint, which has its own."""


def _token_of(_: bytes, token: _Token) -> str:
    return token.text


@dataclass(frozen=True)
class _Storing:
    target: StoreFolder
    overwrite: bool
    name: str
    are_items: bool

    def begin(self, tokens: list[str]) -> Staging:
        target, (token,) = self.target, tokens
        with claim.claiming(target):
            folder, earlier = claim.working_folder(target)
            location = OutputLocation(folder, target, token)
            manifest = Manifest.of(location)
            if not (self.overwrite or manifest) and finished_record(target) is not None:
                raise self._occupied("a store already")
            if earlier.get("token") != token:
                if not self.overwrite and "work" in earlier and claim.has_work(folder, DONE):
                    raise self._occupied("the unfinished work of a transform")
                with exclusive_lock(target):
                    claim.clear(folder, earlier)
                    folder.write_json(RECORD, {"version": VERSION, "token": token})
            kept = dict.fromkeys(manifest.places if manifest else ())
            return Staging(location, {**folder.sizes(), **kept})

    def finish(self, receipts: tuple[list[Any], Any], staging: Staging) -> Any:
        """Return the store, or a job that makes the rest of its chunks and then gives it."""
        location, layout = staging.location, self._layout(*receipts)
        metadata = documents(layout.arrays, layout.attrs)
        digest = hashlib.sha256(b"".join([layout.hash.digest(), *metadata.values()])).hexdigest()
        arrays = {array.path: Manifest.entry_of(array) for array in layout.arrays}
        new, old = (
            Manifest(location.token, digest, {}, arrays, layout.places),
            Manifest.of(location),
        )
        if old and old.digest == digest:
            _keep(location, new._replace(files=old.files))
            return _opened(self.target, layout.kind)
        location.check()
        if not self.overwrite and finished_record(self.target) is not None:
            raise self._occupied("other results than this run's")
        restoring = []
        if old:  # Tiles that have not run again are in the store that is to be replaced.
            staged, pieces = location.folder.sizes(), layout.pieces.values()
            lacking = (x for own in pieces for x in own if staged.get(x.name) != x.size)
            restoring = [old.restoring(piece) for piece in lacking if piece.name in old.places]
        then = partial(_commit, location, layout, metadata, new)
        return after_repacking(restoring, self.target, location, then)

    def _layout(self, receipts: list[Any], dim: Any) -> Layout:
        if failures := [x for x in receipts if isinstance(x, Failure)]:
            raise InputError(f"{self.target.url} has no place for {failures[0]!r}.")
        grid, unit = dim if isinstance(dim, Grid) else None, "item" if self.are_items else "batch"
        kept = ((n, receipt) for n, receipt in enumerate(receipts) if receipt is not DROPPED)
        tiles = {grid.index(n) if grid else (n,): receipt for n, receipt in kept}
        if not tiles:
            raise InputError(f"{self.name!r} has no results, so {self.target.url} is not written.")
        name_of = grid.name if grid else lambda index: f"{unit} {index[0]}"
        try:
            dims = ["sample"] if self.are_items else _dimensions(tiles, dim, name_of)
            return Layout(tiles, dims, name_of)
        except ValueError as error:
            raise InputError(f"The results of {self.name!r} cannot be stored: {error}.") from None

    def _occupied(self, content: str) -> InputError:
        url = self.target.url
        return InputError(f"{url} holds {content}. Give to_zarr overwrite=True to replace it.")


def _dimensions(tiles: dict[Index, Tile], dim: Any, name_of: NameOf) -> list[Any]:
    """Return the dimensions along which batches or tiles are joined."""
    index, first = next(iter(tiles.items()))
    variables = sorted(first.variables.values(), key=lambda variable: variable.is_coordinate)
    own = list(dict.fromkeys(name for variable in variables for name in variable.dims))
    if not isinstance(dim, Grid):
        return own[:1] or ["batch"] if dim is None or first.kind == "array" else [dim]
    if first.kind == "array" and not own:
        return list(dim.dims)
    if first.kind == "array":
        check_axes(len(own), dim.dims, name_of(index))
    return named_dimensions(dim.dims, own)


def _commit(
    location: OutputLocation,
    layout: Layout,
    metadata: dict[str, bytes],
    manifest: Manifest,
    restored: list[Sizes],
) -> Any:
    def with_manifest(chunks: Sizes) -> dict[str, bytes]:
        files = chunks | {name: len(content) for name, content in metadata.items()}
        return {MANIFEST: manifest._replace(files=files).content(), **metadata}

    sizes = {name: size for each in restored for name, size in each.items()}
    pieces = {
        path: [piece._replace(size=sizes.get(piece.name, piece.size)) for piece in own]
        for path, own in layout.pieces.items()
    }
    opened = partial(_opened, location.target, layout.kind)
    return commit(location, layout.arrays, pieces, with_manifest, opened)


def _keep(location: OutputLocation, manifest: Manifest) -> None:
    """Leave a store that has these very values, and clear away what was staged to replace it."""
    target = location.target
    target.write(MANIFEST, manifest.content())
    if location.folder != target and location.is_current():
        location.folder.discard()
    target.remove(x for x in target.sizes() if x.startswith(f"{STAGING}/") and x != MANIFEST)


def _opened(store: StoreFolder, kind: str) -> Any:
    if kind == "array":
        import dask.array
        import zarr

        array = zarr.open_array(store.url, mode="r", storage_options=store.remote_options)
        # Dask names a Zarr array by its URL and shape, which a replaced store may have too.
        return dask.array.from_zarr(array, name=f"from-zarr-{uuid.uuid4().hex}")
    import xarray

    dataset = xarray.open_zarr(store.url, consolidated=True, storage_options=store.remote_options)
    if kind == "Dataset":
        return dataset
    (array,) = dataset.data_vars.values()
    return array.rename(None) if array.name == UNNAMED else array
