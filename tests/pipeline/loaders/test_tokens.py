import itertools
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import shoal
from shoal import InputError
from shoal.data import Tokens, write_tokens
from shoal.pipeline.loaders import token_files
from tests.s3 import s3, s3_server  # noqa: F401


@pytest.fixture(autouse=True)
def three_files(tmp_path, monkeypatch):
    """Each token is one more than the last in its file, so a window that leaves a file shows."""
    monkeypatch.chdir(tmp_path)
    for name, numbers in {"a": range(10), "b": [], "c": range(65_506, 65_536)}.items():
        write_tokens(np.array(numbers), f"{name}.bin")


ALL = [*range(10), *range(65_506, 65_536)]


def first(count, batches):
    return np.array(list(itertools.islice(batches, count)))


def test_the_file_is_raw_little_endian_integers():
    assert write_tokens(iter([[1, 258], [], np.array([[3]], ">i8")]), "t") == 3
    assert Path("t").read_bytes() == b"\1\0\2\1\3\0"
    with shoal.connect("sync"):
        write_tokens(shoal.map(np.arange, [2, 3]), "t")
    assert list(Tokens("t")) == [0, 1, 0, 1, 2]
    write_tokens([70_000], "t", dtype="uint32")
    assert list(Tokens("t", dtype="uint32")) == [70_000]


@pytest.mark.parametrize(
    ("bad", "message"), [([65_536], "65536"), ([-1], "-1"), ([0.5], "integers")]
)
def test_a_token_that_does_not_fit_leaves_the_old_file(bad, message):
    with pytest.raises(InputError, match=f"Array 1 .*{message}"):
        write_tokens([[1], bad], "a.bin")
    assert list(Tokens("a.bin")) == ALL[:10]


def test_reading_in_order_across_files():
    tokens = pickle.loads(pickle.dumps(Tokens("*.bin")))
    os.chdir("/")
    assert (len(tokens), tokens[-1], tokens[8:12].tolist(), len(tokens[5:2])) == (
        40,
        65_535,
        ALL[8:12],
        0,
    )
    assert [block.tolist() for block in tokens.blocks(16)] == [ALL[:16], ALL[16:32], ALL[32:]]
    assert np.asarray(tokens).tolist() == ALL


def test_shards():
    def shards(spec, **options):
        return [list(Tokens(spec).shard(host, 3, **options)) for host in range(3)]

    assert shards("a.bin") == [[0, 1, 2], [3, 4, 5], [6, 7, 8, 9]]
    assert shards("a.bin", equal=True) == [[0, 1, 2], [3, 4, 5], [6, 7, 8]]
    assert shards("*.bin") == [ALL[:13], ALL[13:26], ALL[26:]]
    assert shards("a.bin,c.bin")[0] == ALL[:3] + ALL[10:20]
    windows = next(Tokens("a.bin").shard(2, 3).windows(200, 3, targets=False))
    assert set(map(tuple, windows.tolist())) == {(6, 7, 8), (7, 8, 9)}


@pytest.mark.parametrize("most_maps", [1, 256])
def test_every_valid_start_is_equally_likely(monkeypatch, most_maps):
    monkeypatch.setattr(token_files, "_MOST_MAPS", most_maps)
    inputs, targets = next(Tokens("*.bin").windows(3200, 4))
    assert inputs.dtype == targets.dtype == np.int32 and inputs.shape == (3200, 4)
    assert_array_equal(inputs, inputs[:, :1] + np.arange(4))
    assert_array_equal(targets, inputs + 1)
    starts, counts = np.unique(inputs[:, 0], return_counts=True)
    assert starts.tolist() == [*range(6), *range(65_506, 65_532)] and targets.max() == 65_535
    assert abs(counts - 100).max() < 4 * 10


def test_weights_choose_the_source():
    inputs = next(Tokens("a.bin&weight=3,c.bin,b.bin&weight=0").windows(4000, 2, targets=False))
    assert abs((inputs[:, 0] < 10).sum() - 3000) < 4 * np.sqrt(4000 * 3 / 16)


