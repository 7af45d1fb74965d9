"""Results that several blocks of a Dask collection read, which a new scheduler computes again."""

from dataclasses import dataclass
from typing import Any

from dask.typing import Key

from shoal.pipeline.driver.backends.link import SchedulerLink
from shoal.pipeline.plan.from_dask import Graph


@dataclass(eq=False)
class Recipe:
    """Tasks, and the recipes of the keys that they read. It keeps no result alive."""

    tasks: Graph
    reads: list["Recipe"]

    def whole(self) -> Graph:
        graph: Graph = {}
        seen, unread = {self}, [self]
        while unread:
            recipe = unread.pop()
            graph.update(recipe.tasks)
            unread += set(recipe.reads) - seen
            seen.update(recipe.reads)
        return graph


@dataclass
class HeldKey:
    key: Key
    recipe: Recipe
    #: Dask's future, and the link through which it was made.
    future: Any = None
    link: SchedulerLink | None = None


async def hold(link: SchedulerLink, wanted: list[HeldKey], graph: Graph) -> None:
    futures = await link.futures(graph, [held.key for held in wanted])
    for held, future in zip(wanted, futures, strict=True):
        held.future, held.link = future, link


async def restore(link: SchedulerLink, inputs: dict[Key, HeldKey]) -> None:
    """Compute again those that were held in an earlier session."""
    if lost := [held for held in inputs.values() if held.link is not link]:
        await hold(link, lost, Recipe({}, [held.recipe for held in lost]).whole())
