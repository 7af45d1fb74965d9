"""No file is misread: each reader gives what the file says, or says what is in the way."""

import io
import json
import warnings
from decimal import Decimal
from functools import partial
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from shoal import InputError
from shoal.cli import every_command, main
from shoal.cli.pairs import options_from
from shoal.pipeline.io.tables import read_table
from shoal.pipeline.io.text import read_text
from shoal.tasks import decoding, graphs
from shoal.tasks.decoding.io.transcripts import read_hotwords, read_transcripts
from shoal.tasks.graphs.io import numeric_edge_list

LONG = 2**60 + 1


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(content, name="file"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


# Encodings.

READERS = {
    "table": ("id,word\n1,{}\n", lambda path: read_table(path).word[0]),
    "edge list": ("from,to\nann,{}\n", lambda path: graphs.read(path).nodes.drop("ann")[0]),
    "transcripts": ("u1 {}\n", lambda path: read_transcripts(path)["u1"]),
    "hotwords": ("{}\t5\n", lambda path: next(iter(read_hotwords(path, 1)))),
    "text": ("{}\n", lambda path: decoding.read_corpus(path, audio=False)[0].text),
}
FOREIGN = {
    "cp1251": "Москва",
    "koi8_r": "Иван Петров",
    "cp866": "Новосибирск",
    "cp1253": "Θεσσαλονίκη",
    "cp1256": "القاهرة",
    "shift_jis": "山田太郎",
    "gbk": "中华人民共和国",
    "euc_kr": "서울특별시",
}


@pytest.mark.parametrize("reader", READERS)
def test_text_in_another_encoding_is_refused_until_that_is_named(reader):
    form, read = READERS[reader]
    for encoding, word in FOREIGN.items():
        path = saved(form.format(word).encode(encoding))
        with pytest.raises(InputError, match="--encoding"):
            read(path)
        with dask.config.set({"shoal.tables.encoding": encoding}):
            assert read(path) == word


@pytest.mark.parametrize("reader", READERS)
def test_the_documented_encodings_need_no_flag(reader):
    form, read = READERS[reader]
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"):
        for word in ("José", "São Paulo", "Straße", "INFORMAÇÃO", "O’Neil", "£5", "25°C"):
            assert read(saved(form.format(word).encode(encoding))) == word


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_needs_no_byte_order_mark(encoding):
    for text in ("1 2\n2 3\n", "id,name\n1,José\n", "id,city\n1,Москва\n"):
        assert read_text(saved(text.encode(encoding))) == text


def test_one_odd_line_in_a_long_file_is_seen():
    rows = b"1234,Ann Smith,1.5\n" * 20_000
    for line in ("1,Иван Петров,2\n".encode("cp1251"), "1,José,2\n".encode() + b"2,Zo\xeb,3\n"):
        with pytest.raises(InputError, match="--encoding"):
            read_text(saved(rows + line + rows * 2))


def test_names_that_end_in_zero_bytes_are_not_taken_for_utf_16():
    with pytest.raises(InputError, match="not a text file"):
        read_text(saved(b"./data/a.csv\0./data/bb.csv\0./data/c.csv\0./data/dd.csv\0"))


def test_every_command_that_reads_text_takes_the_flag():
    names = {x.name for x in every_command() if any("--encoding" in p.opts for p in x.params)}
    assert names >= {"map", "exec", "link", "decode", "stats", "walks", "detect", "abx", "fit"}


@pytest.mark.parametrize("source", ["file", "-"])
def test_items_are_decoded_as_tables_are(source):
    def run(content, *flags):
        saved(content)
        arguments = ["map", "builtins:str", "--from", source, "--cluster", "sync", *flags]
        return CliRunner().invoke(main, arguments, input=content)

    content = "Москва\n".encode("cp1251")
    assert (refused := run(content)).exit_code == 2 and "--encoding" in refused.stderr
    for done in (run(content, "--encoding", "cp1251"), run("Москва\r\n".encode("utf-16"))):
        assert json.loads(done.stdout)["result"] == "Москва"


# Graphs.

SAYS_DIRECTED = [
    "# Directed graph (each unordered pair of nodes is saved once): Votes.txt\n1\t2\n2\t3\n",
    "% asym unweighted\n1 2\n2 3\n",
    "Source,Target,Type\n1,2,Directed\n2,3,Directed\n",
    "1 -> 2\n2 -> 3\n",
    pd.DataFrame({"Source": [1, 2], "Target": [2, 3], "Type": "Directed"}).to_parquet(),
]


@pytest.mark.parametrize("content", SAYS_DIRECTED, ids=range(5))
def test_a_file_that_says_it_is_directed_is_not_silently_undirected(content):
    with pytest.warns(UserWarning, match="--directed"):
        assert not graphs.read(saved(content)).directed
    with warnings.catch_warnings(action="error"):
        assert [graphs.read("file", x).directed for x in (True, False)] == [True, False]


@pytest.mark.filterwarnings("error")
def test_mirrored_arcs_or_an_undirected_file_need_no_word():
    for content in ("# Directed graph\n1 2\n2 1\n3 3\n", "# Undirected graph\n1 2\n"):
        assert graphs.read(saved(content)).n_edges == 1


def test_the_route_for_large_files_heeds_their_first_lines(monkeypatch):
    monkeypatch.setattr(numeric_edge_list, "_BLOCK_BYTES", 4096)
    rows = "".join(f"{n} {n + 1}\n" for n in range(1000))
    assert numeric_edge_list.read_plain(saved(f"# Directed graph\n{rows}"), None)
    with pytest.warns(UserWarning, match="--directed"):
        graphs.read("file")
    with pytest.raises(InputError, match=r"counts of nodes and edges.*--header"):
        graphs.read(saved(f"1001 1000\n{rows}"))
    assert [graphs.read("file", header=x).n_edges for x in (True, False)] == [1000, 1001]


def edges_that_pay(cell):
    table = pd.DataFrame({"fan": [1, 2], "idol": [2, 3], "paid": cell})
    table.to_excel(book := io.BytesIO(), index=False)
    texts = [table.to_csv(index=False), table.to_csv(index=False, header=False, sep="\t")]
    for content in (*texts, book.getvalue(), table.to_parquet()):
        yield partial(graphs.read, saved(content))
    yield partial(graphs.Graph, table)


PAID = {
    "$5": 5,
    "5%": 0.05,
    "(5.0)": -5,
    "5 €": 5,
    "-$1.50": -1.5,
    "5.0-": -5,
    "USD 5.0": 5,
    "R$ 5": 5,
}


@pytest.mark.parametrize("cell", PAID)
def test_a_third_column_of_amounts_is_read(cell):
    for read in edges_that_pay(cell):
        assert set(read().to_scipy().data) == {PAID[cell]}


@pytest.mark.parametrize("cell", ["(1995)", "(5)", "5-", "CAD 101"])
def test_a_third_column_that_may_be_codes_is_left_out_with_a_note(cell):
    for read in edges_that_pay(cell):
        with pytest.warns(UserWarning, match="weights"):
            assert set(read().to_scipy().data) == {1}


@pytest.mark.parametrize("cell", ["5km", "1/2", "<5", "５"])
def test_a_third_column_of_other_quantities_is_never_dropped(cell):
    for read in edges_that_pay(cell):
        with pytest.raises(InputError, match="weight"):
            read()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,2,\n" * 150 + "2,3,5\n", "weight|fields"),
        ("u,v,w\n" + "1,2,NA\n" * 150 + "2,3,5\n", "weight"),
        ('1 2 {"weight":5}\n2 3 {"weight":6}\n', "weight"),
        ("%%MatrixMarket matrix coordinate pattern general\n2 2 1\n1 2 5\n", "more numbers"),
        ("%%MatrixMarket matrix coordinate integer general\n2 2 1\n1 2 5e3\n", "to 'real'"),
        ("% bip unweighted\n1 1\n1 2\n2 1\n", "bipartite"),
    ],
    ids=range(6),
)
def test_nothing_else_that_a_file_says_is_dropped(content, message):
    with pytest.raises(InputError, match=message):
        graphs.read(saved(content))


