import os
from fnmatch import fnmatchcase

import pytest

import shoal
from shoal.tasks import objects
from shoal.tasks.objects import listing
from tests.s3 import s3, s3_server  # noqa: F401

# ruff: noqa: F811
KEYS = [f"log{n}/{name}" for n in "12" for name in ("x1", "x/deep.tmp", "y")]
KEYS += ["a b+c%20.txt", "café", "log", "log1.txt", "star*", "Z"]


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(listing, "_PAGE", 3)
    with shoal.connect("threads", workers=2):
        yield


@pytest.fixture
def requests(s3, monkeypatch):
    """The method and the prefix or key of each request that a listing makes."""
    from s3fs import S3FileSystem

    made, real = [], S3FileSystem.call_s3

    def noted(self, method, **arguments):
        made.append((method, arguments.get("Prefix", arguments.get("Key"))))
        return real(self, method, **arguments)

    monkeypatch.setattr(S3FileSystem, "call_s3", noted)
    monkeypatch.setattr(S3FileSystem, "cachable", False)
    return made


def over(s3, fn, **settings):
    return objects.map(fn, s3.url, storage_options=s3.options, **settings)


def read(bucket, key, fs):
    return fs.cat_file(f"{bucket}/{key}")


def test_patterns_select_what_brute_force_does(s3, tmp_path):
    s3.put(dict.fromkeys(KEYS, b""))
    for key in KEYS:
        (tmp_path / key).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / key).touch()
    for only, excepted in [
        (None, []),
        (["log?/x*"], ["*.tmp"]),
        (["log[2]/*", "*.txt"], []),
        (["log2/*", "log1/y", "log1*", "log", "a b+c%20.txt", "Z"], ["log2/y", "Z"]),
        (["star[*]", "z*", "LOG*"], []),
        ([], []),
    ]:
        expected = [
            (key, key)
            for key in sorted(KEYS)
            if (only is None or any(fnmatchcase(key, pattern) for pattern in only))
            and not any(fnmatchcase(key, pattern) for pattern in excepted)
        ]
        settings = {"fn": lambda bucket, key: key, "only": only, "except_": excepted}
        assert over(s3, **settings).compute() == expected
        assert objects.map(bucket=tmp_path, **settings).compute() == expected


def test_listing_is_lazy_and_keeps_to_the_literal_prefix(s3, requests):
    s3.put({f"log{n:02}/x": b"" for n in range(12)})
    job = over(s3, lambda bucket, key: bucket, only="log??/*")
    assert requests == []
    assert [bucket for _, bucket in job.compute()] == [s3.bucket] * 12
    assert requests == [("list_objects_v2", "log")] * 4


def test_what_the_function_writes_is_not_listed(s3):
    def copy(bucket, key, fs):
        fs.pipe_file(f"{bucket}/z{key[-2:]}", b"")

    s3.put(dict.fromkeys(keys := [f"a{n:02}" for n in range(12)], b""))
    assert [key for key, _ in over(s3, copy).compute(scheduler="sync")] == keys


def test_a_named_key_is_fetched_and_a_missing_one_reported(s3, requests):
    s3.put({"a": b"A", "ab": b""})
    job = over(s3, lambda bucket, key: 1, only=["a", "b", "c"], except_="c")
    found, missing = job.compute(errors="collect")
    assert found == ("a", 1) and requests == [("head_object", "a"), ("head_object", "b")]
    assert missing.item.key == "b" and "has no object 'b'" in str(missing.error)


def test_a_rerun_takes_only_new_and_replaced_objects(s3, tmp_path):
    s3.put({"a": b"1", "b": b"2"})
    job = over(s3, read)
    assert over(s3, read, dry_run=True).compute(checkpoint=tmp_path) == [("a", None), ("b", None)]
    assert job.compute(checkpoint=tmp_path) == [("a", b"1"), ("b", b"2")]
    s3.put({"b": b"3", "aa": b"4"})
    run = job.submit(checkpoint=tmp_path, scheduler="processes")
    assert list(run) == [("a", b"1"), ("aa", b"4"), ("b", b"3")] and run.progress.resumed == 1


