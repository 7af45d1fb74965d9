import click


@click.group()
def factors() -> None: ...
