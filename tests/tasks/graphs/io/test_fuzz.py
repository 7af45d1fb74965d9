"""A damaged file gives a graph or an `InputError`, and never anything else."""

import gzip
import io
import os
import random
import zipfile

import numpy as np
import pytest

from shoal import InputError
from shoal.tasks import graphs
from shoal.tasks.graphs.io import numeric_edge_list

ROUNDS = int(os.environ.get("SHOAL_FUZZ_ROUNDS", 100))
PIECES = [
    *(bytes([mark]) for mark in b"\n\r\t ,;|\"'#%.-+e0\0\xff{}:"),
    *(b"9" * digits for digits in (3, 10, 20, 400)),
    *(b"nan", b"1e999", b"-1", b"$$$$\n", b"M  END\n", b" -> ", b"{'weight': ", b"\xc2\x85"),
]
ATOM = "    0.0000    0.0000    0.0000 C   0  0\n"
V3000 = ["BEGIN CTAB", "COUNTS 2 1", "BEGIN ATOM", "1 C 0 -", "0 0", "2 O 0 0 0", "END ATOM"]
V3000 += ["BEGIN BOND", "1 2 1 2", "END BOND", "END CTAB"]
TU_SET = {
    "A": "1, 2\n2, 1\n3, 4\n",
    "graph_indicator": "1\n1\n2\n2\n",
    "graph_labels": "0.5\n1\n",
    "edge_labels": "1\n1\n2\n",
    "node_labels": "1, 0\n2, 0\n3, 1\n4, 1\n",
}
SAMPLES = {
    "plain": "# a note\n" + "".join(f"{n} {n * 7 % 11}\n" for n in range(60)),
    "weighted": "source,target,weight\n" + "".join(f"{n},{n % 7},{n / 4}\n" for n in range(30)),
    "text": 'Friends\nwho;whom;times\n"a;b";c;0,5\nc;d;2\n',
    "networkx": "a b {'weight': 2}\nb c {}\n",
    "coordinates": "%%MatrixMarket matrix coordinate real symmetric\n% a\n3 3 2\n2 1 .5\n3 2 1\n",
    "pattern": "%%MatrixMarket matrix coordinate pattern general\n3 3 2\n2 1\n3 2\n",
    "array": "%%MatrixMarket matrix array integer skew-symmetric\n4 4\n1\n0\n2\n0\n1\n1\n",
    "v2000": f"a\n\n\n  2  1  0  0  0  0999 V2000\n{ATOM * 2}  1  2  1  0\nM  END\n$$$$\n" * 2,
    "v3000": "a\n\n\n  0  0  0     999 V3000\n"
    + "".join(f"M  V30 {line}\n" for line in V3000)
    + "M  END\n",
}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def damaged(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        start, other = rng.randrange(len(content) + 1), rng.randrange(len(content) + 1)
        piece = rng.choice([b"", content[other : other + 20], *rng.sample(PIECES, 4)])
        content[start : start + rng.choice([0, 0, 1, 1, 4, 999])] = piece
    return bytes(content)


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for part, content in files.items():
            archive.writestr(zipfile.ZipInfo(f"S_{part}.txt"), content)
    return buffer.getvalue()


def is_read(path, content):
    path.write_bytes(content)
    try:
        graphs.read(path).to_scipy().check_format(full_check=True)
    except InputError:
        return False
    return True


@pytest.mark.parametrize("name", SAMPLES)
def test_damaged_text(name, tmp_path, monkeypatch):
    monkeypatch.setattr(numeric_edge_list, "_BLOCK_BYTES", 128)
    rng, content = random.Random(name), SAMPLES[name].encode()
    assert is_read(tmp_path / "g", content)
    assert sum(is_read(tmp_path / "g", damaged(content, rng)) for _ in range(ROUNDS)) < ROUNDS


def test_damaged_sets_and_archives(tmp_path, monkeypatch):
    monkeypatch.setattr(numeric_edge_list, "_BLOCK_BYTES", 128)
    rng, files = random.Random(0), {part: text.encode() for part, text in TU_SET.items()}
    archives = zipped(files), gzip.compress(SAMPLES["plain"].encode(), mtime=0)
    assert all(is_read(tmp_path / "g", archive) for archive in archives)
    for _ in range(ROUNDS):
        part = rng.choice(list(files))
        is_read(tmp_path / "g", zipped(files | {part: damaged(files[part], rng)}))
        is_read(tmp_path / "g", damaged(rng.choice(archives), rng))


def test_the_compiled_parser_writes_only_within_its_rows():
    rng = random.Random(0)
    for _ in range(20 * ROUNDS):
        weighted, room, gap = rng.randrange(2), rng.randrange(1, 9), rng.choice(" ,")
        row = gap.join(["1", "22", "0.5"][: 2 + weighted]) + rng.choice("\n\r")
        text = np.frombuffer(bytearray(damaged(row.encode() * 6, rng) + b"\n"), np.uint8)
        ends, weights = np.full((50, 2), 7, np.uint32), np.full(50, 7.0)
        count = numeric_edge_list._parse(text, ord(gap), ends[:room], weights[: room * weighted])
        assert count <= room and (ends[room:] == 7).all() and (weights[room:] == 7).all()
