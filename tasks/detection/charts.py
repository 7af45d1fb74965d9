"""The chart of a diagnosis."""

import os
from typing import Any

import xarray as xr

from shoal._atomic import atomic_write
from shoal._errors import InputError
from shoal.tasks.detection.scoring import ERRORS, OUTCOMES

#: Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#009E73", "#56B4E9", "#CC79A7", "#E69F00", "#D55E00", "#777777")


def chart(diagnosis: xr.Dataset, path: str | os.PathLike[str] | None = None) -> Any:
    """Draw the error profile and each error's cost, averaged over the diagnosis's thresholds.

    Parameters
    ----------
    diagnosis : xarray.Dataset
        The result of `diagnose`.
    path : path, optional
        Where to write the chart, as one HTML file that needs no network.

    Returns
    -------
    Bokeh layout
    """
    from bokeh.embed import file_html
    from bokeh.layouts import row
    from bokeh.resources import INLINE

    if not isinstance(diagnosis, xr.Dataset) or not {"profile", "gain"} <= set(diagnosis):
        raise InputError("chart needs the result of detection.diagnose(...).compute().")
    if "threshold" not in diagnosis.dims:
        diagnosis = diagnosis[["profile", "gain"]].expand_dims("threshold")
    overlaps = [f"{value:g}" for value in diagnosis.threshold.values]
    where = overlaps[0] if len(overlaps) == 1 else f"{overlaps[0]} to {overlaps[-1]}, averaged"
    layout = row(_profile(diagnosis, f"at overlap {where}"), _gains(diagnosis))
    if path is not None:
        with atomic_write(path) as file:
            file.write(file_html(layout, INLINE, "False positives").encode())
    return layout


def _profile(diagnosis: xr.Dataset, where: str) -> Any:
    counts = diagnosis.profile.sum("threshold").transpose("outcome", "slice").values
    shares = 100 * counts / counts.sum(axis=0).clip(1)
    names, slices = _in_words(OUTCOMES), [f"{n}G" for n in diagnosis.slice.values]
    plot = _figure(
        title=f"What the predictions are, {where}",
        x_range=slices,
        x_axis_label="Rank within the class, which has G truths",
        y_range=(0, 100),
        y_axis_label="Share of predictions (%)",
        tooltips="$name: @$name{0.0}%",
        width=680,
    )
    source = {"slice": slices, **dict(zip(names, shares, strict=True))}
    plot.vbar_stack(names, x="slice", width=0.8, color=_COLOURS, source=source, legend_label=names)
    plot.legend[0].items.reverse()  # In the order of the stack.
    plot.add_layout(plot.legend[0], "right")
    return plot


def _gains(diagnosis: xr.Dataset) -> Any:
    measure = "normalized mAP" if diagnosis.attrs.get("normalized") else "mAP"
    names, gains = _in_words(ERRORS), 100 * diagnosis.gain.mean("threshold").fillna(0).values
    plot = _figure(
        title="What removing each kind would gain",
        x_range=names,
        y_range=(0, 1.1 * gains.max() or 1),
        y_axis_label=f"Points of {measure}",
        tooltips="@name: @gain{0.00}",
        width=520,
    )
    source = {"name": names, "gain": gains, "colour": _COLOURS[1:]}
    plot.vbar("name", 0.8, "gain", color="colour", source=source)
    plot.text(names, gains, [f"{gain:.1f}" for gain in gains], text_align="center", y_offset=-2)
    plot.hover.renderers = plot.renderers[:1]
    return plot


def _figure(**options: Any) -> Any:
    from bokeh.plotting import figure

    plot: Any = figure(height=400, tools="hover,save", **options)
    plot.xgrid.visible, plot.toolbar.logo = False, None
    return plot


def _in_words(names: tuple[str, ...]) -> list[str]:
    return [name.replace("_", " ") for name in names]
