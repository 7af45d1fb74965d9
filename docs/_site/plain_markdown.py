"""Let the pages stay plain Markdown, by adding what Sphinx needs as it reads them."""

import re
from pathlib import Path

from pygments.lexers import TextLexer
from sphinx.application import Sphinx

_TITLED = re.compile(r'(?m)^( *)```(\w+) title="([^"]+)"$')
_UNSEEN = re.compile(r"(?ms)^<!--$.*?^-->$")
_PAGE_LINK = re.compile(r"\]\(([\w-]+)\.md\)")


def setup(app: Sphinx) -> dict[str, bool]:
    for language in ("output", "csv", "tsv"):
        app.add_lexer(language, TextLexer)
    app.connect("source-read", _rewrite)
    return {"parallel_read_safe": True}


def _rewrite(app: Sphinx, name: str, source: list[str]) -> None:
    text = _UNSEEN.sub(lambda unseen: "\n" * unseen[0].count("\n"), source[0])
    text = _TITLED.sub(r'\1```{code-block} \2\n\1:caption: "`\3`"\n', text)
    home = Path(app.srcdir, "index.md").read_text(encoding="utf-8")
    source[0] = "\n".join([text, *_navigation(home, name)])


def _navigation(home: str, name: str) -> list[str]:
    """Take the sidebar from the home page's tables: a row's first page holds its others."""
    trees = []
    for caption, section in re.findall(r"(?ms)^## (.*?)\n(.*?)(?=^## |\Z)", home):
        rows = [_PAGE_LINK.findall(row) for row in section.splitlines() if row.startswith("| [")]
        if name == "index" and rows:
            trees.append(_toctree([row[0] for row in rows], f":caption: {caption}"))
        trees += [_toctree(row[1:]) for row in rows if row[0] == name and row[1:]]
    if name == "reference":
        trees.append(_toctree(["reference/*"], ":glob:"))
    return trees


def _toctree(pages: list[str], *options: str) -> str:
    return "\n".join(["```{toctree}", ":hidden:", *options, "", *pages, "```"])
