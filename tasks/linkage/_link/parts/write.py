"""Naming the records of a decision, and writing it, on the workers."""

from typing import Any

import numpy as np
import pandas as pd

from shoal import pipeline
from shoal.tasks.linkage._link.decide import SIDES, Decision
from shoal.tasks.linkage._link.parts.encode import merged
from shoal.tasks.linkage.encoding.tables import Size
from shoal.tasks.linkage.result import WrittenLinkage

TABLES = ("pairs", "near_misses", "clusters")

_FILE_ROWS = 1 << 20


def write(decided: pipeline.Job, ids: pipeline.Job, size: Size, out: str) -> pipeline.Job:
    """Return a job of the `WrittenLinkage`, given jobs of one `Decision` and of the picked ids."""
    shared = {"decided": decided, "ids": ids}

    def write_tables(summaries: list[dict[str, Any]]) -> pipeline.Job:
        (summary,) = summaries
        lengths = [[summary["matches"]], [summary.pop("near_misses")], size.rows]
        written = [
            pipeline.map_batches(
                _rows,
                _files(table, own),
                batch_size=1,
                shared=shared,
                name=f"linkage_write {table}",
            ).to_parquet(f"{out}/{table}")
            for table, own in zip(TABLES, lengths, strict=True)
        ]
        return written[0].then(lambda *urls: WrittenLinkage(*urls, **summary), *written[1:])

    return decided.map(_summary, name="linkage_summary").then(write_tables)


def _summary(decision: Decision) -> dict[str, Any]:
    sizes = np.bincount(decision.clusters)
    return {
        "records": len(decision.clusters),
        "matches": len(decision.pairs.left),
        "near_misses": len(decision.near_misses.left),
        "entities": len(sizes),
        "largest_cluster": int(sizes.max(initial=0)),
        **{name: getattr(decision, name) for name in ("compared", "threshold", "model", "notes")},
    }


def _files(table: str, lengths: Any) -> list[tuple[str, int, slice]]:
    """Return the table, the side and the rows of each file."""
    return [
        (table, side, slice(start, start + _FILE_ROWS))
        for side, rows in enumerate(lengths)
        for start in range(0, rows or 1, _FILE_ROWS)
    ]


def _rows(files: list[Any], *, decided: list[Decision], ids: Any) -> pd.DataFrame:
    ((table, side, some),), (decision,), names = files, decided, merged(ids)[0]
    if table != "clusters":
        return getattr(decision, table).named(names, some)
    own = names[side][some]
    if len({each.dtype.kind in "iu" for each in names}) > 1:  # One column cannot hold both.
        own = own.astype(str)
    numbers = decision.clusters[side * len(names[0]) + some.start :][: len(own)]
    frame = pd.DataFrame({"id": own, "cluster": numbers})
    return frame.assign(table=SIDES[side]) if len(names) == 2 else frame
