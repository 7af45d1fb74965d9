"""Pairs that someone has reviewed."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from shoal._errors import InputError
from shoal.pipeline import exact
from shoal.pipeline.io.tables import MISSING_WORDS, find_column, read_table
from shoal.tasks.linkage.encoding.tables import Size
from shoal.tasks.linkage.entities import as_pairs, number_clusters, positions

_VERDICTS = {
    **dict.fromkeys(["1", "1.0", "true", "yes", "y", "match", "must"], True),
    **dict.fromkeys(["0", "0.0", "false", "no", "n", "distinct", "must not"], False),
}


class Labels(NamedTuple):
    """Row positions, in one table with the later row first, and whether each pair is a match."""

    left: np.ndarray
    right: np.ndarray
    match: np.ndarray

    @property
    def rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The pairs as the kernels take them."""
        return self.left.astype(np.uint32), self.right.astype(np.uint32)

    def has(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Mark the pairs of rows that have a label."""
        return np.isin(left.astype(np.int64) << 32 | right, self.left << 32 | self.right)

    def numbered(self, size: Size) -> pd.DataFrame:
        """Return them with the records numbered through both tables, the earlier one `left`."""
        left, right = np.sort([self.left, self.right + sum(size.rows[:-1])], axis=0)
        return pd.DataFrame({"left": left, "right": right, "match": self.match})


def read_labels(labels: Any, ids: list[pd.Index], one_to_one: bool = False) -> Labels:
    """Check a frame of `left`, `right` and `match`. Rows without a verdict are passed over."""
    if labels is None:
        return Labels(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0, bool))
    if not isinstance(labels, pd.DataFrame):
        raise InputError("labels must be a DataFrame with the columns left, right and match.")
    frame = _checked(labels, "labels")
    words = frame.pop("match")
    judged = (words != "").to_numpy(bool)
    first, second, _ = as_pairs(frame[judged], "labels")
    tables = ["the table"] * 2 if len(ids) == 1 else ["the left table", "the right table"]
    left = positions(first, ids[0], "labels", tables[0])
    right = positions(second, ids[-1], "labels", tables[1])
    match = words[judged].map(_VERDICTS).to_numpy(bool)
    offset = (len(ids) - 1) * len(ids[0])
    ends, records = (left[match], right[match] + offset), offset + len(ids[-1])
    sure = number_clusters(*ends, np.ones(match.sum()), records, "components")
    if (clash := ~match & (sure[left] == sure[right + offset])).any():
        pair = f"{first[clash].tolist()[0]!r} and {second[clash].tolist()[0]!r}"
        raise InputError(f"labels say that {pair} do not match, but other labels join them.")
    if len(ids) == 1:
        left, right = np.maximum(left, right), np.minimum(left, right)
    kept = ~pd.Index(left << 32 | right).duplicated() & (left != right + offset)
    for rows, side in [(left, first), (right, second)] if one_to_one else []:
        if (twice := pd.Index(rows[kept & match]).duplicated()).any():
            name = side[kept & match][twice].tolist()[0]
            raise InputError(f"labels match {name!r} with two records, which one_to_one forbids.")
    return Labels(left[kept], right[kept], match[kept])


def read_label_files(paths: Sequence[str]) -> pd.DataFrame:
    """Return the labels of several files as one table."""
    tables = [_checked(read_table(path), path) for path in paths]
    return exact.concat(tables, objects=True, ignore_index=True)


def check_unmarked(path: str) -> None:
    """Refuse to write over a file in which someone may have marked pairs."""
    if not os.path.isfile(path) or not os.path.getsize(path):
        return
    with suppress(InputError):
        if _checked(read_table(path), path)["match"].eq("").all():
            return
    raise InputError(
        f"--review would overwrite {path}, which may hold your marks. Name another file."
    )


def _checked(labels: pd.DataFrame, source: str) -> pd.DataFrame:
    """Return `left`, `right`, and `match` as a known word in lower case, or blank."""
    names = ["left", "right", "match"]
    frame = pd.DataFrame({name: labels[find_column(labels, name, source)] for name in names})
    words = frame["match"].astype("string").str.strip()
    words = words.mask(words.isin(MISSING_WORDS)).str.lower().fillna("")
    if (unknown := ~words.isin([*_VERDICTS, ""]).to_numpy()).any():
        raise InputError(
            f"{source}, row {unknown.argmax() + 1}: match is {words.iloc[unknown.argmax()]!r}. "
            "Write yes or no, 1 or 0, true or false, or leave it blank."
        )
    return frame.assign(match=words)
