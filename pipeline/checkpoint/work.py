"""All that decides a stage's results, but for the units themselves."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from shoal.pipeline.checkpoint.index import Version
from shoal.pipeline.checkpoint.migrate import Format1Digester
from shoal.pipeline.digest import imports
from shoal.pipeline.digest.digester import Digester, Fingerprint
from shoal.pipeline.introspect.libraries import is_version
from shoal.pipeline.plan.nodes import Node, Stage

OfValue = Callable[[Any], Fingerprint]

#: The fingerprint of any Dask graph.
GRAPH = {"the kind of work": "a Dask graph"}


@dataclass(eq=False)
class Work:
    name: str
    parts: Fingerprint
    #: Gives the fingerprint that format 1 had for the same work.
    first_parts: Callable[[], Fingerprint] | None = None
    #: A digest of the shared inputs that earlier stages made. None until they have.
    derived: str | None = None
    first_derived: Callable[[], str] = str
    #: Whether the files that it reads are as they will be, which earlier stages may yet write.
    reads_are_ready: bool = False
    #: Whether any of the run's work may have come before it.
    follows_others: bool = False
    declared: Fingerprint | None = None
    settings: Fingerprint = field(default_factory=dict)
    #: The code and values that may name files.
    values: list[Any] = field(default_factory=list)

    @classmethod
    def of_stage(
        cls, stage: Stage, shared: dict[str, Any], of_value: OfValue | None = None
    ) -> "Work":
        def of_code(value: Any) -> Fingerprint:
            digester = Digester(imports.texts_in(shared.values()))
            return digester.parts(value) | digester.versions

        @functools.cache
        def first() -> Fingerprint:
            return _stage_parts(stage, shared, Format1Digester().parts, Format1Digester().parts)

        parts = _stage_parts(stage, shared, of_code, of_value or of_code)
        for function in functions_by_role(stage).values():
            parts |= imports.package_of(function)
        return cls(stage.name, parts, first)

    def derive(
        self, prints: Mapping[str, Fingerprint], values: Callable[[], dict[str, Any]]
    ) -> None:
        """Take in the shared inputs that earlier stages have made."""
        for own in prints.values():
            self.parts = self.parts | libraries_in(own)
        content = [(name, list(code_of(prints[name]).items())) for name in sorted(prints)]
        self.derived = Digester().digest(content).hex()
        self.first_derived = functools.cache(lambda: Format1Digester().derived(values()))

    def parts_for(self, version: Version) -> Fingerprint:
        return self.first_parts() if version.format == 1 and self.first_parts else self.parts

    def has_code_of(self, version: Version) -> bool:
        ours, theirs = self.parts_for(version), version.fingerprint
        return all(is_version(label) for label, _ in ours.items() ^ theirs.items())

    def has_inputs_of(self, version: Version) -> bool:
        if self.derived is None or not version.derived:
            return True
        return version.derived == (self.first_derived() if version.format == 1 else self.derived)


def given_inputs(stage: Stage) -> dict[str, Any]:
    """Return the shared inputs that the user gave, and no earlier stage makes."""
    return {name: value for name, value in stage.shared.items() if not isinstance(value, Node)}


def shared_label(name: str) -> str:
    return f"the shared input `{name}`"


def code_of(parts: Fingerprint) -> Fingerprint:
    return {label: digest for label, digest in parts.items() if not is_version(label)}


def libraries_in(parts: Fingerprint) -> Fingerprint:
    return {label: version for label, version in parts.items() if is_version(label)}


def functions_by_role(stage: Stage) -> dict[str, Any]:
    roles: dict[str, Any] = {}
    for number, step in enumerate(stage.functions.steps):
        of_step = f" of step {number}" * bool(number)
        roles[f"step {number}" if number else "the function"] = step.fn
        roles[f"setup{of_step}"] = step.setup
        roles[f"key{of_step}"] = None if step.seed is None else step.key
    return {role: function for role, function in roles.items() if function is not None}


def _stage_parts(
    stage: Stage, shared: dict[str, Any], of_code: OfValue, of_value: OfValue
) -> Fingerprint:
    first, *later = stage.functions.steps
    parts = {
        "the seed": str(first.seed),
        "the function's arguments": f"{stage.functions.spread} {stage.unit}",
    }
    seeds = ((number, step.seed) for number, step in enumerate(later, 1))
    parts |= {f"the seed of step {n}": str(seed) for n, seed in seeds if seed is not None}
    verbs = enumerate(step.verb for step in stage.functions.steps)
    parts |= {f"the kind of step {n}": verb for n, verb in verbs if verb not in ("map", "batch")}
    roles = {role: of_code(function) for role, function in functions_by_role(stage).items()}
    roles |= {shared_label(name): of_value(value) for name, value in shared.items()}
    for role, own in roles.items():
        for label, digest in own.items():
            is_inner = label and role != "the function" and not is_version(label)
            parts[f"{label} (through {role})" if is_inner else label or role] = digest
    return parts