@pytest.mark.parametrize("label", ["likes", "P31", "2024-01-31", "31.01.2024", "10.0.0.1", "1abc"])
def test_a_third_column_of_labels_is_left_out(label):
    assert graphs.read(saved(f"1,2,{label}\n2,3,{label}\n")).to_scipy().sum() == 4


@pytest.mark.parametrize("weight", ["2.5", Decimal("2.5"), {"weight": 2.5}])
def test_weights_in_memory_count_whatever_their_type(weight):
    assert graphs.Graph([("a", "b", weight)], directed=True).to_scipy().sum() == 2.5


def test_a_graph_keeps_its_ids_labels_and_masks():
    assert graphs.Graph([(LONG, 1), (LONG + 1, 1), (0.5, 1)]).nodes.tolist()[2:] == [LONG, LONG + 1]
    assert graphs.read(saved("+4912,+33\n+33,4912\n")).n_nodes == 3
    sums = pd.DataFrame({"source": [1], "target": [2], "weight": [5], "n": [7]})
    assert graphs.Graph(sums.set_index(["source", "target"])).nodes.tolist() == [1, 2]
    matrix = pd.DataFrame([[1, 0], [0, 0]], list("ab"), list("ba"))
    assert graphs.Graph(matrix).to_scipy().toarray().tolist() == [[0, 1], [0, 0]]
    masked = np.ma.masked_equal(np.eye(4, k=1) * [0, 1, 9, 1], 9)
    assert graphs.Graph(masked).n_edges == 2
    assert graphs.GraphCollection([(masked, None, None)]).n_edges == 2


