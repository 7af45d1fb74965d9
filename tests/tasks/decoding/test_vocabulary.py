import json
from types import SimpleNamespace

import numpy as np
import pytest

from shoal import InputError
from shoal.tasks import decoding
from tests.tasks.decoding.oracles import spoken

both_searches = pytest.mark.parametrize("beam_width", [1, 100])


@both_searches
@pytest.mark.parametrize(
    ("columns", "labels", "blank"),
    [
        ("_AB", ["_", "A", "B"], None),
        ("_AB", ["-", "A", "B"], None),
        ("_AB", {"B": 2, "A": 1}, None),
        ("_AB", {0: "<blk>", 1: "A", 2: "B"}, None),
        ("A_B", ["A", "", "B"], None),
        ("A_B", {"A": 0, "B": 2, "[PAD]": 1}, None),
        ("A_B", ["A", "x", "B"], 1),
        ("A_B", ["A", "x", "B"], "x"),
        ("AB_", ["A", "B", "x"], -1),
        ("AB_", ["A", "B"], None),
        ("AB_", ["A", "B"], 2),
        ("AB_", ["A", "B"], -1),
        ("AB-_", ["A", "B", "-"], None),
        ("pAB_", ["<pad>", "A", "B"], 3),
    ],
)
def test_blank_anywhere(columns, labels, blank, beam_width, texts):
    frames = spoken("A_AB", columns)
    assert texts([frames], labels, blank=blank, beam_width=beam_width) == ["AAB"]


@both_searches
def test_explicit_blank_makes_pad_ordinary(beam_width, texts):
    labels = ["<pad>", "A", "B"]
    frames = spoken(["A", "B", "A", "<pad>"], labels)
    assert texts([frames], labels, blank=2, beam_width=beam_width) == ["AA<pad>"]
    assert texts([frames], labels, beam_width=beam_width) == ["ABA"]


@both_searches
@pytest.mark.parametrize(
    "path",
    [
        "| THE | _ | C AT |",
        "<s> THE <space> C <unk> AT </s>",
        "▁THE ▁C AT",
        "▁THE ▁ ▁C AT",
        "▁THE ▁⁇▁ C AT",
        "THE ▁ C AT",
        "ĠTHE Ġ ĠC AT Ċ",
        "▁THE <0x20> <0x43> AT",
        "[CLS] THE C ##AT [SEP]",
    ],
)
def test_words_are_separated_once(path, beam_width, texts):
    labels = sorted({"_", *path.split()})
    assert texts([spoken(path.split(), labels)], labels, beam_width=beam_width) == ["THE CAT"]


def test_separator_can_be_given_and_a_space_outranks_a_bar(texts):
    labels = ["_", "A", "/", "|"]
    frames = spoken("A/A|A", labels)
    assert texts([frames], labels) == ["A/A A"]
    assert texts([frames], labels, separator="/") == ["A A|A"]
    assert texts([frames], ["_", "A", " ", "|"]) == ["A A|A"]


@pytest.mark.parametrize("piece", ["_THE", "THE</w>", "TH@@", "THE▁", "▁A▁B", "A B"])
def test_other_word_pieces_are_refused(piece):
    with pytest.raises(InputError, match=piece):
        decoding.ctc([np.eye(3)], ["_", "A", piece])


@both_searches
@pytest.mark.parametrize("path", ["Ġa Ġcaf Ã ©", "▁a ▁caf <0xC3> <0xA9>"])
def test_bytes_join_into_characters(path, beam_width, texts):
    labels = ["<pad>", *path.split()]
    frames = spoken(path.split(), labels)
    assert texts([frames, frames[:3]], labels, beam_width=beam_width) == ["a café", "a caf\ufffd"]


@pytest.mark.filterwarnings("ignore:The labels can spell most words of lm only byte by byte")
def test_a_model_and_hotwords_see_through_bytes(texts, model):
    labels = ["<pad>", "Ġcaf", "Ã", "©", "¨"]
    frames = spoken(labels[1:4], labels)
    frames[2] = [0, 0, 0, 0.3, 0.7]
    assert texts([frames], labels) == ["cafè"]
    assert texts([frames], labels, lm=model("café")) == ["café"]
    assert texts([frames], labels, hotwords=["café"]) == ["café"]


class Tokenizer:
    """What a Hugging Face tokenizer shows: its own special tokens, some beyond the model's."""

    pad_token, word_delimiter_token = "PAD", "/"
    all_special_tokens = ("PAD", "UNKNOWN", "<s>", "</s>")

    def get_vocab(self):
        return {"A": 0, "/": 1, "_": 2, "UNKNOWN": 3, "PAD": 4, "<s>": 5, "</s>": 6}


def test_a_tokenizer_or_a_processor_names_its_own_roles(texts):
    frames = np.eye(5)[[0, 4, 0, 1, 3, 2]]
    assert texts([frames], Tokenizer()) == ["AA _"]
    assert texts([frames], SimpleNamespace(tokenizer=Tokenizer())) == ["AA _"]


def test_a_saved_tokenizers_folder(tmp_path, texts):
    (tmp_path / "vocab.json").write_text(json.dumps({"A": 0, "[PAD]": 1}))
    (tmp_path / "added_tokens.json").write_text(json.dumps({"<s>": 2, "</s>": 3}))
    assert texts([np.eye(4)[[0, 1, 0, 3]]], tmp_path) == ["AA"]


def test_an_underscore_among_pieces_is_text_if_a_column_is_left_for_the_blank(texts):
    assert texts([np.eye(4)[[0, 1, 3, 1, 2]]], ["▁A", "_", "B"]) == ["A__B"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_vocabulary_file(encoding, tmp_path, texts):
    path = tmp_path / "vocab.json"
    path.write_text(json.dumps({"é": 1, "<pad>": 0}, ensure_ascii=False), encoding=encoding)
    assert texts([np.eye(2)], path) == ["é"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("A\nB\n", "as JSON"),
        ("[" * 100_000, "as JSON"),
        ("3", "must be a list"),
        ("[]", "is empty"),
        ("{}", "is empty"),
        ('["_", 1]', "label 1 must be text"),
        ('["<pad>", "|"]', "no label that is text"),
        ('{"A": 0, "A": 1}', "'A' twice"),
        ('{"A": 0, "B": 0}', "column 0 to both"),
        ('{"<pad>": 0, "B": 2}', "no label for column 1"),
        ('{"A": 0, "B": 9000000000}', "no label for column 1"),
        ('{"eng": {"A": 0}, "B": 1}', "'eng' has"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_vocabulary_names_the_file(content, message, tmp_path):
    (tmp_path / "vocab.json").write_text(content)
    with pytest.raises(InputError, match=rf"vocab\.json.*{message}"):
        decoding.ctc([np.eye(2)], tmp_path / "vocab.json")


@pytest.mark.parametrize(
    "setting", [{"blank": 4}, {"blank": -4}, {"blank": "Z"}, {"separator": 3}, {"separator": 0}]
)
def test_bad_blank_or_separator(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        decoding.ctc([np.eye(3)], ["_", "A", "B"], **setting)
