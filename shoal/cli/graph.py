import click


@click.group()
def graph() -> None: ...
