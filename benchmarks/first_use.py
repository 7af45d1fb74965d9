"""Each command as a whole process, from its files to its output, beside a script on its peer.

A cold start has no compiled kernels, as on a new machine. A warm one has them on disk.
"""

import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks import _everyday_detection, _linkage_data, decoding, distances
from benchmarks._factors_data import generate
from benchmarks._graphs_common import power_law_edges
from benchmarks.harness import CORES
from benchmarks.harness.measure import ROOT, peer_python

SHOAL = str(Path(sys.executable).with_name("shoal"))


class Command(NamedTuple):
    work: str
    line: str
    peer: str
    #: A function of `_first_use_peers`.
    script: str
    #: Given our JSON, the number that the script printed and the folder, tells whether they agree.
    agree: Callable[[Any, float, Path], bool]


def prepare(folder: Path) -> None:
    plays = generate(20_000, 6_000, 1_000_000).tocoo()
    columns = {"user": plays.row, "item": plays.col, "count": plays.data.astype(int) - 1}
    pd.DataFrame(columns).to_csv(folder / "plays.csv", index=False)
    _linkage_data.save(folder, *_linkage_data.historical()[:2])
    np.savetxt(folder / "edges.txt", power_law_edges(), "%d")
    decoding.write(folder, *decoding.speech()[3:])
    distances.write_digits(folder)
    _everyday_detection.prepare(folder)
    pd.read_csv(folder / "predictions.csv").assign(run=1).to_csv(folder / "wide.csv", index=False)
    (folder / "names.txt").write_text("".join(f"name-{n}\n" for n in range(10_000)))


def _words_in(path: Path) -> int:
    return len(path.read_text().split())


def _clusters_are_as_good(ours: Any, theirs: float, folder: Path) -> bool:
    found = (
        pd.read_csv(folder / "clusters.csv")["cluster"],
        np.loadtxt(folder / "their-clusters.csv"),
    )
    our_f1, their_f1 = (_linkage_data.cluster_f1(clusters, folder) for clusters in found)
    return our_f1 >= their_f1 - 0.01


def _texts_are_as_long(ours: Any, theirs: float, folder: Path) -> bool:
    texts = pd.read_csv(folder / "texts.tsv", sep="\t", header=None).iloc[:, -1]
    return bool(abs(texts.str.split().str.len().sum() / theirs - 1) < 0.02)


COMMANDS = [
    Command(
        "a million plays",
        "factors fit plays.csv --out model.npz",
        *("implicit", "fit", lambda ours, theirs, _: ours["interactions"] == theirs),
    ),
    Command(
        "20,000 users",
        "factors recommend model.npz --out top.csv",
        *("implicit", "recommend", lambda _, theirs, at: _words_in(at / "top.csv") - 1 == theirs),
    ),
    Command(
        "50,000 records",
        "link table.parquet --id unique_id --clusters clusters.csv",
        *("splink", "link", _clusters_are_as_good),
    ),
    Command(
        "a million edges",
        "graph stats edges.txt --properties clustering,components,core_number,pagerank",
        *("networkit", "stats", lambda ours, theirs, _: ours["max_core"] == theirs),
    ),
    Command(
        "node2vec, one a node",
        "graph walks edges.txt -p 0.5 -q 2 --per-node 1 --out walks.txt",
        *("pecanpy", "walks", lambda _, theirs, at: _words_in(at / "walks.txt") == theirs),
    ),
    Command(
        "with an ARPA file",
        "decode emissions.npz --vocab labels.json --lm words.arpa --out texts.tsv",
        *("pyctcdecode", "decode", _texts_are_as_long),
    ),
    Command(
        "1,200 digits",
        "abx digits.item features --rate 100 --on digit --by speaker --average speaker",
        *("fastabx", "abx", lambda ours, theirs, _: abs(ours["error"] - theirs) < 1e-5),
    ),
    Command(
        "250,000 predictions",
        "detect truth.csv predictions.csv",
        *("pandas-joblib", "detect", lambda ours, theirs, _: abs(ours["map"] - theirs) < 1e-9),
    ),
    Command(
        "250,000 rows",
        "columns wide.csv",
        *("pandas-joblib", "columns", lambda ours, theirs, _: len(ours["constant"]) == theirs),
    ),
    Command(
        "10,000 trivial items",
        "map builtins:len --from names.txt --out lengths.jsonl",
        *("joblib", "lengths", lambda ours, theirs, _: ours["items"] == theirs),
    ),
]


def timed(words: list[Any], folder: Path, repeats: int) -> tuple[float, str]:
    """Return a command's median time and its output."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
    environment |= {"PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": ""}
    environment["NUMBA_CACHE_DIR"] = str(folder / "kernels" / str(words[1]) / str(words[2:3]))
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        done = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True)
        seconds.append(time.perf_counter() - start)
        assert done.returncode == 0, done.stderr
    return statistics.median(seconds), done.stdout


def _row(name: str, cold: float, warm: float, peer: str, theirs: float) -> None:
    print(f"| {name} | {cold:.1f} | {warm:.2f} | {peer} | {theirs:.2f} | {theirs / warm:.1f}x |")


def first_use(chosen: list[str] | None = None) -> None:
    print("\n## Whole commands\n\n| Command | Cold, s | Warm, s | Peer | Peer, s | Warm ratio |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        prepare(folder := Path(name))
        pandas, _ = timed([sys.executable, "-c", "import pandas"], folder, 7)
        cold, warm = (timed([SHOAL, "--help"], folder, repeats)[0] for repeats in (1, 7))
        _row("`--help`", cold, warm, "`import pandas`", pandas)
        for command in COMMANDS:
            if chosen and command.script not in chosen:
                continue
            ours = [SHOAL, *shlex.split(command.line), "--json"]
            cold, _ = timed(ours, folder, 1)
            warm, report = timed(ours, folder, 3)
            script = [peer_python(command.peer), "-m", "benchmarks._first_use_peers"]
            theirs, printed = timed([*script, command.script, folder], folder, 1)
            if theirs < 15:
                theirs, printed = timed([*script, command.script, folder], folder, 3)
            number = float(printed.split()[-1])
            assert command.agree(json.loads(report), number, folder), (report, number)
            name = " ".join(ours[1 : 3 if ours[1] in ("factors", "graph") else 2])
            _row(f"`{name}`: {command.work}", cold, warm, command.peer, theirs)
        if not chosen or "echoes" in chosen:
            _echoes(folder)


def _echoes(folder: Path) -> None:
    """Time `exec` beside a script that also keeps outputs whole and in order, and bare xargs."""
    ours = [SHOAL, "exec", "echo", *map(str, range(1000))]
    cold, _ = timed(ours, folder, 1)
    warm, report = timed(ours, folder, 5)
    script = [peer_python("joblib"), "-m", "benchmarks._first_use_peers", "echoes", folder]
    xargs = ["sh", "-c", f"seq 0 999 | xargs -P {CORES} -n 1 echo"]
    for peer, words in ("joblib", script), ("xargs", xargs):
        theirs, printed = timed(words, folder, 5)
        assert report.split() == sorted(printed.split(), key=int)
        _row("`exec`: 1,000 echoes", cold, warm, peer, theirs)


BENCHMARKS = [first_use]

if __name__ == "__main__":
    first_use(sys.argv[1:])
