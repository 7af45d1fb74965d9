"""A cluster's groups of workers, and which of them runs a step."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from shoal.cluster.resources import Demand, Resources


class Group(NamedTuple):
    """Batch jobs of one shape."""

    name: str
    #: What each job's worker has.
    threads: int
    resources: Resources
    #: If these are larger jobs, the group whose items they take when those lack memory.
    base: str | None = None

    @classmethod
    def received(cls, fields: Sequence[Any]) -> Self:
        """Dask sends named tuples as plain ones."""
        name, threads, resources, base = fields
        return cls(name, threads, Resources(*resources), base)

    def room_for(self, demand: Demand) -> int:
        """Return how many such items a job runs at once."""
        return int(min(self.threads, self.resources.room_for(demand)))

    @property
    def memory(self) -> int:
        return self.resources.memory or 0

    @property
    def family(self) -> str:
        """The name of the user's group that it is, or has larger jobs for."""
        return self.name if self.base is None else self.base


class Wants(NamedTuple):
    """The items of one step that could be running at once. Dask sees only those in flight."""

    items: int
    demand: Demand = Demand()
    group: str = ""


def group_for(demand: Demand, groups: Sequence[Group]) -> Group | None:
    """Return the first group that can run a step, sparing GPUs and larger jobs where it can."""
    fitting = [group for group in groups if group.room_for(demand)]
    return min(fitting, key=lambda x: (bool(x.resources.gpu_ids), x.base is not None), default=None)


def more_memory(
    group: Group, demand: Demand, had: int, held: int, groups: Sequence[Group]
) -> int | None:
    """Return what an item is to have next, or None at the ceiling.

    It `had` so many bytes, or with 0 its share of a job, and ran out while it `held` so many.
    """
    ceiling = max((x.memory for x in groups if x.base == group.family), default=0)
    if had >= ceiling:
        return None
    memory = 2 * (had or group.memory // group.room_for(demand))
    while memory < 1.5 * held:  # It was stopped on its way up. Doubling keeps the sizes few.
        memory *= 2
    return min(memory, ceiling)


def larger_group(group: Group, memory: int, groups: Sequence[Group]) -> Group:
    return next(x for x in groups if x.base == group.family and x.memory >= memory)