def test_old_versions_are_pruned_and_current_ones_kept(s3):
    client, bucket, old = s3.client, {"Bucket": s3.bucket}, {}
    client.put_bucket_versioning(**bucket, VersioningConfiguration={"Status": "Enabled"})
    for key, count in {"busy": 8, "busy2": 2, "gone": 1, "once": 1, "spared": 2}.items():
        made = [client.put_object(**bucket, Key=key, Body=b"x" * n) for n in range(count)]
        old[key] = [(key, x["VersionId"]) for x in reversed(made)][key != "gone" :]
    client.delete_object(**bucket, Key="gone")

    def prune(bucket, key, version, fs):
        fs.call_s3("delete_object", Bucket=bucket, Key=key, VersionId=version)
        return "pruned"

    def listed(**settings):
        rows = over(s3, prune, versions=True, dry_run=True, **settings).compute()
        return [(key, version) for key, version, _ in rows]

    expected = old["busy"] + old["busy2"] + old["gone"]
    assert listed(except_="spared") == expected
    assert listed(only=["busy", "once", "gone"]) == old["busy"] + old["gone"]
    with pytest.raises(shoal.ItemError, match="no object 'bus'"):
        listed(only="bus")
    done = over(s3, prune, versions=True, except_="spared").compute(scheduler="sync")
    assert done == [(*version, "pruned") for version in expected]
    assert listed() == old["spared"] and listed(only="gone") == []
    assert dict(over(s3, read).compute()) == {
        "busy": b"x" * 7,
        "busy2": b"x",
        "once": b"",
        "spared": b"x",
    }


def test_buckets_that_are_empty_absent_or_not_buckets(s3):
    assert over(s3, read).compute() == []
    with pytest.raises(shoal.InputError, match=r"Cannot list .*does not exist"):
        objects.map(read, f"{s3.url}-absent", storage_options=s3.options).compute()
    with pytest.raises(shoal.InputError, match=r"only='logs/\*'"):
        objects.map(read, f"{s3.url}/logs/", storage_options=s3.options)
    with pytest.raises(shoal.InputError, match=r"fn must take \(bucket, key, version\)"):
        over(s3, read, versions=True)


def test_a_folders_objects_are_its_files_and_its_links_to_files(tmp_path):
    root = tmp_path / "bucket"
    (root / "real").mkdir(parents=True)
    (root / "real" / "x").write_text("1")
    (tmp_path / "outside").write_text("2")
    for name, target in {"folder": "real", "file": "../outside", "broken": "nowhere"}.items():
        (root / name).symlink_to(target)
    job = objects.map(read, root)
    assert job.compute(checkpoint=tmp_path / "saved") == [("file", b"2"), ("real/x", b"1")]
    (tmp_path / "outside").write_text("3")
    os.utime(tmp_path / "outside", (0, 0))
    assert job.compute(checkpoint=tmp_path / "saved")[0] == ("file", b"3")
    assert objects.map(read, root, only=["folder/*", "../*", "absent/*"]).compute() == []
    with pytest.raises(shoal.ItemError, match="has no object"):
        objects.map(read, root, only="../outside").compute()


def test_a_folder_that_cannot_be_read_is_not_passed_over(tmp_path, monkeypatch):
    (tmp_path / "private").mkdir()
    scan = os.scandir

    def refusing(path):  # Permissions would not stop root.
        if str(path).endswith("private"):
            raise PermissionError(13, "Permission denied", path)
        return scan(path)

    with monkeypatch.context() as patch, pytest.raises(shoal.InputError, match=r"denied.*private"):
        patch.setattr(os, "scandir", refusing)
        objects.map(read, tmp_path).compute()