def test_a_stream_is_seeded_and_resumes():
    tokens = Tokens("*.bin")
    whole = first(7, tokens.windows(1500, 2))
    assert_array_equal(first(4, tokens.windows(1500, 2, start=3)), whole[3:])
    assert len({batch.tobytes() for batch in whole}) == 7
    for other in ({"seed": 1}, {"epoch": 1}):
        assert (first(1, tokens.windows(1500, 2, **other)) != whole[:1]).any()
    left, right = (next(Tokens("c.bin").shard(host, 2).windows(50, 2))[0] for host in range(2))
    assert (left + 15 != right).any()


def test_the_square_layout_and_the_shortest_file():
    inputs, targets = next(Tokens("a.bin").windows(2, 9, square=True))
    assert_array_equal(inputs, np.tile(np.arange(9).reshape(3, 3, 1), (2, 1, 1, 1)))
    assert_array_equal(targets, inputs + 1)
    assert next(Tokens("a.bin").windows(1, 10, targets=False)).tolist() == [ALL[:10]]


def test_offsets_beyond_32_bits():
    with open("huge", "wb") as file:
        file.seek(2**33)
        file.write(np.arange(1, 5, dtype="<u2").tobytes())
    last = Tokens("huge").shard(2**30, 2**30 + 1)
    assert next(last.windows(1, 3))[1].tolist() == [[2, 3, 4]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Tokens("a.bin").windows(1, 10), "takes 11 tokens"),
        (lambda: Tokens("b.bin").windows(1, 1), "takes 2 tokens"),
        (lambda: Tokens("a.bin&weight=1,c.bin").windows(1, 20), "No file of 'a.bin'"),
        (lambda: Tokens("a.bin").windows(1, 8, square=True), "square"),
        (lambda: Tokens("a.bin").windows(1, 2**29, square=True), "square"),
        (lambda: Tokens("a.bin").windows(0, 2), "batch_size"),
        (lambda: Tokens("a.bin").shard(3, 3), "host"),
        (lambda: Tokens("a.bin", dtype="int64"), "a.bin has 20 bytes"),
        (lambda: Tokens("a.bin", dtype="float32"), "integer type"),
        (lambda: next(Tokens("c.bin", dtype="uint32").windows(1, 2)), "int32"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_a_file_that_has_shrunk_is_refused():
    tokens = Tokens("c.bin")
    os.truncate("c.bin", 2)
    with pytest.raises(InputError, match="has changed"):
        tokens[:]


def test_a_bucket_gives_the_same_tokens(s3):  # noqa: F811
    for name in "ac":
        write_tokens(Tokens(f"{name}.bin")[:], f"{s3.url}/{name}.bin", storage_options=s3.options)
    remote = Tokens(shoal.files(f"{s3.url}/*.bin", storage_options=s3.options))
    assert list(remote.shard(0, 3)) == ALL[:13]
    assert_array_equal(next(remote.windows(6, 4)), next(Tokens("[ac].bin").windows(6, 4)))


def test_other_formats_are_not_read_or_written_as_tokens():
    np.save("t.npy", np.arange(4, dtype="uint16"))
    for call, message in [
        (lambda: Tokens("t.npy"), "raw integers"),
        (lambda: write_tokens([1], "t.bin.gz"), "raw integers"),
        (lambda: Tokens("a.bin", dtype=">u2"), "little-endian"),
        (lambda: write_tokens({1: [5]}, "t.bin"), "arrays of integers"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_batches_of_documents_are_written_end_to_end():
    assert write_tokens([[[1], [2, 3]], [[4], []]], "t.bin") == 4
    assert list(Tokens("t.bin")) == [1, 2, 3, 4]


def test_a_header_or_a_mask_is_not_taken_for_tokens(tmp_path):
    with open(tmp_path / "train.bin", "wb") as file:
        np.save(file, np.arange(8, dtype="uint16"))
    with pytest.raises(shoal.InputError, match="begins with a header"):
        Tokens(str(tmp_path / "train.bin"))
    with pytest.raises(shoal.InputError, match="Array 0 has masked values"):
        write_tokens([np.ma.array([1, 2], mask=[0, 1])], tmp_path / "train.bin")
