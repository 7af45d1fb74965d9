"""What a user would write in place of each command: from the same files to the same kind of output.

`python -m benchmarks._first_use_peers NAME FOLDER` prints a number to check the command's against.
"""

import csv
import json
import os
import sys
from pathlib import Path

from benchmarks.harness import CORES


def _plays():
    import numpy as np
    from scipy import sparse

    users, items, counts = np.loadtxt("plays.csv", np.int64, delimiter=",", skiprows=1).T
    return sparse.csr_matrix(((1 + counts).astype(np.float32), (users, items)))


def fit():
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    plays = _plays()
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(64, regularization=1.0, num_threads=CORES, random_state=0)
        model.fit(plays, show_progress=False)
    model.save("implicit.npz")
    return plays.nnz


def recommend():
    import numpy as np
    from implicit.cpu.als import AlternatingLeastSquares

    plays, model = _plays(), AlternatingLeastSquares.load("implicit.npz")
    users = np.flatnonzero(np.diff(plays.indptr))
    items, scores = model.recommend(users, plays[users], N=10)
    with open("their-top.csv", "w") as file:
        columns = np.repeat(users, 10), items.ravel(), scores.ravel()
        csv.writer(file).writerows(zip(*(column.tolist() for column in columns), strict=True))
    return items.size


def link():
    import numpy as np

    from benchmarks.linkage import link_theirs

    np.savetxt("their-clusters.csv", link_theirs(Path())(), "%d")
    return 0  # The clusters are scored outside the timed process.


def stats():
    import networkit as nk

    from benchmarks._graphs_stats import FOUR, by_networkit

    graph = nk.graphio.EdgeListReader(" ", 0).read("edges.txt")
    return max({name: by_networkit(graph, name) for name in FOUR}["core_number"])


def walks():
    from pecanpy import pecanpy

    graph = pecanpy.SparseOTF(p=0.5, q=2, workers=CORES, random_state=0)
    graph.read_edg("edges.txt", weighted=False, directed=False, delimiter=" ")
    found = graph.simulate_walks(num_walks=1, walk_length=79)
    Path("their-walks.txt").write_text("".join(" ".join(walk) + "\n" for walk in found))
    return sum(map(len, found))


def decode():
    from benchmarks._decoding_peers import pyctcdecode

    texts = pyctcdecode(Path.cwd())()
    Path("their-texts.txt").write_text("\n".join(texts))
    return sum(len(text.split()) for text in texts)


def abx():
    from benchmarks._distances_peers import fastabx_error

    return fastabx_error(Path.cwd(), Path("digits.item"))


def detect():
    from benchmarks._everyday_detection import theirs

    return float(theirs(Path())().mean())


def columns():
    import pandas as pd

    return int((pd.read_csv("wide.csv").nunique() == 1).sum())


def lengths():
    from joblib import Parallel, delayed

    lines = Path("names.txt").read_text().splitlines()
    found = Parallel(n_jobs=CORES)(delayed(len)(line) for line in lines)
    Path("their-lengths.jsonl").write_text("\n".join(map(json.dumps, found)))
    return len(found)


def echoes():
    import subprocess

    from joblib import Parallel, delayed

    run = delayed(subprocess.run)
    calls = (run(["echo", str(n)], capture_output=True, text=True) for n in range(1000))
    return "".join(done.stdout for done in Parallel(n_jobs=CORES, prefer="threads")(calls))


if __name__ == "__main__":
    os.chdir(sys.argv[2])
    print(globals()[sys.argv[1]]())
