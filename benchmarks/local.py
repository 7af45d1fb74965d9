"""The four workloads on a warm "local" cluster, beside the default scheduler.

Each input grows until the default scheduler needs two seconds for it.
"""

import hashlib
import pickle
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness import Contender, public_data
from benchmarks.harness.driver import in_new_process
from benchmarks.harness.measure import watch

LEAST_SECONDS, TARGET, REPEATS, FIRST_SCALE = 2, 0.85, 3, 1.0


class Case(NamedTuple):
    title: str
    #: Given the folder and a scale, writes the input and says its size.
    prepare: Callable[[str, float], str]
    #: Its call returns arrays or lists of texts, which must have the same bits on both.
    ours: Contender


def write_plays(folder: str, scale: float) -> str:
    from scipy import sparse

    from benchmarks._factors_data import generate

    matrix = generate(*(round(count * scale) for count in (120_000, 36_000, 6_000_000)))
    sparse.save_npz(f"{folder}/plays.npz", matrix, compressed=False)
    return f"{matrix.nnz:,} entries"


def fit(folder: Path) -> Callable[[], Any]:
    from scipy import sparse

    from shoal.tasks.factors import ALS

    matrix = sparse.load_npz(folder / "plays.npz")

    def run() -> Any:
        model = ALS(64, iterations=15).fit(matrix)
        return model.user_factors_, model.item_factors_

    return run


def write_people(folder: str, scale: float) -> str:
    from benchmarks._linkage_data import save
    from shoal.tasks.linkage.demo import generate_people

    table, _ = generate_people(round(1_250_000 * scale))
    save(Path(folder), table.drop(columns="record"))
    return f"{len(table):,} records"


def link(folder: Path) -> Callable[[], Any]:
    from benchmarks._linkage_data import load
    from shoal.tasks import linkage

    table = load(folder)

    def run() -> Any:
        found = linkage.link(table, id="unique_id").compute()
        return found.clusters["cluster"].to_numpy(), found.pairs["probability"].to_numpy()

    return run


def write_edges(folder: str, scale: float) -> str:
    from benchmarks._graphs_common import power_law_edges

    edges = power_law_edges(round(2_000_000 * scale), round(20_000_000 * scale))
    np.save(f"{folder}/edges.npy", edges.astype(np.int32))
    return f"{len(edges):,} edges"


def statistics(folder: Path) -> Callable[[], Any]:
    from shoal.tasks import graphs

    graph = graphs.Graph(np.load(folder / "edges.npy"))
    return lambda: [each.values for each in graphs.stats(graph).compute().values()]


def write_speech(folder: str, scale: float) -> str:
    import json
    import shutil

    from shoal.tasks.decoding import NgramModel, demo

    if data := public_data():
        with np.load(data / "speech/emissions-noisy.npz") as archive:
            arrays = [array.astype(np.float32) for array in archive.values()]
        shutil.copy(data / "speech/vocab.json", folder)
        lm = NgramModel.load(data / "speech/novels-3gram.arpa.gz")
    else:
        speech = demo.generate(100, words=2_000)
        arrays = list(speech.emissions.values())
        Path(folder, "vocab.json").write_text(json.dumps(demo.LABELS))
        Path(folder, "words.arpa").write_text(speech.arpa)
        lm = NgramModel.load(f"{folder}/words.arpa")
    lm.save(f"{folder}/words.lm")
    arrays *= max(1, round(4_000_000 * scale / sum(map(len, arrays))))
    np.savez(f"{folder}/emissions.npz", *arrays)
    return f"{sum(map(len, arrays)):,} frames"


def _decoding(folder: Path, emissions: Any) -> Callable[[], Any]:
    from shoal.tasks import decoding

    lm = decoding.NgramModel.load(folder / "words.lm")

    def run() -> Any:
        found = decoding.ctc(emissions, folder / "vocab.json", lm=lm).compute()
        return [each.text for each in found], [each.score for each in found]

    return run


def decode_file(folder: Path) -> Callable[[], Any]:
    return _decoding(folder, folder / "emissions.npz")


def decode_arrays(folder: Path) -> Callable[[], Any]:
    with np.load(folder / "emissions.npz") as archive:
        return _decoding(folder, dict(archive))


CASES = [
    Case("ALS: 64 factors, 15 iterations", write_plays, fit),
    Case("Linkage with no configuration", write_people, link),
    Case("Graph statistics", write_edges, statistics),
    Case("Decoding with a word model, from a file", write_speech, decode_file),
    Case("The same from arrays in memory", write_speech, decode_arrays),
]


def _timed(contender: Contender, folder: str, cluster: str) -> tuple[float, list[str]]:
    command = [sys.executable, "-m", "benchmarks.harness.contender", "benchmarks.local"]
    watch([*command, contender.__name__, folder, REPEATS, cluster], memory=None)
    seconds, answer = pickle.loads(Path(folder, "outcome.pickle").read_bytes())
    return seconds, [hashlib.sha256(np.asarray(part).tobytes()).hexdigest() for part in answer]


def _row(case: Case) -> str:
    scale, seconds = FIRST_SCALE, 0.0
    with tempfile.TemporaryDirectory(dir=".") as name:
        folder = str(Path(name).resolve())
        while seconds < LEAST_SECONDS:
            scale *= 1.2 * LEAST_SECONDS / seconds if seconds else 1
            size, _ = in_new_process(case.prepare, folder, scale)
            seconds, expected = _timed(case.ours, folder, "processes")
        on_cluster, found = _timed(case.ours, folder, "local")
    assert found == expected, f'{case.title}: the answer on "local" differs'
    return (
        f"| {case.title} | {size} | {seconds:.2f} | {on_cluster:.2f} | {seconds / on_cluster:.2f} |"
    )


def beside_the_default() -> None:
    print(f'\n## The workloads on "local" (target: {TARGET})\n')
    print('| Work | Size | Default, s | "local", s | Its speed |\n|---|---|---|---|---|')
    for case in CASES:
        print(_row(case), flush=True)
    print("\nEach answer has the same bits on both.")


BENCHMARKS = [beside_the_default]
