"""The apostrophe that stops a spreadsheet from running text as a formula."""

import re
from typing import Any

import pyarrow.compute as pc

from shoal.pipeline.io.tables.numbers import NUMBER, looks_numeric

#: Text that already looks escaped is escaped again, so that reading can always remove one.
_FORMULA = r"'*[ \n]*[=+\-@\t\r]"
_is_formula = re.compile(_FORMULA).match


def escaped(text: str) -> str:
    """Return one cell's text as it is safe to write."""
    if not _is_formula(text) or re.fullmatch(NUMBER, text):
        return text
    # With a letter, -A$1 names a cell.
    return text if re.fullmatch("-[^A-Za-z]*", text) and looks_numeric(text) else f"'{text}"


def restored(column: Any) -> Any:
    """Undo `escaped` in an Arrow column."""
    if not pc.any(pc.starts_with(column, "'")).as_py():
        return column
    return pc.replace_substring_regex(column, f"^'({_FORMULA})", r"\1", max_replacements=1)
