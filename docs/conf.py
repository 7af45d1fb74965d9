"""Sphinx's settings for the manual, which `make docs` builds."""

import sys
from pathlib import Path

import shoal

sys.path.insert(0, str(Path(__file__).parent / "_site"))

project = "shoal"
release = shoal.__version__
copyright = "2026, The shoal developers"

extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "plain_markdown",
    "reference",
]
exclude_patterns = ["_site"]

myst_heading_anchors = 4
smartquotes = False  # They would turn --flag into a dash.
highlight_language = "text"

default_role = "literal"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
add_module_names = False
napoleon_google_docstring = False
# Sphinx's own fields lose the underscore of `loss_`, and garble an entry with several names.
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = False
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"shoal {release}"
html_static_path = ["_site/static"]
html_css_files = ["shoal.css"]
html_copy_source = False
html_show_search_summary = False  # A page opened as a file may not fetch the others.
