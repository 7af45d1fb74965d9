"""`shoal detect`: score temporal detections."""

from typing import Any

import click

import shoal
from shoal.cli.common import RunFlags, runs_work
from shoal.cli.tables import files_of, reads_tables


@click.command()
@click.argument("truth")
@click.argument("predictions")
@click.option(
    "--threshold",
    "thresholds",
    type=float,
    multiple=True,
    help="The overlap that a match needs. May be repeated.  [default: 0.5, 0.55, ..., 0.95]",
)
@click.option(
    "--protocol",
    type=click.Choice(["activitynet", "thumos"]),
    default="activitynet",
    show_default=True,
    help="Whose rules to score by.",
)
@click.option("--ambiguous", metavar="FILE", help="For thumos: intervals that excuse a miss.")
@click.option("--subset", help="Which videos of a JSON truth to use, such as validation.")
@click.option("--normalized", is_flag=True, help="Score as if all classes had as many truths.")
@click.option("--min-precision", default=0.0, help="A match must be above this normalized one.")
@click.option("--limit", type=int, help="Keep a class's best predictions: so many for each truth.")
@click.option("--diagnose", is_flag=True, help="Count each kind of false positive, and its cost.")
@click.option("--chart", metavar="FILE", help="Diagnose, and draw the result as HTML.")
@click.option("--out", metavar="FILE", help="Write each label's AP, recall and precision.")
@click.option("--matches", metavar="FILE", help="Write the row of each prediction's truth.")
@reads_tables
@runs_work()
def detect(
    flags: RunFlags,
    truth: str,
    predictions: str,
    thresholds: tuple[float, ...],
    protocol: str,
    ambiguous: str | None,
    subset: str | None,
    diagnose: bool,
    chart: str | None,
    out: str | None,
    matches: str | None,
    **options: Any,
) -> None:
    """Score temporal detections by mean average precision.

    TRUTH has the columns video, start, end and label, and PREDICTIONS also has a score. Each is
    delimited text, xlsx, Parquet or ActivityNet's JSON.

    --matches counts rows from 1. With --json, map is the mean over the thresholds.
    map_by_threshold, and each entry of ap, counts and gain, has a value for each of thresholds.

    \b
    Examples:
      shoal detect truth.csv predictions.csv --threshold 0.5
      shoal detect truth.csv predictions.csv --threshold 0.5 --chart errors.html
      shoal detect activity_net.json results.json --subset validation --out ap.csv
    """
    from shoal.pipeline.io.tables import write_table
    from shoal.tasks import detection
    from shoal.tasks._jit import prepare
    from shoal.tasks.detection.warm_ups import warm_matching, warm_nearest

    outputs = {"--chart": chart, "--out": out, "--matches": matches}
    flags.check_outputs(outputs, files_of(truth, predictions, ambiguous))
    build: Any = detection.diagnose
    if not (diagnose or chart):
        build = detection.evaluate
        options |= {"protocol": protocol, "ambiguous": ambiguous}
    elif protocol == "thumos" or ambiguous:
        raise shoal.InputError("--diagnose and --chart go by the activitynet protocol alone.")
    prepare(warm_matching, *[warm_nearest] * bool(diagnose or chart or ambiguous))
    table = truth if subset is None else detection.read(truth, subset=subset)
    with flags.saying_warnings():
        job = build(table, predictions, thresholds or None, **options)
    result = flags.compute(job)
    if dropped := result.attrs["zero_length_truths"]:
        flags.say(f"{dropped:,} truths are left out, as they have no length.")
    if out:
        write_table(result[["ap", "recall", "precision"]].to_dataframe().reset_index(), out)
    if matches:
        write_table(_matches(result), matches)
    if chart:
        detection.chart(result, chart)
    flags.report(_summary(result, flags.as_json))


def _matches(result: Any) -> Any:
    """Return a row for each prediction and threshold. Rows are numbered from 1, as in errors."""
    import pandas as pd

    table = result.matched.to_dataframe("truth").reset_index()
    table["prediction"] += 1
    table["truth"] = (table["truth"] + 1).astype("Int64").mask(table["truth"] < 0)
    if "kind" in result:
        codes = result.kind.values.ravel()
        table["kind"] = pd.Categorical.from_codes(codes, result.outcome.values)
    return table


def _summary(result: Any, as_json: bool) -> dict[str, Any]:
    summary = {
        "map": result.mean_ap.values.mean(),
        "thresholds": result.threshold.values,
        "map_by_threshold": result.mean_ap.values,
        "classes": result.sizes["label"],
        "truths": result.attrs["truths"],
        "predictions": result.attrs["predictions"],
    }
    tables = {}
    if "gain" in result:
        tables = {"counts": result.counts.sum("label").T, "gain": result.gain.T}
    if as_json:
        summary |= {name: result.attrs[name] for name in ("zero_length_truths", "unknown_labels")}
        tables["ap"] = result.ap
    for name, table in tables.items():
        rows = dict(zip(table[table.dims[0]].values.tolist(), table.values, strict=True))
        if as_json:
            summary[name] = rows
        else:
            ending = " gain" if name == "gain" else ""
            summary |= {key + ending: values for key, values in rows.items()}
    return summary
