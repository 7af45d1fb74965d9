import gzip

import numpy as np
import pandas as pd
import pytest

from shoal import InputError
from shoal.pipeline.io.tables import write_table
from shoal.tasks.decoding import word_error_rate
from shoal.tasks.decoding.io.transcripts import read_hotwords, read_lexicon, read_truths

TRUTHS = {"NA": "", "007": 'ÉTÉ, "SO"; NO', "a b": "NA"}
HOTWORDS = {"new york": 3.0, "été": 7.5, "los angeles": -1.0}


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        path = tmp_path / name
        if name.endswith(".xlsx"):
            pd.DataFrame(content).to_excel(path, header=False, index=False)
        elif name.endswith(".parquet"):
            pd.DataFrame(content[1:], columns=content[0]).to_parquet(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def forms(*cases):
    return pytest.mark.parametrize(("name", "content"), cases, ids=range(len(cases)))


PLAIN = 'NA\n007 ÉTÉ, "SO"; NO\na b\tNA\n'
CSV = 'NA,\n007,"ÉTÉ, ""SO""; NO"\na b,NA\n'


@forms(
    ("t.txt", PLAIN),
    ("t.txt", PLAIN.replace("\n", "\r\n\r\n").encode("cp1252")),
    ("t.txt.gz", gzip.compress(PLAIN.encode("utf-16"), mtime=0)),
    ("t.txt", CSV),
    ("t.csv", "\ufeffMy export,\n,\nUtterance ID,Text\n" + CSV),
    ("t.csv", 'sep=;\r\n"NA";""\r\n"007"; "ÉTÉ, ""SO""; NO";\r\n"a b";"NA"\r\n'),
    ("t.csv", 'NA,\n"007 ÉTÉ, ""SO""; NO",\na b,NA\n'),
    ("t.csv", 'text;speaker;id\n;1;NA\n"ÉTÉ, ""SO""; NO";2;007\nNA;3;a b\n'),
    ("t.xlsx", [*TRUTHS.items()]),
    ("t.xlsx", [("Text", "Id"), *((text, name) for name, text in TRUTHS.items())]),
    ("t.parquet", [("file", "words"), *TRUTHS.items()]),
)
def test_truths_however_they_are_saved(name, content, saved):
    assert read_truths(saved(name, content), list(TRUTHS)) == TRUTHS


def test_our_own_table_gives_its_truths_back(tmp_path):
    truths = {"-x": "=A1", "007": "'TIS"}
    frame = pd.DataFrame({"idx": list(truths), "hyp": "NO", "truth": list(truths.values())})
    write_table(frame, tmp_path / "hyp.tsv")
    assert read_truths(tmp_path / "hyp.tsv", list(truths)) == truths


@forms(
    ("h.txt", "new york\nété\t7.5\nlos angeles\t-1\n"),
    ("h.txt", "new york\t\r\nété\t7,5\r\nlos angeles\t-1\r\n".encode("utf-16")),
    ("h.csv", "new york,\nété,7.5\nlos angeles,-1\n"),
    ("h.csv", "Names;\nPhrase;Weight\nnew york;\nété;7,5\nlos angeles;-1\n".encode("latin-1")),
    ("h.txt", "sep=;\nnew york;\nété;7,5\nlos angeles;-1\n"),
    ("h.xlsx", [("new york", None), ("été", 7.5), ("los angeles", -1)]),
    ("h.parquet", [("phrase", "weight"), ("new york", None), ("été", 7.5), ("los angeles", -1)]),
)
def test_words_however_they_are_saved(name, content, saved):
    assert read_hotwords(saved(name, content), 3) == HOTWORDS
    assert read_lexicon(saved(name, content))[-3:] == ["new", "été", "los"]


def test_a_header_finds_hotwords_among_other_columns(saved):
    content = "weight,note,hotword\n,a,new york\n7.5,b,été\n-1,c,los angeles\n"
    assert read_hotwords(saved("h.csv", content), 3) == HOTWORDS


def test_a_curled_apostrophe_is_the_plain_one(texts):
    assert word_error_rate("IT’S", "IT'S") == 0
    assert texts([np.eye(4)[[1, 2, 3]]], list("_I'M"), lexicon=["i’m", "I"]) == ["I'M"]


def test_what_is_in_doubt_is_refused(saved):
    with pytest.raises(InputError, match="--decimal"):
        read_hotwords(saved("h.txt", "cat\t1,500\n"), 3)
    with pytest.raises(InputError, match="quotation mark"):
        read_truths(saved("t.csv", 'a,"ONE\nb,TWO\n'), ["a"])
    with pytest.raises(InputError, match=r"3 fields.*header"):
        read_truths(saved("t.txt", "a|1 CAT|ONE CAT\n"), ["a"])
