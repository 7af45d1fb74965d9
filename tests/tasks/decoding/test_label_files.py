"""Labels in the files that toolkits save. `stored/make.py` made those that are not written here."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from shoal import InputError
from shoal.tasks import decoding

STORED = Path(__file__).parent / "stored"
COLUMNS = json.loads((STORED / "columns.json").read_text())
LANGUAGES = {"eng": {"<pad>": 0, "a": 1, "b": 2}, "fra": {"<pad>": 0, "é": 1, "à": 2}}


def with_last_blank(columns, labels):
    return np.eye(labels + 1)[[each for column in columns for each in (column, labels)]]


@pytest.mark.parametrize(
    "name", ["pieces.model", "pieces.vocab", "bpe.json", "unigram.json", "wordpiece.json"]
)
def test_a_tokenizers_own_encoding_is_decoded(name, texts):
    frames = with_last_blank(COLUMNS[name], COLUMNS.get(f"{name} size", 26))
    assert texts([frames], STORED / name) == ["a cat ate the café"]


def test_objects_of_sentencepiece_and_tokenizers(texts):
    processor = SimpleNamespace(serialized_model_proto=(STORED / "pieces.model").read_bytes)
    frames = with_last_blank([1, *COLUMNS["pieces.model"], 0, 2], 26)
    assert texts([frames], processor) == ["a cat ate the café"]
    assert texts([frames], SimpleNamespace(tokenizer=processor)) == ["a cat ate the café"]
    whole = SimpleNamespace(to_str=lambda: (STORED / "unigram.json").read_text("utf-8"))
    frames = with_last_blank(COLUMNS["unigram.json"], COLUMNS["unigram.json size"])
    assert texts([frames], whole) == ["a cat ate the café"]


def test_a_sentencepiece_model_that_is_cut_short_is_refused(tmp_path):
    for size in (20, 100, 201, 300):
        (tmp_path / "cut.model").write_bytes((STORED / "pieces.model").read_bytes()[:size])
        with pytest.raises(InputError, match=r"cut\.model is a SentencePiece model .* cut short"):
            decoding.ctc([np.eye(27)], tmp_path / "cut.model")


@pytest.mark.parametrize("saved", [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
@pytest.mark.parametrize(
    "content",
    [
        "<blank>\n|\né\n7\n",
        "[PAD]\n \né\n7",
        "-\n<space> \né\t\n7\n\n\n",
        "<blk> 0\n▁ 1\né 2\n7 3\n#0 4\n#1 5\n",
        "7\t3\né\t2\n|\t1\n<blank>\t0\n",
        "<blk> 0\n  1\né 2\n7 3\n",
        "<blk> 0\n1\né 2\n\n7 3\n",
        " <space> 1\n é 2\n7 3\n",
        "<eps> 0\n<blank> 1\n▁ 2\né 3\n7 4\n<sos/eos> 5\n#0 6\n",
        "<blank> 0\n▁ 1\né 2\n7 3\n<sos/eos> 4\n<sos/eos> 5\n",
        "<blank>\n|\n é\n7\n",
        "0 <blank>\n1 |\n2 é\n3 7\n",
    ],
)
def test_lists_of_tokens(content, saved, tmp_path, texts):
    (tmp_path / "tokens.txt").write_text(content, encoding=saved[0], newline=saved[1])
    frames = np.eye(4)[[2, 0, 2, 1, 3]]
    assert texts([frames], tmp_path / "tokens.txt") == texts([frames], tmp_path) == ["éé 7"]


@pytest.mark.parametrize("line", ["{0}\n", "{0} {1}\n", "{1} {0}\n"])
def test_a_space_before_a_piece_starts_a_word(line, tmp_path, texts):
    labels = ["<blk>", " the", " cat", "s", "the", "|"]
    (tmp_path / "units.txt").write_text("".join(map(line.format, labels, range(6))))
    (tmp_path / "tokens.txt").write_text("WeNet's graph has this one.")
    assert texts([np.eye(6)[[1, 2, 3]]], tmp_path) == ["the cats"]


def test_a_tokenizer_of_whole_words_separates_them(tmp_path, texts):
    def decode(*tokens, decoder=None):
        model = {"type": "WordLevel", "vocab": {x: n for n, x in enumerate(["<pad>", *tokens])}}
        (tmp_path / "tokenizer.json").write_text(json.dumps({"model": model, "decoder": decoder}))
        return texts([np.eye(1 + len(tokens))], tmp_path)[0]

    assert decode("turn", "left") == "turn left"
    assert decode("a", "b", "|", "c") == "ab c"
    assert decode("a", "b", decoder={"type": "Fuse"}) == "ab"
    backend = SimpleNamespace(model=type("WordLevel", (), {})(), decoder=None)
    wrapper = SimpleNamespace(get_vocab=lambda: ["<pad>", "go", "on"], backend_tokenizer=backend)
    assert texts([np.eye(3)], wrapper) == ["go on"]


def test_fairseq_lists_counts_and_leaves_out_its_first_labels(tmp_path, texts):
    (tmp_path / "dict.ltr.txt").write_text("| 94802\nE 51860\nT 38431\n")
    assert texts([np.eye(7)[[6, 5, 0, 5, 4, 6]]], tmp_path / "dict.ltr.txt") == ["TEE T"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("<blk>,0\nA,1\nB,2\n", "looks like CSV"),
        ("<blk>\n|\nA\n  \n", "line 4 is only white space"),
        ("<blk>\nA\n\nB\n", "line 3 is empty"),
        ("<blk>\nA\nA\n", "lists 'A' twice"),
        ("<blk> 0\nA 1\nB\n", "line 3: 'B' is not a token and a number"),
        ("<blk> 0\nA 1\nB 1\n", "column 1 to both 'A' and 'B'"),
        ("<blk> 0\nA 1\nB 5\n", "no label for column 2"),
    ],
)
def test_a_bad_list_names_its_fault(content, message, tmp_path):
    (tmp_path / "tokens.txt").write_text(content)
    with pytest.raises(InputError, match=rf"tokens\.txt.*{message}"):
        decoding.ctc([np.eye(3)], tmp_path / "tokens.txt")


def test_labels_nested_by_language(tmp_path, texts):
    (tmp_path / "vocab.json").write_text(json.dumps(LANGUAGES))
    for labels in (LANGUAGES, tmp_path):
        assert texts([np.eye(3)], labels, language="fra") == ["éà"]
        with pytest.raises(InputError, match=r"several languages\. Set language .* eng, fra"):
            texts([np.eye(3)], labels)
        with pytest.raises(InputError, match=r"none for 'fr'\. Set language to one of fra, eng"):
            texts([np.eye(3)], labels, language="fr")
    assert texts([np.eye(3)], {"eng": LANGUAGES["eng"]}) == ["ab"]
    with pytest.raises(InputError, match="not divided by language"):
        texts([np.eye(3)], LANGUAGES["eng"], language="eng")


def test_the_saved_language_is_the_default_and_keeps_its_added_tokens_to_itself(tmp_path, texts):
    (tmp_path / "vocab.json").write_text(json.dumps(LANGUAGES))
    config = {"target_lang": "eng", "added_tokens_decoder": {"1": {"content": "a"}}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    assert texts([np.eye(3)], tmp_path) == ["ab"]
    assert texts([np.eye(3)], tmp_path, language="fra") == ["éà"]
