"""`shoal distances`: the pairs of an ABXpy task file, measured."""

import os
from collections.abc import Sequence
from typing import Any

import click

import shoal
from shoal.cli.common import RunFlags, find_function, runs_work, together
from shoal.cli.tables import files_of

#: The options that say where frames are, and how they are compared.
measures_features = together(
    click.option("--rate", type=float, metavar="HZ", help="Frames a second, if without times."),
    click.option("--times", metavar="PATH", help="Frames' times, as .npz or a folder of .npy."),
    click.option("--group", metavar="NAME", help="In h5features.  [default: the only one]"),
    click.option("--drop-last", is_flag=True, help="Cut items a frame short, as Libri-Light."),
    click.option("--allow-empty", is_flag=True, help="Put items without frames at infinity."),
    click.option(
        "--metric",
        default="angular",
        show_default=True,
        metavar="NAME",
        help="angular, euclidean, kl, js, sqrt_js, hellinger, discrete, edit, or your own "
        "MODULE:FUNCTION of two sequences.",
    ),
    click.option(
        "--normalize/--no-normalize",
        default=True,
        help="Divide by the length of the warping path.  [default: normalize]",
    ),
    click.option("--band", type=int, metavar="FRAMES", help="How far a path may stray."),
    click.option(
        "--dtype",
        type=click.Choice(["float32", "float64"]),
        help="The arithmetic's precision.  [default: the features']",
    ),
)


def open_features(
    flags: RunFlags,
    patterns: Sequence[str],
    task: str,
    outputs: dict[str, Any],
    given: Any,
    triplets: bool = False,
) -> Any:
    """Check the outputs and open the features. `given` is left with the library's own options."""
    from shoal.tasks.distances import Features
    from shoal.tasks.distances.warm_ups import prepare_measures

    paths = [path for pattern in patterns for path in _matches(pattern)]
    flags.check_outputs(outputs, [*paths, *files_of(task), given["times"]])
    for path in filter(None, [*outputs.values(), flags.run_report]):
        if os.path.realpath(path).lower().endswith((".npy", ".npz")) and os.path.exists(path):
            raise shoal.InputError(f"{path} may hold features, and would be overwritten.")
    if ":" in given["metric"]:
        given["metric"] = find_function(given["metric"])
    features = Features(paths, **{name: given.pop(name) for name in ("rate", "times", "group")})
    if not callable(given["metric"]):
        prepare_measures(features, given["dtype"], triplets)
    return features


def _matches(pattern: str) -> list[str]:
    """Return the files and folders of a pattern. A path that exists is never read as one."""
    if "://" in pattern:
        raise shoal.InputError(f"Features are read in pieces, so {pattern} must be a local path.")
    if os.path.exists(pattern) or not set("*?[{,") & set(pattern):
        return [pattern]
    return list(shoal.files(pattern, folders=True))


@click.command()
@click.argument("task")
@click.argument("features", nargs=-1, required=True)
@click.option("--out", required=True, metavar="FILE", help="Where to write the distance file.")
@click.option("--scores", metavar="FILE", help="Also write the score file.")
@click.option("--results", metavar="FILE", help="Also write the cells, and report the error.")
@measures_features
@runs_work()
def distances(
    flags: RunFlags,
    task: str,
    features: tuple[str, ...],
    out: str,
    scores: str | None,
    results: str | None,
    drop_last: bool,
    **given: Any,
) -> None:
    """Measure the pairs of an ABXpy task file, and write ABXpy's files.

    FEATURES are h5features files, .npz files or folders of .npy files, or patterns for them. The
    files that are written have the layout of TASK, be it the current one or the older.

    \b
    Example:
      shoal distances across.abx mfcc.features --out across.distance
      shoal distances across.abx layer6/ --rate 50 --out d.h5 --scores s.h5 --results across.csv
    """
    from shoal.tasks.distances import AbxpyTask, dtw

    read = AbxpyTask(task)
    outputs = {"--out": out, "--scores": scores, "--results": results}
    frames = open_features(flags, features, task, outputs, given)
    with flags.saying_warnings():
        job = dtw(frames.cut(read.items, drop_last=drop_last), read.pairs, **given)
    found = flags.compute(job)
    read.write_distances(found, out)
    summary: dict[str, Any] = {"items": len(read.items), "pairs": len(found)}
    summary["triplets"] = read.n_triplets
    if scores is not None:
        read.write_scores(found, scores)
    if results is not None:
        cells = read.write_results(found, results)
        summary |= {"cells": len(cells), "error": (1 - cells["score"]).mean()}
    flags.report(summary)
