import click


@click.command()
def link() -> None: ...
