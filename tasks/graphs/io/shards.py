"""An edge list in several files, each of which may have its own header and comments."""

import os

import pandas as pd

from shoal._errors import InputError
from shoal.pipeline.io.compression import is_zip
from shoal.pipeline.io.tables import is_binary_table, is_json_lines, is_typed, read_table
from shoal.pipeline.io.tables.files import unzipped
from shoal.pipeline.io.text import to_utf8
from shoal.tasks.graphs.io.edge_list import parse_edges, parse_sheet, sheet_as_text
from shoal.tasks.graphs.io.matrix_market import is_matrix_market
from shoal.tasks.graphs.io.preambles import TOP_BYTES, check_preamble
from shoal.tasks.graphs.io.sdf import is_sdf


def read_shards(
    source: str | os.PathLike[str], directed: bool | None, header: bool | None
) -> pd.DataFrame:
    """Return the edges of all the files as one table."""
    by_weights: dict[bool, str] = {}

    def parse(content: bytes, url: str) -> pd.DataFrame | None:
        is_sheet = is_zip(content := unzipped(content, url))
        if not is_sheet and (is_binary_table(content) or is_json_lines(content, url)):
            return None
        text = sheet_as_text(content, url) if is_sheet else to_utf8(content, url)
        if is_matrix_market(text) or is_sdf(text):
            raise InputError(f"{url} is no edge list, so it cannot be joined to others. Name it.")
        edges = (parse_sheet if is_sheet else parse_edges)(text, url, header)
        check_preamble(text[:TOP_BYTES], edges, url, directed, header)
        by_weights.setdefault(edges.weights is not None, url)
        ends = {"source": edges.nodes[edges.sources], "target": edges.nodes[edges.targets]}
        return pd.DataFrame(ends if edges.weights is None else {**ends, "weight": edges.weights})

    table = read_table(source, parse=parse)
    if is_typed(table):
        return table
    if len(by_weights) > 1:
        raise InputError(f"{by_weights[True]} has weights, and {by_weights[False]} has none.")
    table = table[["source", "target", *["weight"] * (True in by_weights)]]
    # As in one file, all ids are text if some are.
    return (
        table if table["source"].dtype.kind == "i" else table.astype({"source": str, "target": str})
    )
