"""The summary of large tables. The driver gets only the pairs and the records that it may show."""

from typing import Any

import pandas as pd

from shoal import pipeline
from shoal.tasks.linkage._link.decide import Decision
from shoal.tasks.linkage._link.labels import Labels
from shoal.tasks.linkage._link.parts.encode import merged
from shoal.tasks.linkage._link.parts.grade import Grading
from shoal.tasks.linkage._link.parts.tables import PartedTables
from shoal.tasks.linkage.summary.outline import Outcome, Outline, outline_of
from shoal.tasks.linkage.summary.page import write_page


def summarise(
    decided: pipeline.Job,
    ids: pipeline.Job,
    labels: Labels,
    grading: Grading,
    tables: PartedTables,
    path: str,
) -> pipeline.Job:
    """Return a job that writes the page, given jobs of one `Decision` and of the picked ids."""

    def write(outlines: list[Outline]) -> pipeline.Job:
        (outline,) = outlines
        return grading.grade(*outline.scored_rows).then(
            lambda grades, quoted: write_page(outline, grades[0], quoted, path),
            tables.take(outline.quoted_rows, "linkage_quote"),
        )

    shared = {"ids": ids, "labels": labels.numbered(tables.size)}
    return decided.map(_outline, shared=shared, name="linkage_outline").then(write)


def _outline(decision: Decision, *, ids: Any, labels: pd.DataFrame) -> Outline:
    return outline_of(Outcome._make([*decision[:-1], labels, 0]), merged(ids)[0])
