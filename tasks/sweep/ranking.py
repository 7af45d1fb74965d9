"""A sweep's points from best to worst."""

from collections.abc import Hashable, Sequence

import pandas as pd

from shoal._errors import InputError
from shoal.pipeline.io.tables import find_column
from shoal.tasks.sweep.grids import label


def rank(
    results: pd.DataFrame,
    *,
    minimize: str | None = None,
    maximize: str | None = None,
    by: str | Sequence[str] | None = None,
) -> pd.DataFrame:
    """Return a row for each point, best first, by the mean of one output over the repeats.

    Parameters
    ----------
    results : DataFrame
        From `table` or `timings`.
    minimize, maximize : str
        The output to rank by. Give exactly one.
    by : str or list of str, optional
        The parameters that make a point. By default, all: the columns before ``repeat``.

    Returns
    -------
    DataFrame
        Indexed by rank from 1, with the parameters, the output's mean, its sample standard
        deviation as ``<output>_std``, ``runs`` and ``failed``. A point with a failed or NaN run
        has no mean, and goes last. Ties keep their order.
    """
    if not isinstance(results, pd.DataFrame):
        raise InputError("rank takes the DataFrame of a computed sweep.table or sweep.timings.")
    if (minimize is None) == (maximize is None):
        raise InputError("Say which way is better: give either minimize=NAME or maximize=NAME.")
    if by is None:
        by = results.columns[: results.columns.get_loc(find_column(results, "repeat", "The table"))]
    names = [find_column(results, x, "The table") for x in ([by] if isinstance(by, str) else by)]
    output = minimize or maximize
    if output not in results and "error" in results and results["error"].notna().all():
        results = results.assign(**{str(output): float("nan")})  # No run lived to name its outputs.
    output = find_column(results, output, "The table")
    for name in ("runs", "failed", f"{output}_std"):
        if name in (*names, output):
            raise InputError(f"The ranking has a column {name!r} of its own. Rename the table's.")
    try:
        if results[output].dtype.kind == "c":
            raise TypeError
        scores = results[output].astype("float64").reset_index(drop=True)
    except (TypeError, ValueError):
        raise InputError(f"Cannot rank by {output!r}: it does not hold numbers.") from None
    first_rows: dict[Hashable, int] = {}
    rows = results[names].astype(object).to_numpy()
    groups = [first_rows.setdefault(tuple(map(label, row)), n) for n, row in enumerate(rows)]
    runs = scores.groupby(pd.Series(groups, dtype="int64"))
    points = results[names].iloc[list(first_rows.values())].set_axis(list(first_rows.values()))
    failed = runs.size() - runs.count()
    points = points.assign(
        **{output: runs.mean().mask(failed > 0), f"{output}_std": runs.std().mask(failed > 0)},
        runs=runs.size(),
        failed=failed,
    )
    ranked = points.sort_values(output, ascending=maximize is None, kind="stable")
    return ranked.set_axis(pd.RangeIndex(1, len(ranked) + 1, name="rank"))
