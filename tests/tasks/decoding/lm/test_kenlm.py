"""KenLM's binary files. `stored/make.py` built them, and recorded KenLM's own scores."""

import gzip
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from shoal import CheckpointError, InputError
from shoal.tasks import decoding
from shoal.tasks.decoding import NgramModel

STORED = Path(__file__).parents[1] / "stored"
SCORES = json.loads((STORED / "kenlm_scores.json").read_text(encoding="utf-8"))
WORDS = ["A", "B", "AB", "ÉTÉ_PAR_ÉTÉ"]
EXACT = ["probing", "rest", "trie", "compressed"]
ALL = [*EXACT, "quantised", "quantised-compressed"]


def check_scores(lm, name):
    assert [*map(lm.score, SCORES["sentences"])] == pytest.approx(SCORES[name], abs=2e-4)


def beams(lm, scheduler="sync"):
    """The beam is narrow, so the suffixes that KenLM adds must not change which histories merge."""
    emissions = np.random.default_rng(0).dirichlet([0.5] * 4, (20, 60))
    job = decoding.ctc(emissions, ["_", "|", "A", "B"], lm=lm, beam_width=12, n_best=2)
    found = [beam for each in job.compute(scheduler=scheduler) for beam in each.beams]
    return [(beam.text, pytest.approx(beam.score, abs=1e-4)) for beam in found]


@pytest.mark.parametrize("name", ALL)
def test_scores_equal_kenlm_however_the_model_travels(name, tmp_path):
    path = STORED / f"{name}.bin"
    (tmp_path / "packed.gz").write_bytes(gzip.compress(path.read_bytes()))
    NgramModel.load(path).save(tmp_path / "saved")
    for file in (path, tmp_path / "packed.gz", tmp_path / "saved"):
        for mmap in (True, False):
            lm = NgramModel.load(file, mmap=mmap)
            check_scores(lm, name)
            check_scores(pickle.loads(pickle.dumps(lm)), name)
            assert lm.order == 4 and all(word in lm for word in WORDS) and "ÉTÉ" not in lm


@pytest.mark.parametrize("name", EXACT)
def test_a_binary_decodes_as_its_arpa_file_does(name):
    assert beams(STORED / f"{name}.bin") == beams(STORED / "words.arpa")


def test_workers_map_hash_tables_by_their_path(cluster, tmp_path):
    lm = NgramModel.load(path := shutil.copy(STORED / "probing.bin", tmp_path))
    assert beams(lm, cluster) == beams(STORED / "words.arpa")
    sent = pickle.dumps(lm)
    assert len(sent) < 1000
    NgramModel.load(STORED / "rest.bin").save(path)
    with pytest.raises(InputError, match="has changed"):
        pickle.loads(sent)


@pytest.mark.parametrize("name", ["wordless-probing", "wordless-trie"])
def test_a_file_without_its_words_needs_a_list_of_them(name, tmp_path):
    path = shutil.copy(STORED / f"{name}.bin", tmp_path)
    with pytest.raises(InputError, match=r"without the spellings.*unigrams\.txt"):
        NgramModel.load(path)
    with pytest.raises(InputError, match="None of the words"):
        NgramModel.load(path, words=["a"])
    with pytest.warns(UserWarning, match="lacks 1 of the model's 7"):
        assert "AB" not in NgramModel.load(path, words=["A", "B", WORDS[3]])
    NgramModel.load(path, words=[*WORDS, "OTHER"]).save(tmp_path / "saved")
    check_scores(NgramModel.load(tmp_path / "saved"), name)
    (tmp_path / "unigrams.txt").write_text("\n".join(WORDS), encoding="utf-8")
    check_scores(pickle.loads(pickle.dumps(NgramModel.load(path))), name)


@pytest.mark.parametrize("name", ALL)
def test_a_file_that_is_cut_short_is_refused(name, tmp_path):
    content, path = (STORED / f"{name}.bin").read_bytes(), tmp_path / "cut.bin"
    for size in [*range(8, len(content), 97), *range(len(content) - 45, len(content))]:
        path.write_bytes(content[:size])
        with pytest.raises(InputError, match=r"cut\.bin is a KenLM binary file .* cut short"):
            NgramModel.load(path, mmap=False)


@pytest.mark.parametrize("name", ["probing", "trie", "quantised-compressed"])
def test_damage_is_refused_or_gives_finite_scores(name, tmp_path):
    """The format has no checksum, so a changed weight cannot be told from a true one."""
    content, path = (STORED / f"{name}.bin").read_bytes(), tmp_path / "damaged.bin"
    for position in [*range(88, 200), *range(200, len(content), 41)]:
        path.write_bytes(content[:position] + b"\xff" + content[position + 1 :])
        try:
            lm = NgramModel.load(path, mmap=False)
        except InputError as error:
            assert "damaged.bin" in str(error)
        else:
            assert np.isfinite([*map(lm.score, SCORES["sentences"])]).all()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [(b"version 5", b"version 4", "version of KenLM"), (b"format ver", b"incomplete", "finish")],
)
def test_other_versions_and_unfinished_builds_are_named(old, new, message, tmp_path):
    (tmp_path / "lm.bin").write_bytes((STORED / "trie.bin").read_bytes().replace(old, new))
    with pytest.raises(InputError, match=message):
        NgramModel.load(tmp_path / "lm.bin")


def test_a_binary_file_of_another_kind_is_named():
    with pytest.raises(InputError, match=r"pieces\.model is not an ARPA file, a KenLM binary"):
        NgramModel.load(STORED / "pieces.model")


def test_a_hugging_face_folder_stands_for_its_one_model(tmp_path):
    (folder := tmp_path / "language_model").mkdir()
    with pytest.raises(InputError, match="holds no ARPA file"):
        NgramModel.load(tmp_path)
    (folder / "trie.bin.gz").write_bytes(gzip.compress((STORED / "trie.bin").read_bytes()))
    (folder / "._words.arpa").write_bytes(b"\0\5")
    (folder / "attrs.json").write_text("{}")
    for path in (tmp_path, folder):
        check_scores(NgramModel.load(path), "trie")
    shutil.copy(STORED / "words.arpa", folder)
    with pytest.raises(InputError, match=r"several models: trie\.bin\.gz, words\.arpa"):
        NgramModel.load(tmp_path)


def test_a_git_lfs_pointer_is_named(tmp_path):
    (path := tmp_path / "5gram.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    for given in ({"lm": path}, {"lm": tmp_path}, {"labels": path}):
        with pytest.raises(InputError, match=r"5gram\.bin is a Git LFS pointer"):
            decoding.ctc([np.eye(2)], **{"labels": ["_", "A"]} | given)


@pytest.mark.parametrize("name", ["probing.bin", "words.arpa"])
def test_a_checkpoint_knows_a_model_by_its_content(name, tmp_path):
    def decode(lm):
        job = decoding.ctc([np.eye(4)], ["_", "|", "A", "B"], lm=lm)
        return job.compute(scheduler="sync", checkpoint=tmp_path / "run")

    first, moved = decode(STORED / name), shutil.copy(STORED / name, tmp_path)
    NgramModel.load(moved).save(tmp_path / "saved")
    for lm in (moved, NgramModel.load(moved, mmap=False), tmp_path / "saved"):
        assert decode(lm) == first
    with pytest.raises(CheckpointError):
        decode(STORED / "quantised.bin" if name == "words.arpa" else STORED / "rest.bin")
