"""The pages of the manual that need Slurm, PyTorch or speech models, with all their blocks."""

import pytest

from tests.s3 import s3_server  # noqa: F401
from tests.shoal.pages import PAGES, empty_s3_for, needs, run_page


@pytest.mark.parametrize("page", [*filter(needs, PAGES)], ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page, tmp_path, request):
    if "slurm" in needs(page):
        request.getfixturevalue("slurm")
    if "speech" in needs(page):
        for path in (request.getfixturevalue("data") / "speech").iterdir():
            (tmp_path / path.name).symlink_to(path)
    empty_s3_for(page, request)
    run_page(page, tmp_path, system=True)
