"""Programs run for many targets, without a shell: a warm-up, a build with retries, a publish."""

from shoal.tasks.commands.job import run
from shoal.tasks.commands.steps import CommandError

__all__ = ["CommandError", "run"]
