import functools
import tempfile
import zlib
from pathlib import Path

from shoal.tasks import objects
from tests.contract.case import Case

CONTENT = {
    f"{top}/{n}/x.{end}": top * n for top in "ab" for n in range(6) for end in ("txt", "tmp")
}


@functools.cache
def folder():
    made = tempfile.TemporaryDirectory(prefix="bucket-")
    for key, text in CONTENT.items():
        Path(made.name, key).parent.mkdir(parents=True, exist_ok=True)
        Path(made.name, key).write_text(text)
    return made


def checksum(bucket, key, fs):
    return zlib.crc32(fs.cat_file(f"{bucket}/{key}"))


def check(result, **inputs):
    keys = sorted(key for key in CONTENT if key.endswith(".txt") and not key.startswith("b/0"))
    assert result == [(key, zlib.crc32(CONTENT[key].encode())) for key in keys]


CASES = [
    Case(
        name="objects.map",
        inputs=lambda: {
            "fn": checksum,
            "bucket": folder().name,
            "only": "*.txt",
            "except_": "b/0*",
        },
        build=objects.map,
        check=check,
        bad_inputs=lambda: [
            ({"bucket": "no-such-folder"}, "write s3://no-such-folder"),
            ({"versions": True}, "needs an s3:// bucket"),
            ({"only": ""}, "only must be a pattern"),
            ({"except_": [3]}, "except_ must be a pattern"),
            ({"fn": lambda key: key}, r"fn must take \(bucket, key\)"),
        ],
    )
]
