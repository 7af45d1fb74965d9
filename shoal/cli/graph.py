"""`shoal graph`: statistics and random walks of graphs in files."""

from collections.abc import Callable
from typing import Any

import click

import shoal
from shoal.cli.common import RunFlags, runs_work, together
from shoal.cli.tables import files_of, reads_tables
from shoal.tasks import graphs

_COLLECTION_KEYS = ("degrees", "node_labels", "edge_labels", "target_mean", "target_std")
_RANKED = ("pagerank", "closeness", "betweenness")
_TOP_NODES = 3
_BAR_WIDTH = 40


@click.group()
def graph() -> None:
    """Describe graphs, and walk on them.

    \b
    Example:
      shoal graph stats friends.csv
    """


_graph_options = together(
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
    click.option("--unweighted", is_flag=True, help="Ignore the edges' weights."),
    click.option("--seed", default=0, show_default=True, help="Decides all that is random."),
)


@graph.command()
@_graph_options
@click.option("--out", metavar="FILE", help="Write a row for each node, or for each graph.")
@click.option(
    "--properties",
    metavar="NAMES",
    help="Compute only these, such as pagerank,betweenness.  "
    "[default: all but closeness and betweenness]",
)
@click.option("--sources", type=int, help="Estimate closeness and betweenness from so many nodes.")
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
    targets: str | None,
    no_targets: bool,
    **reading: Any,
) -> None:
    """Summarise a graph or a collection of graphs.

    PATH is an edge list, with a source, a target and perhaps a weight in each row; a Matrix Market
    file; an SDF file of molecules; or the folder or zip of a TU data set. Repeated edges count
    once, and loops do not count. --out is CSV, TSV or Parquet, by its suffix.

    \b
    Example:
      shoal graph stats friends.csv --out nodes.csv
      shoal graph stats votes.txt.gz --directed --sources 500 --cluster local
      shoal graph stats qm9.sdf --targets energies.csv --json
    """
    from shoal.pipeline.io.tables import write_table
    from shoal.tasks.graphs.io.read import targets_beside

    if targets and no_targets:
        raise shoal.InputError("Give --targets or --no-targets, not both.")
    flags.check_outputs({"--out": out}, _inputs(path, targets or targets_beside(path)))
    loaded = graphs.read(path, targets=False if no_targets else targets, **reading)
    is_collection = isinstance(loaded, graphs.GraphCollection)
    names = None
    if properties is not None:  # The summary always has the degree distribution.
        names = ["degrees", "degree_counts"] if is_collection else ["degree"]
        names += properties.replace(",", " ").split()
    job = graphs.stats(loaded, names, weighted=not unweighted, sources=sources, seed=seed)
    job = job.then(_together, *([graphs.table(loaded)] if out and is_collection else []))
    found, *tables = flags.compute(job)
    if out:
        by_node = [name for name in found if found[name].ndim]
        write_table((tables[0] if tables else found[by_node].to_dataframe()).reset_index(), out)

    sizes = {"nodes": loaded.n_nodes, "edges": loaded.n_edges}
    if isinstance(loaded, graphs.GraphCollection):
        summary = {"graphs": len(loaded), **sizes, **_collection_summary(found)}
        histogram = dict(zip(found.degrees.values, found.degree_counts.values, strict=True))
    else:
        summary = sizes | _graph_summary(found, flags.as_json)
        histogram = found.degree.to_series().value_counts().sort_index().to_dict()
    if flags.as_json:
        flags.report(summary | {"degree_histogram": histogram})
    else:
        flags.report(summary)
        click.echo(_drawn(histogram))


