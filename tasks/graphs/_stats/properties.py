"""The names of the statistics."""

from typing import Any

from shoal._errors import InputError, as_list

FROM_TRIANGLES = ("triangles", "clustering", "transitivity")
BY_SOURCE = ("closeness", "betweenness")
BY_DIRECTION = ("in_degree", "out_degree", "strong_components")
#: One search gives both.
FROM_LEIDEN = ("communities", "modularity")
OF_ONE_GRAPH = (
    *("degree", "in_degree", "out_degree", *FROM_TRIANGLES, "assortativity", "components"),
    *("strong_components", "core_number", "pagerank", *FROM_LEIDEN, *BY_SOURCE),
)
OF_A_COLLECTION = (
    *("degrees", "degree_counts", "node_labels", "edge_labels"),
    *("target_mean", "target_std"),
)


def chosen(properties: Any, known: tuple[str, ...], subject: str) -> tuple[str, ...] | None:
    if properties is None:
        return None
    names = as_list(properties)
    choices = f"Choose from {', '.join(known)}."
    if not names:
        raise InputError(f"properties is empty. {choices}")
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise InputError(f"{name!r} is not among the properties of {subject}. {choices}")
    names = [*names, *(FROM_LEIDEN if set(names).intersection(FROM_LEIDEN) else ())]
    return tuple(name for name in known if name in names)
