"""A block of a Dask collection that is read by the process that will use it."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dask.typing import Key


class UnreadBlock:
    """Its values then never pass through Dask's worker, nor through the pipe to its child."""

    def __init__(self, graph: "dict[Key, Any]", key: "Key") -> None:
        self._graph, self._key = graph, key

    def read(self) -> Any:
        import dask.core  # Most child processes never need Dask.

        return dask.core.get(self._graph, [self._key])[0]
