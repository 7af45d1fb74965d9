import glob
import json
import os
import pickle
import sys

import fsspec
import pytest
from braceexpand import braceexpand
from hypothesis import example, given
from hypothesis import strategies as st

import shoal
from shoal.pipeline.io.patterns import match
from shoal.pipeline.io.patterns.braces import expand_braces
from shoal.pipeline.io.patterns.syntax import unescape
from tests.s3 import s3, s3_server  # noqa: F401


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder, count in {"a": 12, "b": 3, "R&D": 1}.items():
        os.mkdir(folder)
        for n in reversed(range(count)):
            (tmp_path / folder / f"{n:02}.txt").write_bytes(b"x" * n)


def named(folder, numbers):
    return [f"{folder}/{n:02}.txt" for n in numbers]


PIECES = ["", "a", "b", "\\{", "\\,", "{08..10}", "{3..1}", "{0..6..3}", "{a..c}"]
BRACES = st.recursive(
    st.sampled_from(PIECES),
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda parts: "{" + ",".join(parts) + "}")
        | st.lists(inner, max_size=2).map("".join)
    ),
    max_leaves=5,
)


@given(BRACES)
@example("{a,b{c,d}}")
@example("a{,b}{a}{}")
@example("{{a,b}}{-2..2}{c..a..2}{7..003..-2}")
@example("${a,b}\\${c,d}")
def test_braces_expand_as_the_reference_does(text):
    expected = list(filter(None, braceexpand(text)))  # As in bash, empty ones are left out.
    assert [unescape(each) for each in expand_braces(text)[0]] == (expected or [""])


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("b/*,a/1*", named("b", range(3)) + named("a", [10, 11])),
        ("{a,b}/00.txt, b/01.txt", ["a/00.txt", "b/00.txt", "b/01.txt"]),
        ("a/*&from=010", named("a", [10, 11])),
        ("a/*&from=2&upto=-8", named("a", [2, 3])),
        ("a/{00..04}.txt&upto=3", named("a", range(5))),
        ("a/0?.txt&upto=1", ["a/00.txt"]),
        ("R&D/*&weight=2", ["R&D/00.txt"]),
        ("**/**/**/b/**/**", named("b", range(3))),
        ("**/00.txt", ["R&D/00.txt", "a/00.txt", "b/00.txt"]),
        (["b/0[12].txt", "b/01.txt"], named("b", [1, 2, 1])),
    ],
)
def test_specs(spec, expected):
    assert list(shoal.files(spec)) == expected


def test_each_expansion_is_a_source_with_the_full_options():
    sources = shoal.files("{a,b}/*&weight=1e+3&upto=2,R&D/*").sources
    assert [(x.pattern, x.weight, len(x.paths)) for x in sources] == [
        ("a/*", 1000, 2),
        ("b/*", 1000, 2),
        ("R&D/*", 1, 1),
    ]


@pytest.mark.parametrize("name", ["x,y.txt", "x[1].txt", "{x,y}", "x&weight=2", "x\\y", "x*"])
def test_odd_names_are_found_as_they_are_or_escaped(tmp_path, name):
    (tmp_path / name).touch()
    (tmp_path / "x1.txt").touch()
    escaped = "".join(f"\\{letter}" for letter in name)
    for spec in (name, [name], escaped, escaped + "*" * (name != "x*")):
        assert list(shoal.files(spec)) == [name]
    assert list(shoal.files(tmp_path / name)) == [str(tmp_path / name)]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("a/*,c/*", r"No file matches 'c/\*'"),
        (["a/*,b/*"], "No file matches"),
        ("a/99.txt", "a/99.txt: no such file"),
        ("a", "only folders"),
        ("b/*&from=3", "matches 3 files, but &from=3 leaves none"),
        ("a/*&wieght=2", "'wieght'"),
        ("a/*&from=1&from=2", "twice"),
        ("a/*&from=1.5", "whole numbers"),
        *((f"a/*&weight={x}", "finite number") for x in ("-1", "nan", "inf", "", "two")),
        ("{a,b/*", "unbalanced"),
        ("a}/{*", "unbalanced"),
        ("{0..999999999999999999}", "Use a wildcard"),
        ("nowhere://a/*", "Protocol not known"),
        ("&weight=1", "no such file"),
        ("", "No file pattern"),
        ([], "No file pattern"),
        ([3], "text or a path"),
        (None, "string or a list"),
    ],
)
def test_bad_specs_name_the_cause(spec, message):
    with pytest.raises(shoal.InputError, match=message):
        shoal.files(spec)