def test_a_target_is_neither_rounded_nor_unmasked():
    items = [(np.eye(2), None, None)] * 2
    collection = graphs.GraphCollection(items, np.ma.masked_equal([1, 9], 9))
    assert graphs.table(collection).compute(scheduler="sync").target.isna().tolist() == [0, 1]
    for targets in ([LONG, 1], pd.DataFrame({"id": [LONG, 1], "y": [0.5, 1]})):
        with pytest.raises(InputError, match=str(LONG)):
            graphs.GraphCollection(items, targets)
    saved("1, 2\n", "X_A.txt"), saved("1\n1\n", "X_graph_indicator.txt")
    with pytest.raises(InputError, match=str(LONG)):
        graphs.read(".", targets=saved(f"id,y\n{LONG},0.5\n"))
    saved(f"{LONG}\n1\n", "X_node_labels.txt")
    with pytest.raises(InputError, match="would be rounded"):
        graphs.read(".")


# Speech.

VOCABULARY = {"<s>": 0, "<pad>": 1, "UNK": 2, "/": 3, "a": 4, "b": 5}
ROLES = {"pad_token": "<s>", "word_delimiter_token": "/", "unk_token": "UNK"}
AS_OBJECTS = {role: {"content": x, "__type": "AddedToken"} for role, x in ROLES.items()}
ADDED = {"6": {"content": "c", "special": False}, "7": {"content": "END", "special": True}}


@pytest.mark.parametrize(
    "files",
    [
        {"tokenizer_config": ROLES, "added_tokens": {"c": 6}},
        {"tokenizer_config": AS_OBJECTS | {"added_tokens_decoder": ADDED}},
        {
            "tokenizer_config": {"pad_token": "a", "word_delimiter_token": "/"},
            "special_tokens_map": {"pad_token": "<s>", "additional_special_tokens": ["UNK"]},
            "added_tokens": {"c": 6},
        },
        {
            "vocab": {"deu": {"x": 0}, "eng": VOCABULARY | {"c": 6}},
            "tokenizer_config": ROLES | {"target_lang": "eng"},
        },
    ],
    ids=["texts", "objects", "an older layout", "many languages"],
)
def test_a_saved_tokenizer_names_its_roles(files):
    for name, content in ({"vocab": VOCABULARY} | files).items():
        saved(json.dumps(content), f"{name}.json")
    for labels in (".", "vocab.json"):
        job = decoding.ctc([np.eye(7)[[4, 0, 4, 3, 2, 5, 6]]], labels, beam_width=1)
        assert job.compute(scheduler="sync")[0].text == "aa bc"


def test_speech_keeps_its_labels_and_masks():
    truths = pd.Series({"first": "a cat", "second": "the dog"})
    assert decoding.word_error_rate(truths, {"second": "the dog", "first": "a cat"}) == 0
    assert decoding.word_error_rate(truths, truths[::-1]) == 0
    assert decoding.word_error_rate(truths.set_axis([1, 0]), ["a cat", "the dog"]) == 0
    with pytest.raises(InputError, match="masked"):
        decoding.ctc([np.ma.masked_equal(np.eye(2), 0)], ["<pad>", "a"])
    with pytest.raises(InputError, match="line 2 gives 'cat' a second weight"):
        read_hotwords(saved("cat\t5\ncat\t7\n"), 1)


# Options.


@pytest.mark.parametrize(
    "values",
    [
        ["['--x', '--y=a,b']"],
        ['["--x", "--y=a,b"]'],
        ["('--x', '--y=a,b')"],
        ["--x", "--y=a,b"],
    ],
)
def test_a_list_of_directives_reaches_the_script_as_lines(cli, values):
    flags = [f"--cluster-option=job_extra_directives={value}" for value in values]
    script = cli("cluster", "script", "slurm", *flags, "--cluster-option=job_directives_skip=--mem")
    assert "#SBATCH --x\n#SBATCH --y=a,b\n" in script.stdout and "--mem=" not in script.stdout


@pytest.mark.parametrize(
    "pair",
    [
        "job_extra_directives=[--x]",
        "job_extra_directives=['--x'",
        "job_extra_directives={'--x': 1}",
        "queue=['a', 'b']",
    ],
)
def test_brackets_never_reach_the_script(cli, pair):
    done = cli("cluster", "script", "slurm", "--cluster-option", pair)
    assert done.exit_code == 2 and pair.partition("=")[0] in done.stderr


def test_an_options_text_is_kept_unless_it_is_plainly_something_else():
    for text in ("12.10", "4e21", "007", "1_000", "a,b", "01:30:00", "[::1]", "[ -f a ] && . a"):
        assert options_from([f"x={text}"]) == {"x": text}
    pairs = ["a=16", "b=True", "c=false", "d={'+Queue': 'x'}", "d={'e': 0.5}", "f='7'"]
    expected = {"a": 16, "b": True, "c": False, "d": {"+Queue": "x", "e": 0.5}, "f": "7"}
    assert options_from(pairs) == expected
