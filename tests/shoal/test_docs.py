import re

import pytest

from tests.support import ROOT, run_script

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text())


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page, tmp_path):
    output, _ = run_script(tmp_path, "\n".join([*examples(page), "print('the end')"]))
    assert output.endswith("the end\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_docstring_examples_hold():
    import doctest
    import importlib
    import pkgutil

    import shoal

    names = [
        m.name for m in pkgutil.walk_packages(shoal.__path__, "shoal.") if "__main__" not in m.name
    ]
    outcomes = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(outcome.attempted for outcome in outcomes) > 0
    assert sum(outcome.failed for outcome in outcomes) == 0
