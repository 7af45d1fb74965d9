"""`shoal graph`: statistics and random walks of graphs in files."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

import shoal
from shoal.cli.common import RunFlags, runs_work, together
from shoal.cli.graph_summary import drawn, graph_summary
from shoal.cli.tables import files_of, reads_tables
from shoal.tasks import graphs

_COLLECTION_KEYS = ("degrees", "node_labels", "edge_labels", "target_mean", "target_std")
#: Files of more bytes than this in all are parsed on the workers.
_SCAN_BYTES = 32 << 20


@click.group()
def graph() -> None:
    """Describe graphs, find their shortest paths, and walk on them.

    \b
    Example:
      shoal graph stats friends.csv
    """


_reading_options = together(
    click.argument("path"),
    click.option(
        "--directed/--undirected",
        default=None,
        help="Whether each row is an arc from source to target.  "
        "[default: only in a matrix that is not symmetric]",
    ),
    click.option(
        "--header/--no-header",
        default=None,
        help="Whether the first row names the columns.  [default: recognised]",
    ),
    click.option(
        "--weight",
        metavar="COLUMN",
        help="The column of weights.  [default: weight, or the third of three]",
    ),
)
_graph_options = together(
    _reading_options,
    click.option("--unweighted", is_flag=True, help="Ignore the edges' weights."),
    click.option("--seed", default=0, show_default=True, help="Decides all that is random."),
)
_lengths_option = click.option(
    "--lengths",
    flag_value="weight",
    default=None,
    help="Take the weights as the edges' lengths.  [default: count hops]",
)


@graph.command()
@_graph_options
@click.option("--out", metavar="FILE", help="Write a row for each node, or for each graph.")
@click.option(
    "--properties",
    metavar="NAMES",
    help="Compute only these and the degrees, such as pagerank,communities.  "
    "[default: all but communities, closeness and betweenness]",
)
@click.option("--sources", type=int, help="Estimate closeness and betweenness from so many nodes.")
@_lengths_option
@click.option("--resolution", default=1.0, help="Above 1 gives smaller communities.  [default: 1]")
@click.option("--collection", is_flag=True, help="Take each file as a graph of its own.")
@click.option("--targets", metavar="FILE", help="A collection's targets.  [default: NAME.sdf.csv]")
@click.option("--no-targets", is_flag=True, help="Leave a collection's targets out.")
@reads_tables
@runs_work()
def stats(
    flags: RunFlags,
    path: str,
    unweighted: bool,
    seed: int,
    out: str | None,
    properties: str | None,
    sources: int | None,
    lengths: str | None,
    resolution: float,
    targets: str | None,
    no_targets: bool,
    **reading: Any,
) -> None:
    """Summarise a graph or a collection of graphs.

    PATH is an edge list, with a source, a target and perhaps a weight in each row; a Matrix Market
    file; an SDF file of molecules; a folder or a pattern of those; or the folder or zip of a TU
    data set. Repeated edges count once, and loops do not count. --out is CSV, TSV or Parquet, by
    its suffix.

    --json has nodes, edges and degree_histogram. For one graph it has, where they are computed:
    max_degree, isolated, max_in_degree, max_out_degree, triangles, average_clustering,
    transitivity, degree_assortativity, components, largest_component, strong_components,
    largest_strong, max_core, communities, largest_community and modularity; and three pairs of id
    and score in top_pagerank, top_closeness and top_betweenness. For a collection it has graphs,
    degrees, node_labels, edge_labels, target_mean, target_std and the names of the targets.

    \b
    Example:
      shoal graph stats friends.csv --out nodes.csv
      shoal graph stats votes.txt.gz --directed --sources 500 --cluster local
      shoal graph stats qm9.sdf --targets energies.csv --json
    """
    from shoal.tasks.graphs.io.request import targets_beside
    from shoal.tasks.graphs.source import is_collection
    from shoal.tasks.graphs.warm_ups import prepare_stats

    if targets and no_targets:
        raise shoal.InputError("Give --targets or --no-targets, not both.")
    flags.check_outputs({"--out": out}, _inputs(path, targets or targets_beside(path)))
    names = None if properties is None else properties.replace(",", " ").split()
    options: dict[str, Any] = {"weighted": not unweighted, "sources": sources, "seed": seed}
    options |= {"lengths": lengths, "resolution": resolution}
    prepare_stats(names, sources is not None, bool(reading["directed"]), bool(lengths))

    def describe(loaded: Any) -> Any:
        how = _describe_collection if is_collection(loaded) else _describe_graph
        return how(flags, loaded, names, options, out)

    reading["targets"] = False if no_targets else targets
    summary, histogram = _with_graph(flags, path, reading, describe)
    if flags.as_json:
        flags.report(summary | {"degree_histogram": histogram})
    else:
        flags.report(summary)
        click.echo(drawn(histogram))


@graph.command()
@_reading_options
@click.option("--from", "sources", multiple=True, required=True, metavar="ID", help="A source.")
@click.option("--to", "targets", multiple=True, metavar="ID", help="A target.  [default: all]")
@_lengths_option
@click.option("--out", required=True, metavar="FILE", help="The table: CSV, TSV or Parquet.")
@reads_tables
@runs_work()
def paths(
    flags: RunFlags,
    path: str,
    sources: tuple[str, ...],
    targets: tuple[str, ...],
    lengths: str | None,
    out: str,
    **reading: Any,
) -> None:
    """Find the shortest paths from some nodes.

    PATH is an edge list or a Matrix Market file. Give --from and --to once for each node. The
    table has the source, target and length of each pair that a path joins. With --to it also has
    the route, as a list of ids. --json has the counts of these paths, and of the unreachable pairs.

    \b
    Example:
      shoal graph paths friends.csv --from ann --out hops.csv
      shoal graph paths roads.csv --from york --to hull --weight km --lengths --out routes.csv
    """
    from shoal.pipeline.io.tables import write_table
    from shoal.tasks.graphs.paths import paths_between
    from shoal.tasks.graphs.source import is_collection
    from shoal.tasks.graphs.warm_ups import prepare_paths

    flags.check_outputs({"--out": out}, _inputs(path))
    prepare_paths()

    def ends_in(outline: Any) -> Any:
        return _typed(outline, sources, "--from"), _typed(outline, targets, "--to")

    def search(loaded: Any) -> Any:
        if is_collection(loaded):
            raise shoal.InputError(f"{path} holds a collection, and paths need one graph.")
        return flags.compute(paths_between(loaded, ends_in, lengths))

    found = _with_graph(flags, path, reading | {"targets": False}, search)
    table = found.to_frame(routes=bool(targets))
    write_table(table, out)
    flags.report({"paths": len(table), "unreachable": found.lengths.size - len(table)})


def _typed(outline: Any, ids: tuple[str, ...], flag: str) -> Any:
    """Return the positions of the ids that were typed, if there are any."""
    values: list[Any] = list(ids)
    if (kind := outline.ids.dtype.kind) in "iuf":
        for place, text in enumerate(ids):
            with suppress(ValueError):
                values[place] = float(text) if kind == "f" else int(text)
    return outline.positions(dict.fromkeys(values), flag) if ids else None


@graph.command()
@_graph_options
@click.option("--out", required=True, metavar="FILE", help="The corpus: text, .gz or .parquet.")
@click.option("--length", default=80, show_default=True, help="Nodes in a walk, with its start.")
@click.option("--per-node", default=10, show_default=True, help="Walks from each node.")
@click.option("-p", "--p", type=float, help="node2vec: divides the odds of a step back.")
@click.option("-q", "--q", type=float, help="node2vec: divides the odds of a step away.")
@click.option("--struc2vec", is_flag=True, help="Step between nodes with similar surroundings.")
@click.option("--stay-prob", type=float, help="struc2vec: chance to keep a layer.  [default: 0.3]")
@click.option("--max-layers", type=int, help="struc2vec: the most layers.  [default: all]")
@click.option("--tabs", is_flag=True, help="Separate ids by tabs, for ids that hold spaces.")
@reads_tables
@runs_work()
def walks(
    flags: RunFlags,
    path: str,
    directed: bool | None,
    header: bool | None,
    weight: str | None,
    unweighted: bool,
    out: str,
    struc2vec: bool,
    tabs: bool,
    **walking: Any,
) -> None:
    """Write random walks as a corpus for word2vec: a walk a line, in the graph's own ids.

    PATH is an edge list or a Matrix Market file. A step follows an edge in proportion to its
    weight, and a dead end stops the walk. An --out that ends in .parquet is a folder, with a list
    of ids for each walk. --json has the counts of nodes, edges, walks and words.

    \b
    Example:
      shoal graph walks friends.csv --out walks.txt
      shoal graph walks friends.csv -p 0.5 -q 2 --length 40 --out walks.txt.gz
      shoal graph walks airports.edgelist --struc2vec --out walks.txt
    """
    from shoal.tasks.graphs.source import is_collection
    from shoal.tasks.graphs.warm_ups import prepare_walks

    given = {name: value for name, value in walking.items() if value is not None}
    if struc2vec and given.keys() & {"p", "q"}:
        raise shoal.InputError("-p and -q are node2vec's, so they do not go with --struc2vec.")
    if not struc2vec and given.keys() & {"stay_prob", "max_layers"}:
        raise shoal.InputError("--stay-prob and --max-layers need --struc2vec.")
    is_parquet = out.rstrip("/").lower().endswith(".parquet")
    flags.check_outputs({"--out": None if is_parquet else out}, _inputs(path))
    prepare_walks(struc2vec, given.get("p", 1) != 1 or given.get("q", 1) != 1, not is_parquet)

    def write(loaded: Any) -> dict[str, int]:
        if is_collection(loaded):
            raise shoal.InputError(f"{path} holds a collection, and walks need one graph.")
        if struc2vec:
            job = graphs.struc2vec_walks(loaded, **given)
        else:
            job = graphs.walks(loaded, weighted=not unweighted, **given)
        with flags.connected() as options:
            corpus = graphs.Corpus(loaded, job, **options)
            if is_parquet:
                words = _count_words(corpus.to_parquet(out).compute(**options))
            else:
                words = corpus.write(out, separator="\t" if tabs else " ")
        outline = corpus._outlined()
        return {
            "nodes": outline.n_nodes,
            "edges": outline.n_edges,
            "walks": len(corpus),
            "words": words,
        }

    reading: Any = {"directed": directed, "header": header, "weight": weight, "targets": False}
    if struc2vec:  # It pairs its nodes on the driver.
        flags.report(write(graphs.read(path, **reading)))
    else:
        flags.report(_with_graph(flags, path, reading, write))


def _with_graph(flags: RunFlags, path: str, reading: Any, work: Callable[[Any], Any]) -> Any:
    """Do some work on a scan of the files, or on the graph itself if that is the quicker way."""
    if _is_large(path) and not _saved_without_a_scan(flags.checkpoint):
        from shoal.tasks.graphs.io.scan import OutOfReach

        with suppress(OutOfReach):
            return work(graphs.scan(path, **reading))
    return work(graphs.read(path, **reading))


def _is_large(path: str) -> bool:
    from shoal.pipeline.io.urls import local_path
    from shoal.tasks.graphs.io.request import graph_files

    if local_path(path) is None:
        return len(graph_files(path)) > 1
    return sum(map(os.path.getsize, filter(os.path.isfile, _inputs(path)))) > _SCAN_BYTES


def _saved_without_a_scan(checkpoint: str | None) -> bool:
    """Tell a checkpoint of a graph that the driver read, which serves only another such run."""
    from shoal.tasks.graphs.source import SCANNED

    if checkpoint and os.path.isdir(checkpoint):
        with suppress(shoal.CheckpointError, StopIteration):
            return SCANNED not in next(shoal.read_checkpoint(checkpoint)).stage
    return False


def _describe_graph(
    flags: RunFlags, loaded: Any, names: list[str] | None, options: dict[str, Any], out: str | None
) -> tuple[dict[str, Any], dict[int, int]]:
    """Return the summary and the histogram. Only a table of the nodes needs pandas."""
    import numpy as np

    from shoal.tasks.graphs._stats.job import graph_stats
    from shoal.tasks.graphs._stats.request import Request

    request = Request(None if names is None else ["degree", *names], **options)
    outline, found = flags.compute(graph_stats(loaded, request, _together))
    if out:
        import pandas as pd

        from shoal.pipeline.io.tables import write_table

        by_node = {name: values for name, values in found.items() if values.ndim}
        write_table(pd.DataFrame({"node": np.asarray(outline.ids), **by_node}, copy=False), out)
    sizes = {"nodes": outline.n_nodes, "edges": outline.n_edges}
    histogram = {degree: n for degree, n in enumerate(np.bincount(found["degree"]).tolist()) if n}
    return sizes | graph_summary(outline.ids, found, flags.as_json), histogram


def _describe_collection(
    flags: RunFlags, loaded: Any, names: list[str] | None, options: dict[str, Any], out: str | None
) -> tuple[dict[str, Any], dict[int, int]]:
    from shoal.pipeline.io.tables import write_table
    from shoal.tasks.graphs._stats.collection import as_collection
    from shoal.tasks.graphs.source import finished

    names = None if names is None else ["degrees", "degree_counts", *names]
    jobs = graphs.stats(loaded, names, **options), *([graphs.table(loaded)] if out else [])
    sizes, found, *tables = flags.compute(finished(as_collection(loaded).sizes, _together, *jobs))
    if out:
        write_table(tables[0].reset_index(), out)
    summary = {key: found[key].values if key in found else None for key in _COLLECTION_KEYS}
    targets = {"targets": found.target.values} if "target" in found.coords else {}
    histogram = dict(zip(found.degrees.values, found.degree_counts.values, strict=True))
    return sizes | summary | targets, histogram


def _count_words(url: str) -> int:
    """Count the ids of a folder of walks by its files' footers."""
    import pyarrow.dataset

    from shoal.pipeline.io.urls import file_system

    system, folder = file_system(url)
    footers = (
        x.metadata for x in pyarrow.dataset.dataset(folder, filesystem=system).get_fragments()
    )
    return sum(
        x.row_group(n).column(0).num_values for x in footers for n in range(x.num_row_groups)
    )


def _together(*results: Any) -> tuple[Any, ...]:
    return results


def _inputs(path: str, targets: Any = None) -> list[str]:
    from shoal.tasks.graphs.io.request import data_set_in

    return files_of(None if data_set_in(path) else path, targets)
