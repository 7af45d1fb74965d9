import bz2
import gzip
import io
import itertools
import json
import math
import struct
from collections import Counter
from pathlib import Path

import pytest

import shoal
from shoal import InputError
from shoal.data import mix
from shoal.pipeline.io.compression import open_unpacked


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def take(count, records):
    return list(itertools.islice(records, count))


def write_lines(**counts):
    for name, count in counts.items():
        Path(name).write_text("".join(f"{name}:{n}\n" for n in range(count)))


def assert_in_proportion(drawn, shares):
    for name, count in (dict.fromkeys(shares, 0) | Counter(drawn)).items():
        n, p = len(drawn), shares[name]
        assert abs(count - n * p) <= 4 * math.sqrt(n * p * (1 - p))


def test_records_follow_the_weights_whatever_the_sizes():
    write_lines(a=7000, b=20_000, c=5)
    drawn = take(8000, shoal.files("a&weight=3,b,c&weight=0").records(seed=1))
    assert_in_proportion([record[0] for record in drawn], {"a": 0.75, "b": 0.25, "c": 0})
    numbers = [int(record[2:]) for record in drawn if record[0] == "a"]
    assert numbers == list(range(len(numbers)))


def test_the_stream_depends_on_seed_epoch_and_host_alone():
    def stream(**options):
        return "".join(take(64, mix(["a", "b"], at_end="cycle", **options)))

    streams = [stream(), stream(seed=1), stream(epoch=1), stream(host=1)]
    assert len(set(streams)) == 4 and stream() == streams[0]


def test_what_happens_when_a_source_ends():
    def sources():
        return [iter("ab"), range(100), [], "never"]

    weights = [1, 1, 1, 0]
    assert Counter(mix(sources(), weights)) == Counter([*"ab", *range(100)])
    stopped = list(mix(sources()[:2], at_end="stop"))
    assert len(stopped) < 30 and {"a", "b"} < set(stopped)
    cycled = take(2000, mix(sources(), weights, at_end="cycle"))
    assert_in_proportion([type(x) for x in cycled], {str: 0.5, int: 0.5})
    assert [x for x in cycled if isinstance(x, int)][:250] == [n % 100 for n in range(250)]
    assert list(mix([[], iter([])], at_end="cycle")) == []


def test_weights_that_change_by_step():
    drawn = take(4000, mix(["a", "b"], lambda step: [1, 4 * (step >= 1000)], at_end="cycle"))
    assert set(drawn[:1000]) == {"a"}
    assert_in_proportion(drawn[1000:], {"a": 0.2, "b": 0.8})
    with pytest.raises(InputError, match="at step 2 is 0"):
        list(mix(["abcd"], lambda step: [2 - step]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": [0, 0]}, "Every weight"),
        ({"weights": [1, -1]}, "Weight 1"),
        ({"weights": [1, math.nan]}, "Weight 1"),
        ({"weights": [1]}, "2 numbers"),
        ({"at_end": "again"}, "at_end"),
        ({"seed": -1}, "seed"),
        ({"sources": [1, 2]}, "iterables"),
    ],
)
def test_bad_mixes_are_refused_at_once(arguments, message):
    with pytest.raises(InputError, match=message):
        mix(**{"sources": ["a", "b"], **arguments})


def test_hosts_read_every_record_once_also_from_a_source_with_few_files():
    write_lines(a0=3, a1=0, a2=9, a3=1, b=10)
    files = shoal.files("a*,b")
    shares = [list(files.records(host=host, hosts=3)) for host in range(3)]
    assert Counter(itertools.chain(*shares)) == Counter(files.records())
    assert [sum(record[0] == "b" for record in share) for share in shares] == [4, 3, 3]


def test_files_are_interleaved_in_a_fixed_order():
    write_lines(a=1, b=3, c=0, d=1, e=2)
    read = list(shoal.files("?").records(interleave=2))
    assert read == ["a:0", "b:0", "d:0", "b:1", "e:0", "b:2", "e:1"]


