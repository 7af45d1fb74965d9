"""The `shoal` command. Commands import their libraries only when they run."""

from collections.abc import Iterator

import click

from shoal import __version__
from shoal.cli.abx import abx
from shoal.cli.cluster import cluster
from shoal.cli.columns import columns
from shoal.cli.compile import compile_command
from shoal.cli.completion import complete_places, completion
from shoal.cli.decode import decode
from shoal.cli.demo import demo
from shoal.cli.detect import detect
from shoal.cli.distances import distances
from shoal.cli.exec import exec_command
from shoal.cli.factors import factors
from shoal.cli.graph import graph
from shoal.cli.link import link
from shoal.cli.map import map_command
from shoal.cli.process import Program
from shoal.cli.prune import prune
from shoal.cli.status import status


@click.group(
    "shoal",
    cls=Program,
    commands=[
        abx,
        cluster,
        columns,
        compile_command,
        completion,
        decode,
        demo,
        detect,
        distances,
        exec_command,
        factors,
        graph,
        link,
        map_command,
        status,
        prune,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="shoal")
def main() -> None:
    """Run parallel work as Dask graphs, on a laptop or a cluster.

    \b
    Examples:
      shoal demo
      shoal link people.csv --id id --out pairs.csv
    """


def every_command(command: click.Command = main) -> Iterator[click.Command]:
    yield command
    for inner in getattr(command, "commands", {}).values():
        yield from every_command(inner)


for _command in every_command():
    complete_places(_command)
    # Click would cut a summary off at the terminal's edge.
    _command.short_help = _command.get_short_help_str(limit=200)
