"""What a newcomer meets first: help, its examples, and completion."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import click
import pytest

from shoal.cli import every_command, main

COMMANDS = list(every_command())


def chosen_by(words):
    """Parse a line as far as can be done without its files, and return its command."""
    command = main
    while isinstance(command, click.Group):
        command, words = command.commands[words[0]], words[1:]
    command.make_parser(click.Context(command, **command.context_settings)).parse_args(words)
    return command


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)
def test_every_command_has_an_example_that_parses(command):
    examples = re.split(r"Examples?:\n", command.help)[1].replace("\\\n", "")
    lines = re.findall(r"shoal ([^\n)]+)", examples)
    chosen = {chosen_by(shlex.split(line)) for line in lines}
    assert chosen & set(every_command(command))


def test_no_summary_is_cut_short(cli):
    assert "..." not in cli("-h").stdout.partition("Commands:")[2]


@pytest.mark.skipif(not shutil.which("bash"), reason="install bash")
def test_bash_completes_commands_flags_choices_and_files():
    script = """
        eval "$(shoal completion bash)"
        compopt() { COMPREPLY=("$2"); }  # The real one works only at a prompt.
        offer() {
            COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); COMPREPLY=()
            _shoal_completion shoal; echo "${COMPREPLY[*]}"
        }
        offer shoal gr
        offer shoal graph stats --dire
        offer shoal link --cluster sl
        offer shoal link --stale k
        offer shoal link peo
        offer shoal link people.csv --checkpoint ru
    """
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-c", script], env={**os.environ, "PATH": path}, capture_output=True, text=True
    )
    if "not supported" in done.stderr:
        pytest.skip("completion needs bash 4.4")
    assert done.stdout.split() == ["graph", "--directed", "slurm", "keep", "default", "dirnames"]
