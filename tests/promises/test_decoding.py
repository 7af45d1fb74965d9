"""A word model that the first release saved. Never write the stored file again."""

from pathlib import Path

import numpy as np
import pytest

from shoal.tasks import decoding
from tests.tasks.decoding.oracles import sentence_log10

STORED = Path(__file__).parent / "stored" / "decoding"
NGRAMS = {
    ("<s>",): (-99, -0.5),
    ("</s>",): (-1, 0),
    ("<unk>",): (-3, 0),
    ("A",): (-0.25, -0.125),
    ("ÉTÉ",): (-2, -0.375),
    ("<s>", "A"): (-0.5, -0.25),
    ("A", "ÉTÉ"): (-0.75, -1.5),
    ("<s>", "A", "ÉTÉ"): (-0.0625, 0),
}


@pytest.mark.parametrize("mmap", [True, False])
def test_a_saved_model_opens_and_decodes(mmap):
    lm = decoding.NgramModel.load(STORED / "words.lm", mmap=mmap)
    assert lm.counts == (5, 2, 1) and "ÉTÉ" in lm and "ÉT" not in lm
    for sentence in ("", "A", "ÉTÉ A ÉTÉ", "A ÉTÉ A", "A X"):
        assert lm.score(sentence) == sentence_log10(NGRAMS, sentence.split(), True, True)
    frames = np.eye(5)[[2, 1, 3, 4, 3]]
    frames[3] = [0, 0, 0.6, 0, 0.4]
    for settings in ({"lm": lm}, {"lexicon": lm}):
        (found,) = decoding.ctc([frames], list("_ AÉT"), **settings).compute(scheduler="sync")
        assert found.text == "A ÉTÉ"
