"""SDF files of molecules, in V2000 or V3000 form: atoms are nodes, and bond types edge labels."""

import re
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

import numpy as np
import pandas as pd

from shoal._errors import InputError
from shoal.tasks._jit import frozen
from shoal.tasks.graphs.adjacency import running_offsets
from shoal.tasks.graphs.collection import GraphCollection, pack_arcs

END_OF_MOLECULE = re.compile(rb"\n\$\$\$\$[^\n]*\n?")
_COUNTS = re.compile(rb"(?m)^[ \d]{6}[^\n]*V[23]000[ \t]*$")
_HEADER_LINES = 3
#: Every atom's label is stored as wide as the longest.
_LONGEST_SYMBOL = 100


class _Molecule(NamedTuple):
    title: bytes
    elements: list[bytes]
    #: Two atoms, counted from 1, and a type for each bond, end to end.
    bonds: list[int]


class _Damage(Exception):
    """What is wrong with a record, and on which of its lines, counted from 0."""


def is_sdf(content: bytes) -> bool:
    """Recognise the counts line of a first molecule, or the end of one in the oldest form."""
    head = content[: 1 << 16]
    return _COUNTS.search(head) is not None or b"\nM  END" in head


def parse_molecules(content: bytes, source: object) -> GraphCollection:
    """Pack the molecules of UTF-8 text, with their atoms as listed. `source` names it in errors."""
    titles: list[str] = []
    sizes, elements, n_bonds, bonds = [], [], [], []
    for start, record in _records(content):
        try:
            molecule = _parse(record.split(b"\n"))
        except _Damage as damage:
            problem, line = damage.args
            line += content.count(b"\n", 0, start) + 1
            where = f"{source}, line {line} (molecule {len(titles) + 1})"
            raise InputError(f"{where}: {problem}.") from None
        titles.append(molecule.title.decode().strip())
        sizes.append(len(molecule.elements))
        elements += molecule.elements
        n_bonds.append(len(molecule.bonds) // 3)
        bonds += molecule.bonds
    node_offsets, rows = running_offsets(sizes), np.array(bonds, np.int64).reshape(-1, 3)
    ends = rows[:, :2] - 1 + node_offsets[:-1].repeat(n_bonds)[:, None]
    codes, symbols = pd.factorize(np.array(elements, object))
    names = [symbol.decode(errors="replace").strip() for symbol in symbols]
    packed = pack_arcs(node_offsets, ends, directed=False)._replace(
        label_offsets=running_offsets(n_bonds),
        edge_labels=frozen(rows[:, 2]),
        node_labels=frozen(np.array(names, str)[codes]),
    )
    return GraphCollection._of(packed, False, pd.Index(titles))


def _records(content: bytes) -> Iterator[tuple[int, bytes]]:
    start = 0
    for end in END_OF_MOLECULE.finditer(content):
        yield start, content[start : end.start()]
        start = end.end()
    if content[start:].strip(b" \t\n\x1a"):  # A lone molfile has no $$$$.
        yield start, content[start:]


def _parse(lines: list[bytes]) -> _Molecule:
    counts = _HEADER_LINES
    if len(lines) <= counts or not _COUNTS.match(lines[counts]):
        # Editors add blank lines between records, or drop a blank title.
        counts = next((n for n, line in enumerate(lines) if _COUNTS.match(line)), counts)
    ends = [n for n in range(counts, len(lines)) if lines[n].startswith(b"M  END")]
    if not ends:
        raise _Damage("it ends with no 'M  END' line, so the file may be cut short", len(lines) - 1)
    if len(ends) > 1:
        raise _Damage("another molecule follows with no '$$$$' line between them", ends[0])
    title = lines[counts - _HEADER_LINES] if counts >= _HEADER_LINES else b""
    parse = _parse_v3000 if b"V3000" in lines[counts] else _parse_v2000
    return _Molecule(title, *parse(lines[: ends[0]], counts))


def _parse_v2000(lines: list[bytes], counts: int) -> tuple[list[bytes], list[int]]:
    """Fields are three columns wide, and run together from atom 100."""
    try:
        n_atoms, n_bonds = int(lines[counts][:3]), int(lines[counts][3:6])
    except (ValueError, IndexError):
        raise _Damage("it needs the numbers of atoms and bonds here", counts) from None
    first_bond = counts + 1 + n_atoms
    if min(n_atoms, n_bonds) < 0 or first_bond + n_bonds > len(lines):
        raise _Damage(f"it lacks the lines for {n_atoms} atoms and {n_bonds} bonds", counts)
    for number in range(counts + 1, first_bond):
        if lines[number][30:31] != b" " or not lines[number][31:34].strip(b" .0123456789"):
            _refuse(lines, number, "an atom with its symbol in column 32")
    bonds: list[int] = []
    for number in range(first_bond, first_bond + n_bonds):
        line = lines[number]
        try:
            first, second, kind = int(line[:3]), int(line[3:6]), int(line[6:9])
        except ValueError:
            _refuse(lines, number, "a bond")
        if not (0 < first <= n_atoms and 0 < second <= n_atoms):
            _refuse(lines, number, f"a bond between two of its {n_atoms} atoms")
        bonds += first, second, kind
    after = first_bond + n_bonds
    if after < len(lines) and lines[after].replace(b" ", b"").isdigit():
        raise _Damage(f"it has more bonds than the {n_bonds} that it announces", after)
    return [line[31:34] for line in lines[counts + 1 : first_bond]], bonds


def _parse_v3000(lines: list[bytes], counts: int) -> tuple[list[bytes], list[int]]:
    """Fields are separated by blanks, atoms have ids, and a line that ends in - goes on."""
    atoms: dict[bytes, int] = {}
    elements, bonds = [], []
    section, text, announced = b"", bytearray(), None
    for number in range(counts + 1, len(lines)):
        text += lines[number].removeprefix(b"M  V30 ").rstrip()
        if text.endswith(b"-"):
            text.pop()
            continue
        fields, text = bytes(text).split() or [b""], bytearray()
        try:
            if fields[0] in (b"BEGIN", b"END"):
                if fields == [b"END", b"CTAB"]:  # Templates and R-groups after it are not atoms.
                    break
                section = fields[1] if fields[0] == b"BEGIN" else b""
            elif fields[0] == b"COUNTS":
                announced = int(fields[1]), int(fields[2])
            elif section == b"ATOM":
                if len(fields[1]) > _LONGEST_SYMBOL:
                    raise _Damage(f"an atom's symbol has over {_LONGEST_SYMBOL} letters", number)
                elements.append(fields[1])
                atoms[fields[0]] = len(elements)
            elif section == b"BOND":
                bonds += [atoms[fields[2]], atoms[fields[3]], int(np.int16(int(fields[1])))]
        except (ValueError, IndexError, KeyError, OverflowError):
            _refuse(lines, number, "an atom, or a bond between two of them")
    if announced != (len(atoms), len(bonds) // 3):
        found = f"{len(atoms)} atoms and {len(bonds) // 3} bonds"
        raise _Damage(f"it has {found}, which no COUNTS line announces", counts)
    return elements, bonds


def _refuse(lines: list[bytes], number: int, expected: str) -> NoReturn:
    raise _Damage(f"{lines[number].decode()[:40]!r} is not {expected}", number) from None
