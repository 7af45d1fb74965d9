"""A job's view in a notebook. It runs nothing of the user's, and draws from no generator."""

import html
from collections.abc import Mapping, Sequence
from typing import Any

from shoal._imported import is_a
from shoal.pipeline.plan.nodes import Node, Stage, in_order

_MOST_STAGES = 20


def outline(last: Node, facts: Mapping[str, Any]) -> str:
    stages = [x for x in in_order(last) if isinstance(x, Stage) and not x.internal]
    rows = [_row("th", ["Stage", "Input", "Shared inputs", "Seed"])] if stages else []
    for stage in stages[:_MOST_STAGES]:
        seed = ", ".join(str(x.seed) for x in stage.functions.steps if x.seed is not None)
        rows.append(_row("td", [stage.name, _input_of(stage), ", ".join(stage.shared), seed]))
    if len(stages) > _MOST_STAGES:
        rows.append(_row("td", [f"and {len(stages) - _MOST_STAGES:,} more"]))
    known = "".join(_row("td", [name.replace("_", " "), fact]) for name, fact in facts.items())
    tables = "".join(f"<table>{table}</table>" for table in ("".join(rows), known) if table)
    return f"<p><b>Job</b> {html.escape(last.name)}, not yet computed</p>{tables}"


def _input_of(stage: Stage) -> str:
    if made := [value.name for value in stage.inputs if isinstance(value, Node)]:
        return f"the result of {made[0]}"
    if not all(map(_has_free_length, stage.inputs)):
        return "batches" if stage.batching else "items, counted as they are drawn"
    length = min(map(len, stage.inputs))
    if stage.batching and stage.batching.are_given:
        return f"{length:,} batches"
    return f"{length:,} rows, in batches" if stage.batching else f"{length:,} items"


def _has_free_length(value: Any) -> bool:
    in_memory = is_a(value, "numpy", "ndarray") or is_a(value, "pandas", "DataFrame", "Series")
    return in_memory or type(value) in (list, tuple, range)


def _row(tag: str, cells: Sequence[Any]) -> str:
    return f"<tr>{''.join(f'<{tag}>{html.escape(str(cell))}</{tag}>' for cell in cells)}</tr>"
