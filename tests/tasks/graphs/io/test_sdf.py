import gzip

import pytest

from shoal import InputError
from shoal.tasks import graphs


def molecule(title, elements, bonds):
    lines = [
        title,
        "  maker",
        "",
        f"{len(elements):3}{len(bonds):3}  0  0  0  0  0  0  0  0999 V2000",
    ]
    lines += [f"{0:10.4f}{0:10.4f}{0:10.4f} {element:<3} 0  0" for element in elements]
    lines += ["{:3}{:3}{:3}  0".format(*bond) for bond in bonds]
    return "\n".join([*lines, "M  END", "> <note>", "1 2 3", "", "$$$$", ""])


WATER = molecule("water", "OHH", [(1, 2, 1), (1, 3, 1)])
SALT = molecule("salt", ["Na", "Cl"], [])
RING = """ring

a comment
  0  0  0     0  0            999 V3000
M  V30 BEGIN CTAB
M  V30 COUNTS 3 3 0 0 0
M  V30 BEGIN ATOM
M  V30 10 C 0 0 0 0
M  V30 20 C 0 0 -
M  V30 0 0
M  V30 30 N 0 0 0 0
M  V30 END ATOM
M  V30 BEGIN BOND
M  V30 1 2 10 20
M  V30 2 1 20 30
M  V30 3 1 30 10
M  V30 END BOND
M  V30 END CTAB
M  END
$$$$
"""
ALL = WATER + SALT + RING


@pytest.fixture
def read(tmp_path):
    def read(content=ALL, beside=None, **options):
        (tmp_path / "set.sdf.gz").write_bytes(gzip.compress(content.encode()))
        if beside is not None:
            (tmp_path / "set.sdf.csv").write_text(beside)
        return graphs.read(tmp_path / "set.sdf.gz", **options)

    return read


def table(collection):
    return graphs.table(collection).compute(scheduler="sync")


@pytest.mark.parametrize(
    "content",
    [ALL, ALL.replace("\n", "\r\n"), ALL.replace("$$$$\n", "$$$$\n\n"), ALL.removesuffix("$$$$\n")],
    ids=["plain", "crlf", "blank lines", "no last mark"],
)
def test_atoms_are_nodes_and_bond_types_are_labels(read, content):
    found = graphs.stats(read(content)).compute(scheduler="sync")
    assert {name: found[name].values.tolist() for name in found} == {
        "degrees": [0, 1, 2],
        "degree_counts": [2, 2, 4],
        "node_labels": ["C", "Cl", "H", "N", "Na", "O"],
        "edge_labels": [1, 2],
    }
    assert table(read(content)).components.to_dict() == {"water": 1, "salt": 2, "ring": 1}


def test_a_blank_title_and_fields_that_run_together(read):
    chain = molecule("", "C" * 120, [(atom, atom + 1, 1) for atom in range(1, 120)])
    assert table(read(chain * 2))[["edges", "components"]].values.tolist() == [[119, 1]] * 2


@pytest.mark.parametrize(
    "beside",
    [
        "mass\n18\n58.5\n41\n",
        "smiles;mass\nO;18\n[Na]Cl;58,5\nC1=CN1;41\n",
        "name,mass\nring,41\nwater,18\nsalt,58.5\n",
    ],
)
def test_targets_go_by_name_or_else_by_order(read, beside):
    rows = table(read(beside=beside))
    assert rows.iloc[:, 6:].to_dict() == {"mass": {"water": 18, "salt": 58.5, "ring": 41}}
    assert "mass" not in table(read(targets=False))


def test_a_named_file_of_targets_wins(read, tmp_path):
    (tmp_path / "other.txt").write_text("1\n2\n6\n")
    collection = read(beside="broken", targets=tmp_path / "other.txt")
    assert graphs.stats(collection).compute(scheduler="sync").target_mean.values.tolist() == [3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beside": "mass\n1\n2\n"}, "3 graphs, but .* 2 rows"),
        ({"beside": "mass\n1\nheavy\n2\n"}, "'heavy' is not a number"),
        ({"beside": "name,mass\nring,1\nwater,2\nsugar,3\n"}, "no row for 'salt'"),
        ({"beside": "a,b\n1,1 g\n2,2 g\n3,3 g\n"}, "'1 g' is not a number"),
        ({"beside": "colour\nred\nblue\nred\n"}, "no column of numbers"),
        ({"targets": "absent.csv"}, "no such file"),
        ({"targets": True}, "must name a file"),
        ({"directed": True}, "no direction"),
        ({"content": "1 2\n", "targets": "any.csv"}, "holds one graph"),
        ({"content": ALL[:-60]}, r"molecule 3\): .* cut short"),
        ({"content": ALL.replace("$$$$\n", "", 1)}, "no '.*' line between"),
        ({"content": SALT + WATER.replace("  1  3  1", "  1  4  1")}, "line 20 .* its 3 atoms"),
        ({"content": WATER.replace("  3  2  0", "  3  1  0")}, "more bonds than the 1"),
        ({"content": WATER.replace("  3  2  0", "  4  1  0")}, "line 8 .* is not an atom"),
        ({"content": WATER.replace("  3  2  0", "  2  3  0")}, "line 7 .* is not a bond"),
        ({"content": WATER.replace("  3  2  0", " 30  2  0")}, "lacks the lines"),
        ({"content": RING.replace("1 30 10", "1 30 11")}, "line 16 .* is not an atom, or a bond"),
        ({"content": RING.replace("COUNTS 3 3", "COUNTS 3 4")}, "3 atoms and 3 bonds"),
    ],
)
def test_bad_files_are_refused(read, options, message):
    with pytest.raises(InputError, match=message):
        read(**options)
