"""`shoal cluster`: try out a batch queue, keep a cluster, queue a driver, and tidy up."""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import shoal
from shoal.cli.common import ITEMS_FAILED, explaining_errors
from shoal.cli.pairs import cluster_option, options_from


@click.group()
def cluster() -> None:
    """Work with clusters on a batch queue.

    TARGET is slurm, pbs, sge, lsf, htcondor or a profile's name.

    \b
    Example:
      shoal cluster check slurm --cores 16
    """


def _takes_target(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options that say which jobs to ask for, as `target` and `options`."""
    named: dict[str, Any] = {"queue": str, "account": str, "cores": int, "memory": str}
    named |= {"walltime": str, "gpus": int, "host": str, "interface": str}

    def run(where: str | None, pairs: list[str], **arguments: Any) -> None:
        from shoal.cluster.targets import resolve_profile

        with explaining_errors():
            given = {name: x for name in named if (x := arguments.pop(name)) is not None}
            options = options_from(pairs) | given
            target = arguments.pop("target", None) or where or "slurm"
            command(*resolve_profile(target, options), **arguments)

    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__click_params__ = getattr(command, "__click_params__", [])  # type: ignore[attr-defined]
    cluster_option(run)
    for name, kind in reversed(named.items()):
        click.option(f"--{name}", type=kind, help=f"As {name}= of shoal.connect.")(run)
    click.option("--cluster", "where", metavar="TARGET", help="[default: slurm]")(run)
    return run


def _job_specs(target: str, options: dict[str, Any]) -> list[Any]:
    """Return one for each of the user's groups."""
    from shoal.cluster.batch.group_specs import job_specs
    from shoal.cluster.batch.systems import SYSTEMS

    if target not in SYSTEMS:
        raise shoal.InputError(f"{target} is not one of {', '.join(SYSTEMS)}, or a profile.")
    rest = {name: x for name, x in options.items() if name not in ("workers", "dashboard")}
    return [x for x in job_specs(target, options.get("workers"), rest) if x.group.base is None]


@cluster.command()
@click.argument("target", required=False)
@_takes_target
def script(target: str, options: dict[str, Any]) -> None:
    """Print the script that each job would run.

    \b
    Example:
      shoal cluster script slurm --cores 16 --memory 64GB --walltime 01:00:00
    """
    from shoal.cluster.batch.cluster import sample_script

    for spec in _job_specs(target, options):
        if spec.group.name:
            click.echo(f"--- {spec.group.name}")
        click.echo(sample_script(spec), nl=False)


@cluster.command()
@click.argument("target", required=False)
@_takes_target
@click.option("--timeout", default=300.0, show_default=True, help="Seconds to wait for the job.")
@click.option("--json", "as_json", is_flag=True, help="Print the steps as JSON.")
def check(target: str, options: dict[str, Any], timeout: float, as_json: bool) -> None:
    """Submit one small job for each group, and report each step from the script to a result.

    \b
    Example:
      shoal cluster check slurm --queue short --account physics
    """
    from shoal.cli.checkup import steps

    done: list[dict[str, Any]] = []
    for step in steps(_job_specs(target, options), timeout):
        done.append(step._asdict())
        if not as_json:
            click.echo(f"{step.verdict:<8}{step.text}")
    passed = all(step["verdict"] != "FAILED" for step in done)
    if as_json:
        click.echo(json.dumps({"steps": done, "passed": passed}))
    if not passed:
        sys.exit(ITEMS_FAILED)


@cluster.command()
@click.argument("target", required=False)
@_takes_target
@click.option("--workers", type=int, help="How many items run at once.")
@click.option("--max-jobs", type=int, help="Scale with the work, up to so many jobs.")
@click.option(
    "--scheduler-file",
    default="scheduler.json",
    show_default=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file by which scripts join.",
)
def start(target: str, options: dict[str, Any], scheduler_file: Path, **size: int | None) -> None:
    """Keep a cluster for your scripts to join, until Ctrl-C or SIGTERM.

    TARGET may also be local.

    \b
    Example:
      nohup shoal cluster start slurm --cores 16 --max-jobs 50 &
      shoal map mine:score data/*.csv --cluster scheduler.json
    """
    from shoal._atomic import check_writable
    from shoal.cluster import scheduler_file as files
    from shoal.cluster.signals import exiting_on_signals

    files.check_free(check_writable(scheduler_file))
    options |= {name: count for name, count in size.items() if count is not None}
    with exiting_on_signals(), shoal.connect(target, **options) as connection:
        if (client := connection.client) is None:  # Kept, so that the command ends with it.
            raise shoal.InputError(f"{target} is not a cluster that others could join.")
        with files.published(scheduler_file, client):
            click.echo(f"Join with shoal.connect({os.path.abspath(scheduler_file)!r})")
            while client.status == "running":
                time.sleep(1)


@cluster.command(context_settings={"ignore_unknown_options": True})
@click.argument("script", type=click.Path(exists=True, dir_okay=False))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
@_takes_target
@click.option("--log", type=click.Path(dir_okay=False), help="[default: SCRIPT's name, with .log]")
@click.option("--json", "as_json", is_flag=True, help="Print the job and its log as JSON.")
def run(
    target: str,
    options: dict[str, Any],
    script: str,
    arguments: tuple[str, ...],
    log: str | None,
    as_json: bool,
) -> None:
    """Run a Python script as a batch job, which outlives your login.

    When its walltime ends, the script is stopped and queued again, and resumes from its checkpoint.
    The options are for the script's own job. Put its arguments after --.

    The job also asks to be requeued after preemption or the loss of its node. If your site cancels
    the jobs that it preempts, run this command again.

    \b
    Example:
      shoal cluster run train.py --cluster slurm --walltime 12:00:00 -- --epochs 3
    """
    from shoal._atomic import check_writable
    from shoal.cluster.batch import driver

    output = check_writable(log or f"{Path(script).stem}.log")
    job = driver.submit(
        _job_specs(target, options)[0], [f"{Path(script).absolute()}", *arguments], output
    )
    said = {"job": job, "log": str(output.absolute())}
    click.echo(
        json.dumps(said) if as_json else f"Queued as job {job}. Its output goes to {output}."
    )


@cluster.command()
@click.option("--dry-run", is_flag=True, help="Only list the jobs.")
@click.option("--json", "as_json", is_flag=True, help="Print the jobs as JSON.")
def clean(dry_run: bool, as_json: bool) -> None:
    """Cancel the jobs that killed drivers have left in the queue, and no others.

    A driver on another login node counts as dead after ten minutes of silence.

    \b
    Example:
      shoal cluster clean
    """
    from shoal.cluster.batch import driver, orphans

    with explaining_errors():
        jobs = orphans.clean(dry_run)
        if not dry_run:
            driver.remove_ended()
    if as_json:
        click.echo(json.dumps({"jobs": jobs, "cancelled": 0 if dry_run else len(jobs)}))
    else:
        verb = "Would cancel" if dry_run else "Cancelled"
        click.echo(f"{verb} {', '.join(jobs)}." if jobs else "No dead driver has left a job.")
