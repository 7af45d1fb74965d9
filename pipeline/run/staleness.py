"""Whether a checkpoint's results were made by the same function and inputs as this run's."""

from collections.abc import Callable
from typing import Any

from shoal.pipeline.errors import CheckpointError
from shoal.pipeline.graph.identity import fingerprint
from shoal.pipeline.graph.nodes import Stage
from shoal.pipeline.run.store import SavedStage, Store

Fingerprint = dict[str, str]


def stage_fingerprint(
    stage: Stage, shared: dict[str, Any], of_value: Callable[[Any], Fingerprint] = fingerprint
) -> Fingerprint:
    """Digest all that decides a unit's result, but for the unit itself."""
    recipe = stage.recipe
    parts = {
        "the seed": str(recipe.seed),
        "the function's arguments": f"{recipe.spread} {stage.unit}",
    }
    functions = {"the function": recipe.fn, "setup": recipe.setup, "key": recipe.key}
    functions |= {f"step {number}": step for number, step in enumerate(recipe.steps, 1)}
    for role, function in functions.items():
        if function is not None and (role != "key" or recipe.seed is not None):
            _add(parts, role, fingerprint(function))
    for name, value in shared.items():
        _add(parts, shared_label(name), of_value(value))
    return parts


def shared_label(name: str) -> str:
    return f"the shared input `{name}`"


def _add(parts: Fingerprint, role: str, own: Fingerprint) -> None:
    for label, digest in own.items():
        parts[
            f"{label} (through {role})" if label and role != "the function" else label or role
        ] = digest


def differences(store: Store, slot: str, current: Fingerprint) -> list[str]:
    """Name the parts that differ from those which the saved results were made with."""
    saved = store.stage(slot)
    if saved is None or not store.has_results(slot):
        return []
    old = saved.fingerprint
    changed = [label for label in current if label in old and old[label] != current[label]]
    added = [f"{label} (new)" for label in current if label not in old]
    return changed + added + [f"{label} (gone)" for label in old if label not in current]


def refuse_if_stale(store: Store, slot: str, name: str, current: Fingerprint) -> None:
    if found := differences(store, slot, current):
        more = f"; and {len(found) - 6} more" if len(found) > 6 else ""
        raise CheckpointError(
            f"Cannot resume {name!r} from {store.folder}, because these differ from when its "
            f"results were saved: {'; '.join(found[:6])}{more}. Nothing was changed. Pass "
            'stale="keep" to use those results all the same, or stale="redo" to replace them.'
        )


def adopt(store: Store, slot: str, stage: SavedStage, stale: str | None) -> None:
    """Make the slot this stage's, discarding results that must not be used."""
    saved = store.stage(slot)
    if saved == stage:
        return
    if stale not in ("keep", "redo"):
        refuse_if_stale(store, slot, stage.name, stage.fingerprint)
    redo = stale == "redo" and bool(differences(store, slot, stage.fingerprint))
    # What an earlier stage makes is no choice of the user's, so a change there is simply followed.
    followed = saved is not None and saved.derived != stage.derived
    store.put_stage(slot, stage, discard_results=redo or followed)