def test_sizes_are_a_cost_and_the_total_counts_a_path_once():
    with open("b/huge", "wb") as file:
        file.truncate(5 << 30)
    files = shoal.files("b/*,b/02.txt")
    assert files.sizes == [0, 1, 2, 5 << 30, 2]
    assert files.total_bytes == (5 << 30) + 3
    job = shoal.map(os.path.getsize, files, cost=files.sizes)
    assert job.compute(scheduler="sync") == files.sizes


def test_a_failed_look_up_raises_the_real_error():
    os.symlink("gone", "b/link")
    with pytest.raises(FileNotFoundError, match="b/link"):
        _ = shoal.files("b/*").sizes


@pytest.mark.parametrize("hosts", [1, 2, 3])
def test_shards_cover_each_source(hosts):
    files = shoal.files("a/*&from=1,b/*")
    for host in range(hosts):
        expected = named("a", range(1, 12))[host::hosts] + named("b", range(3))[host::hosts]
        assert list(files.shard(host, hosts)) == expected


@pytest.mark.parametrize(
    ("host", "hosts", "message"), [(0, 4, "3 files for 4 hosts"), (2, 2, "below"), (-1, 2, "host")]
)
def test_bad_shards(host, hosts, message):
    with pytest.raises(shoal.InputError, match=message):
        shoal.files("a/*,b/*").shard(host, hosts)


def test_hidden_files_and_folders_match_only_on_request(tmp_path):
    memory = fsspec.filesystem("memory")
    for root in (str(tmp_path / "c"), f"memory://{tmp_path.name}"):
        for name in ("x", ".y", "z/.w", "z/v"):
            with fsspec.open(f"{root}/{name}", "wb"):
                pass
        assert list(shoal.files(f"{root}/**")) == [f"{root}/x", f"{root}/z/v"]
        assert list(shoal.files(f"{root}/.*")) == [f"{root}/.y"]
        assert list(shoal.files(f"{root}/*", folders=True)) == [f"{root}/x", f"{root}/z"]
    memory.rm(tmp_path.name, recursive=True)


def test_a_bucket_of_more_than_one_page(s3):  # noqa: F811
    s3.put({f"logs/{n:04}.txt": b"%d\n" % n for n in range(1100)} | {"logs/": b""})
    spec = f"{s3.url}/logs/*&from=2,{s3.url}/logs/{{0000..0001}}.txt"
    files = pickle.loads(pickle.dumps(shoal.files(spec, storage_options=s3.options)))
    numbers = [*range(2, 1100), 0, 1]
    assert list(files) == [f"{s3.url}/logs/{n:04}.txt" for n in numbers]
    assert files.sizes == [len(str(n)) + 1 for n in numbers]
    with files.open(files[-3]) as file:
        assert file.read() == b"1099\n"

    s3.put({"logs/1100.txt": b"new\n"})
    latest = shoal.files(f"{s3.url}/logs/1*&from=-2", storage_options=s3.options)
    assert list(latest.records()) == ["1099", "new"]
    for missing in (f"{s3.url}/logs/x*", f"{s3.url}/x", "s3://no-such-bucket/*"):
        with pytest.raises(shoal.InputError, match=r"No file matches|no such file"):
            shoal.files(missing, storage_options=s3.options)


def test_shoal_map_reads_and_writes_a_bucket(s3, cli, monkeypatch):  # noqa: F811
    monkeypatch.setattr(sys, "path", sys.path[:])
    s3.put({"in/a": b"", "in/b": b""})
    flags = ["--files", f"{s3.url}/in/*", "--out", f"{s3.url}/out.jsonl", "--cluster", "sync"]
    flags += [
        f"--storage-option={name}={s3.options[name]}" for name in ("endpoint_url", "key", "secret")
    ]
    assert cli("map", "os.path:basename", *flags).exit_code == 0
    lines = shoal.files(f"{s3.url}/out.jsonl", storage_options=s3.options).records()
    assert [json.loads(line)["result"] for line in lines] == ["a", "b"]


@pytest.mark.parametrize("pattern", ["**", "**/", "**/0*", "?/**", "b/**/link/**/*1*", "b/**/none"])
def test_two_stars_follow_links_but_not_round_a_loop(pattern):
    os.makedirs("b/c/[d]/.e")
    os.symlink("../../../a", "b/c/[d]/link")
    expected = set(glob.glob(pattern, recursive=True))
    os.symlink("..", "b/c/up")
    os.symlink(".", "b/c/here")
    found = {entry.path for entry in match._local(pattern)}
    assert {path for path in found if not path.endswith(("/up", "/here"))} == expected


@pytest.mark.parametrize("text", ["{Y..b}", "x{b..Y}", "{A..z..25}", "{Z..a..9}", r"\{Z..a\}"])
def test_a_range_across_the_cases_has_only_letters(text):
    assert list(map(unescape, expand_braces(text)[0])) == list(braceexpand(text))
