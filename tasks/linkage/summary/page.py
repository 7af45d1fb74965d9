"""The summary as one file, which holds its data and can fetch nothing."""

import base64
import hashlib
import io
import json
import os
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from shoal._atomic import atomic_write
from shoal.pipeline.io.tables.write_text import CsvWriter
from shoal.tasks.linkage.encoding.tables import Tables
from shoal.tasks.linkage.summary.evidence import has_weight, varied, weighed
from shoal.tasks.linkage.summary.outline import PAGE, Outline
from shoal.tasks.linkage.summary.quotes import Quotes

_STATIC = Path(__file__).with_name("static")
_SCRIPTS = ("elements.js", "overview.js", "pair.js", "marks.js", "review.js")
_MOST_PAIRS = 200


def write_page(
    outline: Outline, grades: np.ndarray, tables: Tables, path: str | os.PathLike[str]
) -> None:
    """Write the page, given the grades of the outline's `scored_rows`, and its `quoted_rows`."""
    model, quotes = outline.model, Quotes(outline, tables)
    weights, fields = model.weights, zip(quotes.fields(), has_weight(model).tolist(), strict=True)
    data = outline.facts | {
        "single": outline.size.single,
        "prior": model.prior,
        "shape": str(model.shape or ""),
        "settings": str(model.settings),
        "weights": weights.assign(comparison=[*map(str, weights["comparison"])]).to_dict("records"),
        "fields": [field | {"weighs": weighs} for field, weighs in fields],
        "largest": [x | {"records": [*map(quotes.record, x["records"])]} for x in outline.largest],
        "labels": [_as_label(x, outline) | {"match": x.match} for x in outline.labels.itertuples()],
        "pairs": _pairs(outline, grades, quotes),
        "page": PAGE,
    }
    with atomic_write(path) as file:
        file.write(_render(data).encode())


def _pairs(outline: Outline, grades: np.ndarray, quotes: Quotes) -> list[dict[str, Any]]:
    order = varied(outline.shortlist, grades, outline.model, _MOST_PAIRS)
    shown = outline.shortlist.iloc[order]
    evidence = weighed(grades.take(order, axis=1), shown["probability"].to_numpy(), outline.model)
    sides = (1, 0) if outline.size.single else (0, 1)
    return [
        {
            **{x: getattr(pair, x) for x in ("probability", "match", "doubtful", "why")},
            "clusters": [pair.left_cluster, pair.right_cluster],
            "records": [*map(quotes.record, (pair.left, pair.right), sides)],
            **_as_label(pair, outline),
            **weights,
        }
        for pair, weights in zip(shown.itertuples(), evidence, strict=True)
    ]


def _as_label(pair: Any, outline: Outline) -> dict[str, Any]:
    """Return a pair's records, and its ids as the `cells` that a labels file has for them."""
    ends, cells = [pair.left, pair.right], io.StringIO()
    CsvWriter(cells, ",").write(None, [outline.ids[end] for end in ends])
    return {"ends": ends, "cells": cells.getvalue().removesuffix("\n")}


def _render(data: dict[str, Any]) -> str:
    def read(name: str) -> str:
        return (_STATIC / name).read_text("utf-8")

    def digest(text: str) -> str:
        return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()

    style, script = read("page.css"), "\n".join(['"use strict";', *map(read, _SCRIPTS)])
    # Without a "<", no value can close the element that holds the data.
    text = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    digests = {"style_hash": digest(style), "script_hash": digest(script), "key": digest(text)}
    return Template(read("page.html")).substitute(style=style, script=script, data=text, **digests)
