"""Whether a checkpoint's results were made by the same function and inputs as this run's."""

from collections.abc import Callable, Mapping
from typing import Any

from shoal.pipeline.checkpoint.index import Checkpoint, SavedStage
from shoal.pipeline.checkpoint.migrate import Format1Digester
from shoal.pipeline.digest import imports
from shoal.pipeline.digest.digester import Digester, Fingerprint, differences, fingerprint
from shoal.pipeline.errors import CheckpointError
from shoal.pipeline.introspect.libraries import is_version
from shoal.pipeline.plan.nodes import Stage
from shoal.pipeline.worker.run_units import StageFunctions

OfValue = Callable[[Any], Fingerprint]


class Claim:
    """This run's claim to the results in one of a checkpoint's slots.

    `first` gives the fingerprint that format 1 had for the same work.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        slot: str,
        name: str,
        stale: str | None,
        parts: Fingerprint,
        first: Callable[[], Fingerprint] | None = None,
    ) -> None:
        self.checkpoint, self.slot, self._name, self._stale = checkpoint, slot, name, stale
        self.parts, self._adopted = parts, False
        #: The stage as the slot had it, unless that has no results or they have been discarded.
        self.saved = checkpoint.stage(slot) if checkpoint.has_results(slot) else None
        #: The names of all that differs from when those were saved.
        self.differences: list[str] = []
        if self.saved:
            now = first() if first and self.saved.format == 1 else parts
            self.differences = differences(self.saved.fingerprint, now)

    @classmethod
    def of_stage(
        cls,
        checkpoint: Checkpoint,
        slot: str,
        stage: Stage,
        shared: dict[str, Any],
        stale: str | None = None,
        *,
        of_value: OfValue | None = None,
    ) -> "Claim":
        """Digest all that decides a unit's result, but for the unit itself."""

        def of_code(value: Any) -> Fingerprint:
            digester = Digester(imports.texts_in(shared.values()))
            return digester.parts(value) | digester.versions

        def first() -> Fingerprint:
            return _stage_parts(stage, shared, Format1Digester().parts, Format1Digester().parts)

        parts = _stage_parts(stage, shared, of_code, of_value or of_code)
        for function in _by_role(stage.functions).values():
            parts |= imports.package_of(function)
        return cls(checkpoint, slot, stage.name, stale, parts, first)

    def refuse_if_stale(self) -> None:
        if self.differences and self._stale not in ("keep", "redo"):
            count = len(self.differences)
            named = "; ".join(self.differences[:6]) + f"; and {count - 6} more" * (count > 6)
            raise CheckpointError(
                f"Cannot resume {self._name!r} from {self.checkpoint.folder}, because these "
                f"differ from when its results were saved: {named}. Nothing was changed. Pass "
                'stale="keep" to use those results all the same, or stale="redo" to replace them.'
            )

    def adopt(
        self, made: Mapping[str, Any] = {}, of_value: OfValue = fingerprint, discard: bool = False
    ) -> None:
        """Make the slot this run's, discarding results that must not be used.

        `made` has the shared inputs that earlier stages made. Those are no choice of the user's,
        so a change in them is simply followed. `discard` says that a file which they made differs.
        """
        prints = {name: of_value(made[name]) for name in sorted(made)}
        for parts in prints.values():
            self.count_versions(_versions_in(parts))
        self.refuse_if_stale()
        content = [
            (n, [x for x in own.items() if not is_version(x[0])]) for n, own in prints.items()
        ]
        derived, saved = Digester().digest(content).hex(), None if discard else self.saved
        # A graph of Dask's has no such digest in format 1.
        if saved and saved.derived not in (
            "",
            Format1Digester().derived(made) if saved.format == 1 else derived,
        ):
            saved = None
        self._put(derived, None if self.differences and self._stale == "redo" else saved)
        self._adopted = True

    def count_versions(self, versions: Fingerprint) -> bool:
        """Add the libraries that units or tasks name. Return whether that discarded the results."""
        if versions.items() <= self.parts.items():
            return False
        self.parts = self.parts | versions
        changed = differences(_versions_in(self.saved.fingerprint), versions) if self.saved else []
        self.differences += [name for name in changed if name not in self.differences]
        if not self._adopted:
            return False
        self.refuse_if_stale()
        current = self.checkpoint.stage(self.slot)
        assert current
        discard = bool(changed) and self._stale == "redo"
        self._put(current.derived, None if discard else current)
        return discard

    def _put(self, derived: str, kept: SavedStage | None) -> None:
        # Only a later run may have the units that name the other libraries.
        parts = (_versions_in(kept.fingerprint) if kept else {}) | self.parts
        stage = SavedStage(self._name, parts, derived, kept.reads if kept else {})
        if stage != kept:
            self.checkpoint.put_stage(
                self.slot, stage, discard_results=bool(self.saved and not kept)
            )
        self.saved, self.differences = self.saved if kept else None, []


def shared_label(name: str) -> str:
    return f"the shared input `{name}`"


def _by_role(functions: StageFunctions) -> dict[str, Any]:
    key = None if functions.seed is None else functions.key
    roles = {"the function": functions.fn, "setup": functions.setup, "key": key}
    roles |= {f"step {number}": step for number, step in enumerate(functions.steps, 1)}
    return {role: function for role, function in roles.items() if function is not None}


def _stage_parts(
    stage: Stage, shared: dict[str, Any], of_code: OfValue, of_value: OfValue
) -> Fingerprint:
    parts = {
        "the seed": str(stage.functions.seed),
        "the function's arguments": f"{stage.functions.spread} {stage.unit}",
    }
    roles = {role: of_code(function) for role, function in _by_role(stage.functions).items()}
    roles |= {shared_label(name): of_value(value) for name, value in shared.items()}
    for role, own in roles.items():
        for label, digest in own.items():
            is_inner = label and role != "the function" and not is_version(label)
            parts[f"{label} (through {role})" if is_inner else label or role] = digest
    return parts


def _versions_in(parts: Fingerprint) -> Fingerprint:
    return {label: version for label, version in parts.items() if is_version(label)}
