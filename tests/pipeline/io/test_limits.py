"""Small inputs that would take all of a machine's memory or time."""

import gzip
import struct

import pytest

from tests.pipeline.io.test_records import crc32c
from tests.support import capped

SETUP = """
from shoal import Tensor, files, transform

endless = {}
endless["again"] = endless
"""
REFUSALS = {
    "files('{a,b}' * 100_000)": "over 8,192 characters",
    "files('{a,b}' * 1000)": "Use a wildcard",
    "files('{a,b}{' + 'x' * 8000 + '{1..400000},c}')": "Use a wildcard",
    "files('{1..2{' + 'x,' * 4000 + '}}{1..999999}')": "Use a wildcard",
    "files('{1..999999}' * 500)": "Use a wildcard",
    "files('{' + '{1..999999},' * 500 + '}')": "Use a wildcard",
    "files(['{1..999999}'] * 500)": "Use a wildcard",
    "files('x' * 8000 + '{1..999999}')": "Use a wildcard",
    "files('{1..' + '9' * 5000 + '}')": "no such file",
    "files('{a,' * 100_000 + '}' * 100_000)": "nested over 32 deep",
    "files('&a=' * 100_000 + '/')": "over 8,192 characters",
    "files('deep/' + '**/' * 40 + 'absent')": "No file matches",
    "list(files('line.gz').records())": "a line of over",
    "list(files('huge').records('tfrecord'))": "the limit is 2 GiB",
    "list(files('large').records('tfrecord'))": "cut short",
    "transform(endless)": "nested over 16 deep",
    "Tensor((10**5, 10**5))": "under 2 GiB",
    "Tensor(8, chunks=10**12)": "under 2 GiB",
    "transform({f'x{n}': Tensor(chunks=n) for n in range(1, 50)})": "multiple",
}


def claim(size):
    crc = crc32c(length := struct.pack("<Q", size))
    return length + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


@pytest.mark.slow
def test_each_is_refused_quickly(tmp_path):
    tmp_path.joinpath("deep", *"abcdefghijklmnopqrst").mkdir(parents=True)
    (tmp_path / "line.gz").write_bytes(gzip.compress(b"x" * 2**20) * 2000)
    (tmp_path / "huge").write_bytes(claim(2**62))
    (tmp_path / "large").write_bytes(claim(2**31))
    messages = capped(tmp_path, SETUP, *REFUSALS, seconds=10)
    for message, cause in zip(messages, REFUSALS.values(), strict=True):
        assert cause in message
