"""The HTML summary of a linkage: one file, with no script and nothing to fetch."""

import os
from collections.abc import Iterable
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from shoal._atomic import atomic_write
from shoal.tasks.linkage.comparisons.roles import columns_to_show
from shoal.tasks.linkage.encoding.tables import Tables
from shoal.tasks.linkage.entities import positions

_CLUSTERS, _MEMBERS, _DOUBTFUL, _CHARACTERS = 10, 12, 15, 160
_EDGES = [0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99, 0.999, 1]
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1d2430; max-width: 68rem; margin: 2rem auto;
  padding: 0 1rem; background: #fff }
h2 { margin-top: 2.2rem; font-size: 1.2rem }
table { border-collapse: collapse; width: 100%; font-size: 14px }
th, td { text-align: left; padding: .2rem .6rem; vertical-align: top }
thead th, tbody { border-bottom: 1px solid #d5dae1 }
.number { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap }
.track { width: 45% }
.bar { height: 1rem; margin-top: .15rem; background: #2a6fb0 }
.against { background: #c8641e }
.differs { background: #fdf0d5 }
.note { border-left: 4px solid #c8641e; padding-left: .8rem }
.wide, pre { overflow-x: auto }
summary { cursor: pointer; padding: .2rem 0 }
"""


def write_page(found: Any, tables: Tables, path: str | os.PathLike[str]) -> None:
    """Write the page of a `Linkage`. Every value from the tables is escaped."""
    records = _Records(found, tables)
    sections = {
        "Weights": _weights(found),
        "Spread of scores": _spread(found),
        "Largest clusters": _largest(found, records),
        "Doubtful pairs": _doubtful(found, records),
        "Settings": f"<pre>{escape(str(found.settings))}</pre>",
    }
    page = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Linkage summary</title>',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<style>{_STYLE}</style><h1>Linkage summary</h1>",
        f"<p>{len(found.clusters):,} records form {found.clusters['cluster'].nunique():,} clusters."
        f" Of {found.compared:,} compared pairs, {len(found.pairs):,} match, at a threshold of "
        f"{found.threshold:g}.</p>",
        f"<p>{found.model.shape}</p>" * bool(found.model.shape),
        *(f'<p class="note">{escape(note)}</p>' for note in found.notes),
        *(f"<h2>{title}</h2>\n{body}" for title, body in sections.items()),
    ]
    with atomic_write(path) as file:
        file.write("\n".join([*page, "</html>\n"]).encode(errors="replace"))


class _Records:
    """The compared values of each record, by its position among those of both tables."""

    def __init__(self, found: Any, tables: Tables) -> None:
        uses = columns_to_show(found.settings.comparisons)
        self.header = ["id", *(column for column, _ in uses)]
        self._columns = [tables.series(*use) for use in uses]
        self._ids, self._first_right = pd.Index(found.clusters["id"]), len(tables.left)
        self._single = tables.single

    def at(self, position: int) -> list[str]:
        is_left = position < self._first_right
        side, row = (0, position) if is_left else (-1, position - self._first_right)
        values = [self._ids[position], *(column[side].iloc[row] for column in self._columns)]
        return ["" if pd.api.types.is_scalar(v) and pd.isna(v) else str(v) for v in values]

    def find(self, names: pd.Series, side: str) -> np.ndarray:
        start = 0 if side == "left" or self._single else self._first_right
        ids = self._ids[start:] if start else self._ids[: self._first_right]
        return start + positions(pd.Index(names), ids, "The summary", "the table")


def _cell(value: Any, kind: str = "") -> str:
    text = str(value)
    text = text if len(text) <= _CHARACTERS else f"{text[:_CHARACTERS]}…"
    return f'<td class="{kind}" dir="auto">{escape(text)}</td>'


def _bar(start: float, width: float, against: bool) -> str:
    style = f"margin-left:{start:.1%};width:{width:.1%}"
    return f'<td class="track"><div class="bar{" against" * against}" style="{style}"></div></td>'


def _table(
    header: Iterable[Any], groups: Iterable[Iterable[Iterable[str]]], numbers: Any = ()
) -> str:
    head = "".join(f'<th class="{"number" * (n in numbers)}">{escape(str(n))}</th>' for n in header)
    bodies = ("".join(f"<tr>{''.join(row)}</tr>\n" for row in group) for group in groups)
    body = "".join(f"<tbody>{rows}</tbody>" for rows in bodies)
    return f'<div class="wide"><table><thead><tr>{head}</tr></thead>\n{body}</table></div>'


def _weights(found: Any) -> str:
    weights = found.model.weights
    low, high = min(weights["weight"].min(), -1), max(weights["weight"].max(), 1)
    groups = [
        [
            [
                _cell("" if number else label),
                _cell(level),
                _cell("" if m == u else f"{m:.3f}", "number"),  # EM did not learn it.
                *(_cell(text, "number") for text in (f"{u:.2g}", f"{weight:+.1f}")),
                _bar((min(weight, 0) - low) / (high - low), abs(weight) / (high - low), weight < 0),
            ]
            for number, (label, level, m, u, weight) in enumerate(rows.to_numpy())
        ]
        for _, rows in weights.groupby("comparison", sort=False)
    ]
    numbers = ["among matches", "among others", "weight"]
    return (
        "<p>Each unit of weight doubles the odds of a match, which start at 1 in "
        f"{1 / found.model.prior:,.0f}. Rare equal values weigh more than the average shown.</p>"
        + _table(["comparison", "level", *numbers, ""], groups, numbers)
    )


def _spread(found: Any) -> str:
    scores = np.concatenate([found.pairs["probability"], found.near_misses["probability"]])
    counts = np.histogram(scores, _EDGES)[0]
    rows = [
        [
            _cell(f"{low:g} to {high:g}"),
            _cell(f"{count:,}", "number"),
            _bar(0, count / max(counts.max(), 1), high <= found.threshold),
        ]
        for low, high, count in zip(_EDGES, _EDGES[1:], counts, strict=False)
    ]
    rest = f"<p>{max(found.compared - counts.sum(), 0):,} more pairs are under {_EDGES[0]}.</p>"
    return _table(["probability", "pairs", ""], [rows[::-1]], ["pairs"]) + rest


def _largest(found: Any, records: _Records) -> str:
    numbers = found.clusters["cluster"]
    parts: list[str] = []
    sizes = numbers.value_counts()
    for number, size in sizes[sizes > 1][:_CLUSTERS].items():
        rows = [map(_cell, records.at(at)) for at in np.flatnonzero(numbers == number)[:_MEMBERS]]
        shown = f", the first {_MEMBERS} shown" * (size > _MEMBERS)
        parts.append(
            f"<details{' open' * (not parts)}><summary>Cluster {number}: {size:,} records{shown}"
            f"</summary>{_table(records.header, [rows])}</details>"
        )
    return "\n".join(parts) or "<p>No cluster has two records.</p>"


def _doubtful(found: Any, records: _Records) -> str:
    weak = found.pairs.nsmallest(_DOUBTFUL, "probability").assign(verdict="match")
    strong = found.near_misses.nlargest(_DOUBTFUL, "probability").assign(verdict="no match")
    pairs = pd.concat([weak[::-1], strong])
    if pairs.empty:
        return "<p>No pair came near the threshold.</p>"
    groups = []
    rows = (records.find(pairs[side], side) for side in ("left", "right"))
    for left, right, score, verdict in zip(
        *rows, pairs["probability"], pairs["verdict"], strict=True
    ):
        both = records.at(left), records.at(right)
        kinds = ["", *("differs" * (a != b) for a, b in zip(both[0][1:], both[1][1:], strict=True))]
        leads = zip((f"{score:.3f}", verdict), both, strict=True)
        groups.append([[_cell(lead), *map(_cell, each, kinds)] for lead, each in leads])
    intro = "<p>The weakest matches, then the strongest other pairs. Differences are shaded.</p>"
    return intro + _table(["probability", *records.header], groups)
