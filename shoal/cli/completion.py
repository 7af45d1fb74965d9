"""`shoal completion`, and what a shell may offer for each parameter."""

import click
from click.shell_completion import CompletionItem, get_completion_class

_FILES = ("FILE", "[FILE]", "HYP.tsv", "MODEL", "PATH", "PATTERN", "TABLE")


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script with which a shell completes commands, flags and files.

    Put the example's line in ~/.bashrc, or its like in ~/.zshrc. For fish, save the script as
    ~/.config/fish/completions/shoal.fish.

    \b
    Example:
      eval "$(shoal completion bash)"
    """
    kind = get_completion_class(shell)
    assert kind is not None
    click.echo(kind(context.find_root().command, {}, "shoal", "_SHOAL_COMPLETE").source())


class _Place(click.types.StringParamType):
    """Text that is completed as a target of `connect`, or as a path.

    Unlike click.Path it is never checked: it may be a URL or a pattern, and its reader knows best.
    """

    def __init__(self, kind: str, is_target: bool = False) -> None:
        self._kind, self._is_target = kind, is_target

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        from shoal.cluster.batch.systems import SYSTEMS

        names = ("sync", "threads", "processes", "local", *SYSTEMS) if self._is_target else ()
        named = [CompletionItem(name) for name in names if name.startswith(incomplete)]
        return named or [CompletionItem(incomplete, type=self._kind)]


def complete_places(command: click.Command) -> None:
    """Have a shell offer paths for a command's arguments, and for its flags that name them."""
    for parameter in command.params:
        if parameter.type is not click.STRING:
            continue
        if parameter.name in ("cluster", "target"):
            parameter.type = _Place("file", is_target=True)
        elif parameter.metavar == "DIR":
            parameter.type = _Place("dir")
        elif parameter.metavar in _FILES or isinstance(parameter, click.Argument):
            parameter.type = _Place("file")
