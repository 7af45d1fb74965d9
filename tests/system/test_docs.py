"""The pages of the manual that need Slurm, PyTorch or speech models, with all their blocks."""

from pathlib import Path

import pytest

from tests.s3 import s3_server  # noqa: F401
from tests.shoal.pages import PAGES, empty_s3_for, needs, run_page


@pytest.mark.parametrize("page", [*filter(needs, PAGES)], ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page, tmp_path, request):
    if "slurm" in needs(page):
        request.getfixturevalue("slurm")
    if "speech" in needs(page):
        # Copies, since a page that writes a file of the same name would write through a link.
        speech = request.getfixturevalue("data") / "speech"
        for path in filter(Path.is_file, speech.rglob("*")):
            copy = tmp_path / path.relative_to(speech)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(path.read_bytes())
    empty_s3_for(page, request)
    run_page(page, tmp_path, system=True)