@graph.command()
@_graph_options
@click.option("--out", required=True, metavar="FILE", help="The corpus, gzipped if it ends in .gz.")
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
    unweighted: bool,
    out: str,
    struc2vec: bool,
    tabs: bool,
    **walking: Any,
) -> None:
    """Write random walks as a corpus for word2vec: a walk a line, in the graph's own ids.

    PATH is an edge list or a Matrix Market file. A step follows an edge in proportion to its
    weight, and a dead end stops the walk.

    \b
    Example:
      shoal graph walks friends.csv --out walks.txt
      shoal graph walks friends.csv -p 0.5 -q 2 --length 40 --out walks.txt.gz
      shoal graph walks airports.edgelist --struc2vec --out walks.txt
    """
    given = {name: value for name, value in walking.items() if value is not None}
    if struc2vec and given.keys() & {"p", "q"}:
        raise shoal.InputError("-p and -q are node2vec's, so they do not go with --struc2vec.")
    if not struc2vec and given.keys() & {"stay_prob", "max_layers"}:
        raise shoal.InputError("--stay-prob and --max-layers need --struc2vec.")
    flags.check_outputs({"--out": out}, _inputs(path))
    loaded = graphs.read(path, directed=directed, header=header, targets=False)
    if not isinstance(loaded, graphs.Graph):
        raise shoal.InputError(f"{path} holds a collection, and walks need one graph.")
    if struc2vec:
        job = graphs.struc2vec_walks(loaded, **given)
    else:
        job = graphs.walks(loaded, weighted=not unweighted, **given)
    with flags.connected() as options:
        corpus = graphs.Corpus(loaded, job, **options)
        words = corpus.write(out, separator="\t" if tabs else " ")
    flags.report(
        {"nodes": loaded.n_nodes, "edges": loaded.n_edges, "walks": len(corpus), "words": words}
    )


def _together(*results: Any) -> tuple[Any, ...]:
    return results


def _collection_summary(found: Any) -> dict[str, Any]:
    names = {"targets": found.target.values} if "target" in found.coords else {}
    return {key: found[key].values if key in found else None for key in _COLLECTION_KEYS} | names


def _graph_summary(found: Any, as_json: bool) -> dict[str, Any]:
    figures: dict[str, Callable[[Any], dict[str, Any]]] = {
        "degree": lambda x: {"max_degree": x.max(initial=0), "isolated": (x == 0).sum()},
        "triangles": lambda x: {"triangles": x.sum() // 3},
        "clustering": lambda x: {"average_clustering": x.sum() / max(len(x), 1)},
        "transitivity": lambda x: {"transitivity": x},
        "assortativity": lambda x: {"degree_assortativity": x},
        "components": lambda x: {
            "components": x.max(initial=-1) + 1,
            "largest_component": (x == 0).sum(),
        },
        "strong_components": lambda x: {
            "strong_components": x.max(initial=-1) + 1,
            "largest_strong": (x == 0).sum(),
        },
        "core_number": lambda x: {"max_core": x.max(initial=0)},
    }
    summary: dict[str, Any] = {}
    for name in found:
        if name in _RANKED:
            top = found[name].to_series().nlargest(_TOP_NODES).items()
            listed = [
                [node, score] if as_json else f"{node!r} ({score:.3g})" for node, score in top
            ]
            summary[f"top_{name}"] = listed
        else:
            summary |= figures[name](found[name].values)
    return summary


def _drawn(histogram: dict[int, int]) -> str:
    """Draw a bar for each degree, or for each doubling if there are many."""
    bins: dict[tuple[int, int], int] = {}
    for degree, count in histogram.items():
        low = 1 << int(degree).bit_length() - 1 if degree > 0 and len(histogram) > 12 else None
        span = (degree, degree) if low is None else (low, 2 * low - 1)
        bins[span] = bins.get(span, 0) + count
    lines = [f"\n{'degree':>13}  {'nodes':>11}"]
    for (low, high), count in bins.items():
        bar = "#" * -(-_BAR_WIDTH * count // max(bins.values()))
        lines.append(f"{f'{low}-{high}' if high > low else low:>13}  {count:>11,}  {bar}")
    return "\n".join(lines)


def _inputs(path: str, targets: Any = None) -> list[str]:
    from shoal.tasks.graphs.io.read import data_set_in

    return files_of(None if data_set_in(path) else path, targets)
