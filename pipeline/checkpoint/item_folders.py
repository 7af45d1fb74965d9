"""A checkpoint's item folders, by version: in its own folder, or wherever its workers can see."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from shoal.cluster import state_folder
from shoal.cluster.batch import SAVED_MARKER
from shoal.pipeline.checkpoint.segment_stores import SegmentStores
from shoal.pipeline.store import item_folders
from shoal.pipeline.store.item_folders import Root, unit_name

_MODE = 0o770  # A group may share a checkpoint. Others must not reach files that a umask left open.


class CheckpointFolders:
    def __init__(self, folder: Path, stores: SegmentStores) -> None:
        self._folder, self._stores = folder, stores
        self._stages: Counter[int | None] = Counter()
        self._leftovers: dict[int | None, Leftovers] = {}
        self._at_start = self._states() if SAVED_MARKER in os.environ else None

    def for_stage(self, version: int | None, elsewhere: bool) -> tuple[list[Root], "Leftovers"]:
        """Stages that share a version may run equal units at once, so each has its own roots."""
        if version not in self._leftovers:
            own = [folder for folder, number in self._folders().items() if number == version]
            self._leftovers[version] = Leftovers(own)
        self._stages[version] += 1
        name = f"{version}-{self._stages[version]}"
        return [root.below(name) for root in self._roots(elsewhere)], self._leftovers[version]

    def versions(self) -> set[int]:
        """Return those for which items have left some state."""
        return {x for folder, x in self._folders().items() if x and item_folders.has_state(folder)}

    def remove(self, is_stale: Callable[[int | None], bool]) -> None:
        for folder, version in self._folders().items():
            if is_stale(version):
                item_folders.remove(folder)

    def close(self) -> None:
        if self._at_start is not None and self._states() != self._at_start:
            with suppress(OSError):  # A driver job is worth queueing again for this too.
                Path(os.environ[SAVED_MARKER]).touch()
        for folder in [*self._folders(), *(Path(root.path) for root in self._roots())]:
            with suppress(OSError):
                folder.rmdir()

    def _roots(self, elsewhere: bool = False) -> list[Root]:
        """With `elsewhere`, they are for workers that may not see them."""
        stores, roots = self._stores, []
        for store in dict.fromkeys([stores.own, stores.current]):
            if store.is_folder:
                folder = self._folder if store is stores.own else store.url
                roots.append(Root.inside(folder, store.path_of(store.marker) * elsewhere, _MODE))
        marker = state_folder.marker() if elsewhere else ""
        if marker is not None:
            roots.append(
                Root.inside(state_folder.path(), marker).below(stores.own_name(make=elsewhere))
            )
        return roots

    def _folders(self) -> dict[Path, int | None]:
        """Return each stage's folder, with its version."""
        numbers = {x: x.name.partition("-")[0] for root in self._roots() for x in root.children()}
        return {folder: int(x) if x.isdigit() else None for folder, x in numbers.items()}

    def _states(self) -> set[str]:
        units = (unit for folder in self._folders() for unit in folder.iterdir())
        return {item_folders.digest_of(unit) for unit in units if item_folders.has_state(unit)}


class Leftovers:
    """The units' folders that earlier runs have left for one version, until stages take them."""

    def __init__(self, stages: Sequence[Path] = ()) -> None:
        self._by_key: dict[str, list[Path]] = defaultdict(list)
        for folder in (unit for stage in stages for unit in Root(str(stage)).children()):
            key, dash, _ = folder.name.partition("-")
            if dash:
                self._by_key[key].append(folder)
            else:  # Its removal was cut short.
                item_folders.remove(folder)

    def __bool__(self) -> bool:
        return bool(self._by_key)

    def pass_on(self, stage: str, units: Mapping[int, bytes], *, in_place: bool) -> None:
        """Give units that are to run their own folders, or else those that equal ones had."""
        lacking = dict(units)
        for pattern in (f"{stage}/{{}}", "{}", *["*"] * (not in_place)):
            for position, key in list(lacking.items()):
                name = unit_name(position, key)
                if folder := self._take(key, pattern.format(name)):
                    del lacking[position]
                    with suppress(OSError):
                        folder.rename(item_folders.make(folder.parents[1] / stage, _MODE) / name)

    def remove_saved(self, stage: str, units: Mapping[int, bytes]) -> None:
        for position, key in units.items():
            if folder := self._take(key, f"{stage}/{unit_name(position, key)}"):
                item_folders.remove(folder)

    def _take(self, key: bytes, pattern: str) -> Path | None:
        folders = self._by_key.get(key.hex(), [])
        if found := next((folder for folder in folders if folder.match(pattern)), None):
            folders.remove(found)
        return found
