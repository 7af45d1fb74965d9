"""Invented people, some of them entered more than once with slips, and their deduplication."""

from typing import Any

import numpy as np
import pandas as pd

from shoal.tasks import linkage
from shoal.tasks._demo import DemoResult

_SYLLABLES = [onset + rest for onset in "bdfghjklmnprstvw" for rest in ("a", "el", "in", "o", "ur")]


def generate_people(entities: int, *, seed: int = 0) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a shuffled table of about 1.6 records a person, and each record's person."""
    rng = np.random.default_rng(seed)

    def words(count: int, syllables: int) -> np.ndarray:
        """Draw from a vocabulary in which a few words are common and most are rare."""
        vocabulary = np.array(["".join(row) for row in rng.choice(_SYLLABLES, (count, syllables))])
        shares = 1 / np.arange(10, count + 10)
        return rng.choice(vocabulary, entities, p=shares / shares.sum())

    houses = zip(rng.integers(1, 200, entities), words(3000, 3), strict=True)
    people = {
        "forename": words(800, 3),
        "family": words(6000, 4),
        "born": (np.datetime64("1930-01-01") + rng.integers(27_000, size=entities)).astype(str),
        "street": np.array([f"{number} {name} road" for number, name in houses]),
        "town": words(400, 3),
        "phone": np.array([f"0{number}" for number in rng.integers(10**8, 10**9, entities)]),
    }
    copies = rng.choice([1, 2, 3, 4], entities, p=[0.6, 0.25, 0.1, 0.05])
    truth = rng.permutation(np.repeat(np.arange(entities), copies))
    columns = {name: _corrupt(people.pop(name)[truth].tolist(), rng) for name in list(people)}
    return pd.DataFrame({"record": [f"{n:06}" for n in range(len(truth))], **columns}), truth


def pair_f1(left: np.ndarray, right: np.ndarray, truth: np.ndarray) -> float:
    """Score pairs of row positions in one table against each row's entity."""
    sizes = np.unique(truth, return_counts=True)[1]
    true_pairs = (sizes * (sizes - 1) // 2).sum()
    return float(2 * (truth[left] == truth[right]).sum() / (true_pairs + len(left)))


def run(**options: Any) -> list[DemoResult]:
    """Deduplicate a generated table with no configuration."""
    table, truth = generate_people(12_000)
    found = linkage.link(table, id="record").compute(**options)
    left, right = (found.pairs[side].astype(int).to_numpy() for side in ("left", "right"))
    f1, clusters = pair_f1(left, right, truth), found.clusters["cluster"].nunique()
    data, people = f"{len(table):,} records with slips", len(set(truth))
    return [
        DemoResult(data, "pair F1", f"{f1:.3f}", "1", f1 >= 0.99),
        DemoResult(data, "people", f"{clusters:,}", f"{people:,}", abs(clusters - people) < 60),
    ]


def _corrupt(values: list[Any], rng: np.random.Generator) -> pd.Series:
    """Leave a few values blank, and drop, swap or mistype a character in more of them."""
    rows = np.flatnonzero(rng.random(len(values)) < 0.16).tolist()
    lengths = np.array([len(values[row]) for row in rows], int)
    draws = rng.integers(np.stack([lengths - 1, np.full_like(lengths, 4), lengths], axis=1))
    for row, at, slip, other in zip(rows, *draws.T.tolist(), strict=True):
        text = values[row]
        head, pair, tail = text[:at], text[at : at + 2], text[at + 2 :]
        wrong = text[other] + pair[1]
        values[row] = None if slip == 3 else head + (pair[1], pair[::-1], wrong)[slip] + tail
    return pd.Series(values)
