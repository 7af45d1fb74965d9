"""Sizes and files that factors and detection refuse before they fill the memory."""

import io
import random
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from scipy import sparse

from shoal import InputError
from shoal.tasks.factors import ALS
from tests.support import capped

SETUP = """
    import itertools
    import numpy as np, pandas as pd
    from scipy import sparse
    from shoal.tasks import detection
    from shoal.tasks.factors import ALS, recompute

    def one_cell(*shape):
        return sparse.coo_array(([1.0], ([0], [0])), shape)

    model = ALS.load("model.npz")
    one = pd.DataFrame({"video": [0], "start": 0, "end": 1, "label": 0, "score": 1})
    many = one.loc[[0] * 1_100_000]
"""
CAUSES = {
    "ALS(10**6).fit(one_cell(2, 2))": "factors must be at most 4,096",
    "ALS(cg_steps=10**30).fit(one_cell(2, 2))": "cg_steps must be at most",
    "ALS().fit(one_cell(2 * 10**9, 9))": "If its positions are ids",
    "ALS(4096, dtype='float64').fit(one_cell(9, 10**8))": "4,096 factors for each",
    "recompute(np.ones((1, 10**6)), [[1]], regularization=1)": "at most 4,096",
    "model.recommend(n=10**12)": "n must be at most",
    "model.similar_items(n=10**12)": "n must be at most",
    "ALS.load('claims.npz')": "too short for its shape",
    "detection.evaluate(one, one, itertools.repeat(0.5))": "1,000 thresholds",
    "detection.evaluate(one, many, np.linspace(0.1, 1, 1000))": "fewer thresholds",
    "detection.read('deep.json')": "ActivityNet's JSON",
}


@pytest.mark.slow
def test_what_would_explode_is_refused(model, tmp_path):
    model.save(tmp_path / "model.npz")
    claim = {"descr": "|u1", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(header := io.BytesIO(), claim)
    with zipfile.ZipFile(tmp_path / "claims.npz", "w") as archive:
        archive.writestr("header.npy", header.getvalue())
    (tmp_path / "deep.json").write_text("[" * 10**6)
    messages = dict(zip(CAUSES, capped(tmp_path, SETUP, *CAUSES), strict=True))
    assert {call: text for call, text in messages.items() if CAUSES[call] not in text} == {}


def test_blocks_that_lie_outside_their_matrix_are_refused():
    matrix = sparse.bsr_array(np.ones((4, 4)), blocksize=(2, 2))
    matrix.indptr[1] = 10**6
    with pytest.raises(InputError, match="not a valid sparse matrix"):
        ALS(2).fit(matrix)


def test_a_damaged_model_is_refused_or_is_the_same_model(labelled, tmp_path):
    labelled.save(path := tmp_path / "model")
    rng, whole = random.Random(0), path.read_bytes()
    for _ in range(200):
        content = bytearray(whole)
        content[rng.randrange(len(whole))] = rng.randrange(256)
        path.write_bytes(content)
        with suppress(InputError):
            assert ALS.load(path).user_factors_.identical(labelled.user_factors_)
