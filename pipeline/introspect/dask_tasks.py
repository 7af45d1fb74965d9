"""What a task of Dask's is made of: other tasks' results, and values of its own."""

from collections.abc import Iterator
from typing import Any

from dask.task_spec import Alias, DataNode, Task, TaskRef
from dask.typing import Key


def references(node: Any) -> Iterator[Key]:
    """Yield the keys that a task refers to, in the order of its arguments."""
    if isinstance(node, TaskRef):
        yield node.key
    elif isinstance(node, Alias):
        yield node.target
    elif isinstance(node, Task) and node.dependencies:
        for argument in (*node.args, *node.kwargs.values()):
            yield from references(argument)


def literals(node: Any) -> Iterator[Any]:
    """Yield a task's functions, and those of its arguments that are not other tasks' results."""
    if isinstance(node, DataNode):
        yield node.value
    elif isinstance(node, Task):
        inner, arguments = [], [*node.args, *node.kwargs.values()]
        if node.has_subgraph():
            inner, arguments = list(node.args[0].values()), list(node.args[3:])
        yield node.func
        for argument in (*inner, *arguments):
            yield from literals(argument)
    elif not isinstance(node, TaskRef | Alias):
        yield node
