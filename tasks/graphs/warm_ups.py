"""The kernels that a command will need, to be loaded or compiled while it reads its input."""

from shoal.tasks._jit import prepare
from shoal.tasks.graphs.adjacency import warm_building
from shoal.tasks.graphs.io.numeric_edge_list import warm_parsing


def prepare_stats(names: list[str] | None, sampled: bool, directed: bool, by_length: bool) -> None:
    from shoal.tasks.graphs._stats import (
        assortativity,
        centrality,
        communities,
        components,
        cores,
        pagerank,
        triangles,
    )

    counting = triangles.warm_directed_triangles if directed else triangles.warm_triangles
    usual = {
        "pagerank": pagerank.warm_pagerank,
        "core_number": cores.warm_cores,
        "assortativity": assortativity.warm_assortativity,
        "components": components.warm_components,
        **dict.fromkeys(["triangles", "clustering", "transitivity"], counting),
    }
    by_source = {"closeness": centrality.warm_closeness, "betweenness": centrality.warm_betweenness}
    if by_length:
        by_source = dict.fromkeys(by_source, centrality.warm_by_length)
    on_request = dict.fromkeys(["communities", "modularity"], communities.warm_communities)
    wanted = [*usual, *(by_source if sampled else ())] if names is None else names
    calls = {
        call: None for name, call in (usual | on_request | by_source).items() if name in wanted
    }
    prepare(warm_parsing, warm_building, *calls)


def prepare_paths() -> None:
    from shoal.tasks.graphs.paths import warm_paths

    prepare(warm_parsing, warm_building, warm_paths)


def prepare_walks(struc2vec: bool, biased: bool, as_text: bool) -> None:
    from shoal.tasks.graphs._walks import job, text

    walking = job.warm_node2vec if biased else job.warm_walks
    if struc2vec:
        from shoal.tasks.graphs._walks.struc2vec import warm_struc2vec as walking
    prepare(warm_parsing, warm_building, *[text.warm_text] * as_text, walking)
