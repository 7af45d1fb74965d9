"""Which of a checkpoint's versions a stage resumes from, and when it must refuse to.

A stage is known by its name and its content. One that matches no version of its name is stale if
there is a current one that no other stage of the run accounts for. Otherwise it is simply new.

A user's own code includes an installed package that pip took from a folder, a file or a repository,
and the package that defines the function. A cache that the user filled by calling the function
counts as a change, and one that a run filled does not.
"""

import os
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from shoal.pipeline.checkpoint.database import FORMAT_VERSION
from shoal.pipeline.checkpoint.index import Checkpoint, Version
from shoal.pipeline.checkpoint.reads.stage import StageReads
from shoal.pipeline.checkpoint.saved_units import SavedUnits
from shoal.pipeline.checkpoint.work import GRAPH, Work, code_of, libraries_in
from shoal.pipeline.digest.digester import differences
from shoal.pipeline.errors import CheckpointError
from shoal.pipeline.tracing import states


class Choice(NamedTuple):
    """The version that is most like some work, and all that differs."""

    version: Version | None = None
    differences: tuple[str, ...] = ()
    #: Whether its results were made from what earlier stages have made now.
    has_same_inputs: bool = True


class OpenVersion(NamedTuple):
    version: Version
    reads: StageReads
    units: SavedUnits


