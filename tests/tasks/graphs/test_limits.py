import bz2
import gzip
import zipfile

import pytest

from tests.support import capped

MATRIX = "%%MatrixMarket matrix "
V3000 = "a\n\n\n  0  0  0     999 V3000\nM  V30 BEGIN ATOM\n"
FILES = {
    "rows": (MATRIX + "coordinate real general\n2000000000 2000000000 1\n1 2 1", "limit is 10,0"),
    "entries": (MATRIX + "coordinate real general\n9 9 99999999999\n1 2 1", "cut short"),
    "dense": (MATRIX + "array real symmetric\n900000 900000\n1", "cut short"),
    "atoms": ("a\n\n\n999999  0  0  0  0999 V2000\nM  END\n", "lacks the lines for 999 atoms"),
    "counts": (V3000 + f"M  V30 COUNTS {10**12} {10**12}\nM  END\n", "no COUNTS line"),
    "symbol": (V3000 + f"M  V30 1 {'C' * 10**6}\n" + "M  V30 2 C\n" * 10**4 + "M  END", "letters"),
    "continued": (V3000 + "M  V30 0123456789 -\n" * 300_000 + "M  END\n", "no COUNTS line"),
    "columns": ("1," * 10**6 + "1\n", "limit is 1,000"),
    "hashes": ("a" + " #" * 200_000 + ' "\n', "limit is 1,000"),
    "braces": ("a" + " {'" * 200_000 + "}x\n", "limit is 1,000"),
    "gzip": (gzip.compress(b"1 2\n" * 2**18) * 2000, "unpack to more than"),
    "bzip2": (bz2.compress(b"1" * 2**20) * 2000, "unpack to more than"),
}
CHAIN = "graphs.Graph(np.arange(200_000).repeat(2)[1:-1].reshape(-1, 2))"
CALLS = {
    "graphs.read('set.zip')": "unpack to more than",
    "graphs.read('far')": "2 rows, but the data set has 1 graphs",
    "graphs.walks([(1, 2)], length=10**10, per_node=1, seed=0)": "limit is 10,000,000.",
    "graphs.walks([(1, 2)], length=80, per_node=10**30, seed=0)": "Lower per_node",
    f"graphs.struc2vec_layers({CHAIN}).compute()": "Give max_layers",
}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    for name, (content, _) in FILES.items():
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    with zipfile.ZipFile(folder / "set.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("S_A.txt", "1, 2\n" * 10**6)
    (folder / "far").mkdir()
    parts = {"A": "1, 2", "graph_indicator": f"{10**15}\n" * 2, "graph_labels": "1\n2"}
    for part, text in parts.items():
        (folder / "far" / f"S_{part}.txt").write_text(text)
    setup = """
        import dask, numpy as np
        from shoal.tasks import graphs
        dask.config.set({"shoal.max-unpacked": "4MB"})
    """
    statements = [*(f"graphs.read({name!r})" for name in FILES), *CALLS]
    # Compiling, where no kernel is cached yet, counts as time too.
    messages = capped(folder, setup, *statements, seconds=60)
    return dict(zip([*FILES, *CALLS], messages, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
def test_a_file_cannot_claim_or_unpack_to_more_than_it_is_worth(refusals, name):
    assert FILES[name][1] in refusals[name]


@pytest.mark.slow
@pytest.mark.parametrize("call", CALLS)
def test_sets_and_walks_that_would_explode_are_refused(refusals, call):
    assert CALLS[call] in refusals[call]
