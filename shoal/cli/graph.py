"""`shoal graph`: statistics of graphs in files."""

import warnings
from typing import Any

import click

from shoal.cli.common import RunFlags, runs_work


@click.group()
def graph() -> None:
    """Describe graphs."""


@graph.command()
@click.argument("path")
@click.option("--directed", is_flag=True, help="Take each row as an arc from source to target.")
@click.option(
    "--header/--no-header",
    default=None,
    help="Whether the first row names the columns.  [default: recognised]",
)
@runs_work()
def stats(flags: RunFlags, path: str, directed: bool, header: bool | None) -> None:
    """Summarise a graph or a collection of graphs.

    PATH is an edge list, with a source, a target and perhaps a weight in each row; or the folder
    or zip of a TU data set. Repeated edges count once, and loops do not count.

    \b
    Examples:
      shoal graph stats friends.csv
      shoal graph stats votes.txt.gz --directed --cluster local
      shoal graph stats MUTAG.zip --json
    """
    from shoal.tasks import graphs

    with warnings.catch_warnings(record=True) as doubts:
        warnings.simplefilter("always", UserWarning)
        loaded = graphs.read(path, directed, header=header)
    for doubt in doubts:
        click.echo(f"Warning: {doubt.message}", err=True)
    job = graphs.stats(loaded)
    with flags.connected() as options:
        found = job.compute(**options)
    sizes = {"nodes": loaded.n_nodes, "edges": loaded.n_edges}
    if isinstance(loaded, graphs.GraphCollection):
        names = ("degrees", "edge_labels", "target_mean", "target_std")
        values = {name: found[name].values if name in found else None for name in names}
        flags.report({"graphs": len(loaded), **sizes, **values})
    else:
        flags.report(sizes | _summary(found))


def _summary(found: Any) -> dict[str, Any]:
    degrees, components = found.degree.values, found.components.values
    return {
        "max_degree": degrees.max(initial=0),
        "isolated": (degrees == 0).sum(),
        "triangles": found.triangles.values.sum() // 3,
        "average_clustering": found.clustering.values.sum() / max(len(degrees), 1),
        "transitivity": found.transitivity.values,
        "components": components.max(initial=-1) + 1,
        "largest_component": (components == 0).sum(),
    }