class Versions:
    """A checkpoint's versions during one run."""

    def __init__(self, checkpoint: Checkpoint, stale: str | None) -> None:
        self.checkpoint, self._stale = checkpoint, stale
        self._started = time.time() - 0.01  # Files' clocks are coarse.
        self._by_name: dict[str, list[Version]] = defaultdict(list)
        for version in (saved := checkpoint.versions()):
            self._by_name[_family(version.name, version.fingerprint)].append(version)
        self._by_id = {version.id: version for version in saved}
        self._of_format_1 = [version for version in saved if version.format == 1]
        self._expected: dict[str, list[Work]] = defaultdict(list)
        self._open: dict[Version, OpenVersion] = {}

    def expect(self, work: Work) -> None:
        """Hear of a stage that has yet to start. What it will use makes no other stage stale."""
        self._expected[work.name].append(work)

    def choose(self, work: Work) -> Choice:
        named = self._by_name[_family(work.name, work.parts)]
        # Format 1 knew a stage by its place and not by its name.
        renamed = [x for x in self._of_format_1 if x.format == 1 and x.name not in self._expected]
        same = [x for x in dict.fromkeys([*named, *renamed]) if work.has_code_of(x)]
        stale = []
        for version in self._in_turn(work, same):
            if work.has_inputs_of(version):
                choice = self._compared(work, version)
                if not choice.differences and choice.has_same_inputs:
                    return choice
                stale += [choice] * (bool(choice.differences) and self._is_spare(version))
        if not stale and (not same or self._stale == "keep"):
            rivals = [x for x in named if self._is_rival(x) and not work.has_code_of(x)]
            stale = [self._compared(work, version) for version in rivals]
        return min(
            stale, key=lambda x: (not x.has_same_inputs, len(x.differences)), default=Choice()
        )

    def refuse_if_stale(self, work: Work) -> Choice:
        choice = self.choose(work)
        if (found := choice.differences) and self._stale not in ("keep", "redo"):
            named = "; ".join(found[:6]) + f"; and {len(found) - 6} more" * (len(found) > 6)
            raise CheckpointError(
                f"Cannot resume {work.name!r} from {self.checkpoint.folder}, because these "
                f"differ from when its results were saved: {named}. Nothing was changed. Pass "
                'stale="keep" to use those results all the same, or stale="redo" to make new ones.'
            )
        return choice

    def open(self, work: Work) -> OpenVersion:
        """Return the version that a stage is to use, now that all its shared inputs are known."""
        choice, family = self.refuse_if_stale(work), _family(work.name, work.parts)
        with suppress(ValueError):
            self._expected[work.name].remove(work)
        version = choice.version
        if version in self._open:
            self._open[version].reads.take_variables()
            self.add_libraries(version, work)
            return self._open[version]
        is_kept = choice.has_same_inputs and (not choice.differences or self._stale == "keep")
        if version is None or not is_kept:
            version = Version(work.name, {}, "", is_old=True)
        displaced = self._displaced(work, choice) if version.is_old else []
        if version.is_old and version.id:
            version.old_until = self.checkpoint.last_row()
        for other in displaced:
            other.is_old = True
        if version not in self._by_name[family]:
            self._by_name[family].append(version)
        reads, units = self._reads_of(work, version), SavedUnits(self.checkpoint, version)
        # Only a later run may have the units that name the other libraries.
        version.fingerprint = libraries_in(version.fingerprint) | work.parts
        version.name, version.derived = work.name, work.derived or ""
        version.format, version.is_old = FORMAT_VERSION, False
        reads.begin(afresh=bool(choice.differences))
        version.reads = reads.unsaved_record() or version.reads
        self.checkpoint.put_versions(version, *displaced)
        self._open[version] = OpenVersion(version, reads, units)
        return self._open[version]

    def view(self, work: Work, version: Version) -> OpenVersion:
        """Return a version to look at, as a plan does."""
        if version not in self._open:
            units = SavedUnits(self.checkpoint, version)
            self._open[version] = OpenVersion(version, self._reads_of(work, version), units)
            if version.is_old:
                version.old_until = self.checkpoint.last_row()
        return self._open[version]

    def is_foreign(self, number: int) -> bool:
        """Tell a saved version that no stage of this run is known to use."""
        version = self._by_id.get(number)
        return version is not None and version not in self._open and not self._is_awaited(version)

    def give_up(self, version: Version) -> None:
        """Hear that a version has proved stale, since its units name a library that has changed."""
        self._open.pop(version, None)

    def add_libraries(self, version: Version, work: Work) -> None:
        if self.checkpoint.is_driven and not work.parts.items() <= version.fingerprint.items():
            version.fingerprint |= work.parts
            self.checkpoint.put_versions(version)

    def save_reads(self, opened: OpenVersion) -> None:
        if record := opened.reads.unsaved_record():
            opened.version.reads = record
            self.checkpoint.put_versions(opened.version)

    def close(self, *, finished: bool) -> None:
        """Only now are files noted as the run leaves them, since later stages may update them."""
        with suppress(CheckpointError):  # A resume then does as after a kill.
            for opened in self._open.values():
                if opened.reads.needs_closing:
                    opened.reads.close()
                    self.save_reads(opened)
            names = {_family(x.name, x.fingerprint) for x in self._open} if finished else set()
            if unused := [x for name in names for x in self._by_name[name] if self._is_spare(x)]:
                for version in unused:
                    version.is_old = True
                self.checkpoint.put_versions(*unused)

    def _is_spare(self, version: Version) -> bool:
        return not version.is_old and version not in self._open

    def _is_rival(self, version: Version) -> bool:
        return self._is_spare(version) and not self._is_awaited(version)

    def _is_awaited(self, version: Version) -> bool:
        return any(work.has_code_of(version) for work in self._expected.get(version.name, ()))

    def _in_turn(self, work: Work, same: list[Version]) -> list[Version]:
        """Put first the version that is likeliest to have a stage's units.

        Format 1 kept equal stages apart, in the plan's order, and they may start in another.
        """
        ranked = sorted(same, key=lambda x: (x.is_old, x in self._open))
        waiting, spare = self._expected.get(work.name, []), list(filter(self._is_spare, ranked))
        if len(spare) < 2 or work not in waiting:
            return ranked
        ahead = sum(x.has_code_of(spare[0]) for x in waiting[: waiting.index(work)])
        return [*spare[ahead:], *spare[:ahead], *ranked[len(spare) :]]

    def _displaced(self, work: Work, choice: Choice) -> list[Version]:
        """Return the current versions whose place some work takes. A later stage may revive one."""
        rivals = [x for x in self._by_name[_family(work.name, work.parts)] if self._is_rival(x)]
        first = choice.version if choice.differences else next(iter(rivals), None)
        if first is None or work.has_code_of(first):
            return [first] if first else []
        return [x for x in rivals if code_of(x.fingerprint) == code_of(first.fingerprint)]

    def _reads_of(self, work: Work, version: Version) -> StageReads:
        declared, folder = work.declared, self.checkpoint.folder
        if declared is not None and not self.checkpoint.is_driven:
            # A plan is not told the inputs that will be given to `compute`.
            declared = (version.reads.get("declared") or {}) | declared
        return StageReads(folder, version.reads, declared, work.values, work.settings)

    def _compared(self, work: Work, version: Version) -> Choice:
        found = differences(version.fingerprint, work.parts_for(version))
        remade: Iterable[str] = ()
        if work.reads_are_ready:
            reads = self._reads_of(work, version)
            changed = reads.changed()
            remade = [name for name in changed if work.follows_others and self._is_new(name)]
            found += reads.changed_inputs()
            found += [states.describe(name) for name in changed if name not in remade]
        return Choice(
            version, tuple(dict.fromkeys(found)), work.has_inputs_of(version) and not remade
        )

    def _is_new(self, name: str) -> bool:
        """Tell a file that this run has written, which is simply followed."""
        kind, path = states.split(name)
        with suppress(OSError):
            return kind != states.VARIABLE and os.stat(path).st_mtime >= self._started
        return False


def _family(name: str, fingerprint: dict[str, str]) -> str:
    """Dask graphs' tasks are known by their content, so all graphs draw on the same results."""
    return "" if GRAPH.items() <= fingerprint.items() else name
