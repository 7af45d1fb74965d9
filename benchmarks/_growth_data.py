"""Growth of data access: the members of an archive, and the rows of a store."""

import io
import tarfile

from benchmarks.harness import Growth

_MEMBERS, _ROWS = 3_000, 10_000


def _write_archive(folder, scale):
    count = _MEMBERS * scale
    with tarfile.open(folder / "all.tar", "w") as archive:
        for number in range(count):
            info, line = tarfile.TarInfo(f"{number // 10}/{number}.txt"), b"%d\n" % number
            info.size = len(line)
            archive.addfile(info, io.BytesIO(line))
    return _noted(folder, count, "members")


def _noted(folder, count, unit):
    (folder / "count.txt").write_text(str(count))
    return f"{count:,} {unit}"


def read_archive(folder):
    import shoal

    def run():
        (folder / "all.tar").touch()  # Or its index would be kept from the call before.
        return sum(map(int, shoal.files(f"tar://**/*.txt::{folder}/all.tar").records()))

    return run


def store(folder):
    import numpy as np

    import shoal

    count = int((folder / "count.txt").read_text())

    @shoal.transform({"image": shoal.Tensor((32, 32), "uint8"), "n": shoal.Tensor((), "int64")})
    def draw(number):
        return {"image": np.full((32, 32), number % 256, np.uint8), "n": number}

    job = draw(range(count)).store(folder / "store", overwrite=True)
    return lambda: int(job.compute()["n"].values.sum())


def _check_sum(total, folder):
    assert total == sum(range(int((folder / "count.txt").read_text())))


CASES = [
    Growth("Read a tar file's members", _write_archive, read_archive, _check_sum),
    Growth("Store rows in Zarr", lambda x, n: _noted(x, _ROWS * n, "rows"), store, _check_sum),
]
