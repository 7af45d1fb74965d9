"""Growth of a diagnosis of detections, with more videos and with longer ones."""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks.harness import Growth

_GUESSES = 20


def _intervals(folder, scale, videos):
    rng, count = np.random.default_rng(0), 10_000 * scale
    starts, places = 10.0 * np.arange(count), np.arange(count) % (videos or count // 5)
    truth = pd.DataFrame({"video": places, "start": starts, "end": starts + 5})
    truth["label"] = rng.integers(20, size=count)
    found = truth.loc[truth.index.repeat(_GUESSES)].reset_index(drop=True)
    found[["start", "end"]] += rng.uniform(-1, 1, (len(found), 2))
    truth.to_parquet(folder / "truth.parquet")
    found.assign(score=rng.random(len(found))).to_parquet(folder / "found.parquet")
    return f"{len(found):,} predictions"


def diagnose(folder):
    from shoal.tasks import detection

    files = folder / "truth.parquet", folder / "found.parquet"
    return lambda: detection.diagnose(*files).compute().recall.values[:, 0]


def _check(recalls, folder):
    assert np.all(recalls == 1)


CASES = [
    Growth("Diagnosing detections, more videos", partial(_intervals, videos=0), diagnose, _check),
    Growth(
        "Diagnosing detections, one long video", partial(_intervals, videos=1), diagnose, _check
    ),
]
