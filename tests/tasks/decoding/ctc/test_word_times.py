import math
from itertools import groupby, product

import numpy as np
import pytest

from shoal.tasks import decoding
from tests.tasks.decoding.oracles import spoken

LETTERS = ["_", " ", *"ACEHT"]


def best(frames, labels=LETTERS, **settings):
    return decoding.ctc([frames], labels, word_times=True, **settings).compute(scheduler="sync")[0]


@pytest.mark.parametrize("beam_width", [1, 100])
def test_words_span_their_letters(beam_width):
    frames = spoken("_ _THH_EE_  _ CA_TT__ ", LETTERS, certainty=0.9)
    the, cat = best(frames, beam_width=beam_width).words
    assert (the[:3], cat[:3]) == (("THE", 3, 9), ("CAT", 14, 19))
    assert the.confidence == pytest.approx(0.9**3)
    assert best(frames, beam_width=beam_width, frame_rate=50).words[0][1:3] == (0.06, 0.18)


def test_word_pieces():
    labels = ["<blk>", "▁THE", "▁", "▁C", "AT"]
    frames = spoken(["<blk>", "▁THE", "▁THE", "▁", "AT", "▁", "▁C", "<blk>", "AT"], labels)
    spans = [word[:3] for word in best(frames, labels).words]
    assert spans == [("THE", 1, 3), ("AT", 4, 5), ("CAT", 6, 9)]


def test_a_faint_early_hint_is_not_the_start():
    frames = spoken("______A_", LETTERS, certainty=1)
    frames[0, [0, 2]] = 0.9, 0.1
    assert best(frames).words[0][:3] == ("A", 6, 7)


def test_every_text_is_timed_by_its_likeliest_path():
    rng, labels = np.random.default_rng(0), "_AB"
    for frames in rng.dirichlet([0.7] * 3, (10, 6)):
        paths = sorted(
            product(range(3), repeat=6), key=lambda path: math.prod(frames[range(6), path])
        )
        likeliest = {"".join(labels[k] for k, _ in groupby(path) if k): path for path in paths}
        found = best(frames, list(labels), n_best=None, label_cutoff=None, beam_threshold=None)
        for beam in found.beams:
            voiced = np.flatnonzero(likeliest[beam.text])
            expected = [(beam.text, voiced[0], voiced[-1] + 1)] if beam.text else []
            assert [word[:3] for word in beam.words] == expected


@pytest.mark.parametrize("settings", [{"beam_width": 1}, {"beam_width": 3}, {"label_cutoff": None}])
def test_times_are_ordered_in_noise(settings):
    frames = np.random.default_rng(0).normal(size=(2000, len(LETTERS))) * 2
    found = best(frames, **settings)
    assert [word.text for word in found.words] == found.text.split()
    assert all(0 < word.confidence <= 1 for word in found.words)
    times = np.array([word[1:3] for word in found.words]).ravel()
    assert (np.diff(times) > 0).all() and times[0] >= 0 and times[-1] <= 2000