TEXT = "é\r\n\nlast"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t", TEXT.encode("utf-8-sig")),
        ("t", TEXT.encode("utf-16")),
        ("t", gzip.compress(TEXT.encode(), mtime=0)),
        ("t.gz", gzip.compress(TEXT.encode(), mtime=0)),
        ("t.bz2", bz2.compress(TEXT.encode())),
        ("t", bz2.compress(TEXT.encode())),
    ],
    ids=range(6),
)
def test_lines_however_they_are_saved(name, content):
    Path(name).write_bytes(content)
    assert list(shoal.files(name).records()) == ["é", "", "last"]


def test_long_lines_are_whole():
    lines = ["é" * size for size in (2**16 - 1, 2**16, 2**16 + 1, 0, 2**17, 2**16)]
    Path("long").write_text("\r\n".join(lines), "utf-8", newline="")
    assert list(shoal.files("long").records()) == lines


def test_a_users_parser_and_its_errors():
    Path("t.jsonl.gz").write_bytes(gzip.compress(b'{"a": 1}\n{'))
    records = shoal.files("*.gz").records(lambda file: map(json.loads, file))
    assert next(records) == {"a": 1}
    with pytest.raises(json.JSONDecodeError, match=r"While reading t\.jsonl\.gz"):
        next(records)


def test_a_parser_may_seek_in_a_compressed_file():
    Path("t.gz").write_bytes(gzip.compress(b"skip, keep"))
    assert list(shoal.files("t.gz").records(lambda x: [x.seek(6), x.read()])) == [6, b"keep"]


def test_a_failure_of_the_storage_is_not_taken_for_damage():
    class Failing(io.BytesIO):
        def read(self, size=-1):
            if self.tell():
                raise ConnectionResetError
            return super().read(size)

    with pytest.raises(ConnectionResetError):
        open_unpacked(Failing(gzip.compress(b"line")), "t.gz").read()


def crc32c(content):
    crc = 0xFFFFFFFF
    for byte in content:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF


def framed(*records):
    def checked(content):
        crc = crc32c(content)
        return content + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    return b"".join(checked(struct.pack("<Q", len(x))) + checked(x) for x in records)


def test_tfrecords():
    assert crc32c(b"123456789") == 0xE3069283  # The standard check value.
    records = [b"first", b"", bytes(range(256))]
    Path("plain").write_bytes(framed(*records))
    Path("zipped").write_bytes(gzip.compress(framed(b"more")))
    Path("zzz").touch()
    assert list(shoal.files("*").records("tfrecord")) == [*records, b"more"]
    Path("like gzip").write_bytes(framed(bytes(0x8B1F)))
    assert list(shoal.files("like gzip").records("tfrecord")) == [bytes(0x8B1F)]


GOOD = framed(b"one", b"two")


@pytest.mark.parametrize(
    ("name", "parse", "content", "message"),
    [
        ("t", "tfrecord", GOOD[:-1], "record 1 is cut short"),
        ("t", "tfrecord", GOOD + b"x", "record 2 is cut short"),
        ("t", "tfrecord", GOOD.replace(b"two", b"twa"), "record 1 does not match"),
        ("t", "tfrecord", b"just some lines of text", "not a TFRecord"),
        ("t", "lines", b"caf\xe9\n", "not UTF-8"),
        ("t", "lines", gzip.compress(b"line\n" * 9)[:-9], "cut short"),
        ("t.gz", "lines", b"not gzip", "gzip"),
        ("t.bz2", "lines", b"not bzip2", "bzip2"),
        ("t.xz", "lines", b"this is not xz at all", "format"),
    ],
    ids=range(9),
)
def test_damaged_files_are_named(name, parse, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=f"Cannot read {name}: .*{message}"):
        list(shoal.files(name).records(parse))


def test_a_parser_of_a_compressed_file_learns_its_name_and_its_error_names_it(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"1"))
    source = shoal.files("a.gz")
    assert list(source.records(lambda file: [file.name, file.mode])) == ["a.gz", "rb"]
    with pytest.raises(ValueError) as raised:
        list(source.records(lambda file: [int("a.gz")]))
    assert raised.value.__notes__ == ["While reading a.gz"]
