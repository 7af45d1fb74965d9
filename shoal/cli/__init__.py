"""The `shoal` command. Commands import their libraries only when they run."""

import click

from shoal import __version__
from shoal.cli.abx import abx
from shoal.cli.cluster import cluster
from shoal.cli.columns import columns
from shoal.cli.decode import decode
from shoal.cli.demo import demo
from shoal.cli.detect import detect
from shoal.cli.distances import distances
from shoal.cli.exec import exec_command
from shoal.cli.factors import factors
from shoal.cli.graph import graph
from shoal.cli.link import link
from shoal.cli.map import map_command
from shoal.cli.status import status


@click.group(
    "shoal",
    commands=[
        abx,
        cluster,
        columns,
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
    ],
)
@click.version_option(__version__, prog_name="shoal")
def main() -> None:
    """Run parallel work as Dask graphs, on a laptop or a cluster."""
