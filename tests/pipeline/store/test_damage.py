"""Results that cannot be read back cost only their own units."""

from contextlib import suppress
from pathlib import Path

import dask.config
import pytest

import shoal
from tests.s3 import s3, s3_server  # noqa: F401

SIZE = 1_100_000  # Each has a receipt to itself.


def block(number, stage="a"):
    return f"<{stage}{number}>".encode() + bytes(SIZE)


def number_in(value):
    assert len(value) > SIZE and not any(value[-1000:])
    return int(value[2 : value.index(b">")])


def maker(calls, stage):
    def make(item):
        number = item if isinstance(item, int) else number_in(item)
        calls.note(f"{stage}{number}")
        return block(number, stage)

    return make


def labels(stage, numbers):
    return [f"{stage}{number}" for number in numbers]


def spoil(folder, label, how="flip"):
    """Damage the segment that has a result. Return the labels of the results that are gone."""
    every = [*labels("a", range(20)), *labels("b", range(20))]
    for path in Path(folder).rglob("*.segment"):
        try:
            content = path.read_bytes()
        except FileNotFoundError:  # Its reader has just finished with it.
            continue
        start = content.find(f"<{label}>".encode())
        if start < 0:
            continue
        if how == "remove":
            path.unlink()
            return [x for x in every if f"<{x}>".encode() in content]
        with path.open("r+b") as file:
            if how == "cut":
                file.truncate(start)
                return [x for x in every if f"<{x}>".encode() in content[start:]]
            file.seek(start + 100)
            file.write(b"!")
            return [label]
    raise AssertionError(f"no segment has {label}")


def after(job, action):
    """Return a job that calls `action` once all of another's results are stored."""
    return job.map(len).unsaved().then(lambda _: action() and None)


@pytest.mark.parametrize(
    ("scheduler", "how", "option"),
    [
        ("processes", "flip", "store"),
        ("processes", "remove", "checkpoint"),
        ("threads", "cut", "store"),
        pytest.param("cluster", "remove", "store", marks=pytest.mark.slow),
        pytest.param("cluster", "cut", "checkpoint", marks=pytest.mark.slow),
    ],
    indirect=["scheduler"],
)
def test_a_segment_that_is_damaged_during_a_run(scheduler, how, option, calls, tmp_path):
    lost = []
    first = shoal.map(maker(calls, "a"), range(8))
    gate = after(first, lambda: lost.extend(spoil(tmp_path, "a5", how)))
    second = shoal.map(lambda x, gate: number_in(x), first, shared={"gate": gate})
    assert second.compute(**{option: tmp_path / "place"}) == list(range(8))
    assert calls.take() == sorted(labels("a", range(8)) + lost)


@pytest.mark.parametrize("cost", [None, len])
def test_a_lost_result_is_made_again_from_inputs_that_are_gone_too(cost, calls, tmp_path):
    first = shoal.map(maker(calls, "a"), (number for number in range(6))).saved()
    second = shoal.map(maker(calls, "b"), first, cost=cost)

    def damage():
        spoil(tmp_path, "b4")
        for path in tmp_path.rglob("*.segment"):  # They are being removed in any case.
            with suppress(FileNotFoundError):
                if b"<a" in path.read_bytes()[:1000]:
                    path.unlink()

    third = shoal.map(lambda x, gate: number_in(x), second, shared={"gate": after(second, damage)})
    assert third.compute(scheduler="threads", store=tmp_path) == list(range(6))
    assert calls.take() == sorted([*labels("a", range(6)), *labels("b", range(6)), "a4", "b4"])


def test_a_lost_result_is_made_again_from_inputs_that_were_too_many_to_keep(calls, tmp_path):
    first = shoal.map(lambda n: calls.note(f"a{n}") and block(n)[:20_000], range(4)).saved()
    second = first.map(lambda value: b"<b" + value[2:] * 3)
    gate = after(second, lambda: spoil(tmp_path, "b0", "remove"))
    third = shoal.map(lambda value, gate: value[:4], second, shared={"gate": gate})
    assert third.compute(scheduler="sync", store=tmp_path) == [b"<b%d>" % n for n in range(4)]
    assert calls.take().count("a0") == 2


@pytest.mark.parametrize("how", ["flip", "remove"])
def test_a_saved_segment_that_is_damaged_between_runs(how, calls, tmp_path):
    options = {"scheduler": "threads", "checkpoint": tmp_path / "saved"}
    first = shoal.map(maker(calls, "a"), range(6))
    second = shoal.map(maker(calls, "b"), first)
    expected = [block(number, "b") for number in range(6)]
    assert second.compute(**options) == expected
    calls.take()
    lost = spoil(tmp_path, "b2", how)
    spoil(tmp_path, "a2")
    assert second.compute(**options) == expected
    assert calls.take() == sorted([*lost, "a2"])
    assert (first.compute(**options), second.compute(**options))[1] == expected
    assert not calls.take()  # What was made again is saved.


@pytest.mark.slow
@pytest.mark.parametrize("kept", [None, 0, 100])
def test_a_saved_object_that_is_missing_or_short(kept, s3, calls, tmp_path):  # noqa: F811
    options = {"scheduler": "sync", "checkpoint": tmp_path / "saved", "store": s3.url}
    first = shoal.map(maker(calls, "a"), range(4))
    first.compute(**options)
    calls.take()
    for entry in s3.client.list_objects_v2(Bucket=s3.bucket)["Contents"]:
        place = {"Bucket": s3.bucket, "Key": entry["Key"]}
        if b"<a2>" in (content := s3.client.get_object(**place)["Body"].read()):
            lost = [x for x in labels("a", range(4)) if f"<{x}>".encode() in content]
            s3.client.delete_object(**place)
            s3.put({} if kept is None else {entry["Key"]: content[:kept]})
    assert shoal.map(number_in, first).compute(**options) == list(range(4))
    assert calls.take() == lost


@pytest.mark.parametrize(
    ("scheduler", "option"),
    [
        ("processes", "checkpoint"),
        ("threads", "store"),
        pytest.param("cluster", "store", marks=pytest.mark.slow),
    ],
    indirect=["scheduler"],
)
def test_a_gathered_shared_input_that_is_damaged(scheduler, option, calls, tmp_path):
    def damage(_):
        temporary = tmp_path.glob("place/shoal-scratch-*/*.segment")
        max(temporary, key=lambda path: path.stat().st_size).write_bytes(b"")
        lost.extend(spoil(tmp_path, "a3"))

    def look_up(value, whole, gate):
        return whole == list(map(block, range(4))) and number_in(value)

    lost, first = [], shoal.map(maker(calls, "a"), range(4))
    gathered = shoal.map(look_up, [], shared={"whole": first, "gate": None})
    second = shoal.map(look_up, first, shared={"whole": first, "gate": gathered.then(damage)})
    # The reader's full buffer holds back the stage that must make the lost part again.
    with (
        dask.config.set({"shoal.stream-buffer": "1MB"}),
        second.submit(**{option: tmp_path / "place"}) as run,
    ):
        assert run.result(60) == list(range(4))
    assert set(calls.take()[4:]) == set(lost) == {"a3"}


@pytest.mark.parametrize("how", [None, "flip", "remove"])
def test_a_lone_result_is_shared_from_where_it_is_stored(how, calls, tmp_path):
    def look(_):
        copies.append(sum(b"<a0" in x.read_bytes() for x in tmp_path.rglob("*.segment")))
        return how and spoil(tmp_path, "a0", how)

    copies, first = [], shoal.map(maker(calls, "a"), [0])
    gate = shoal.map(lambda _, whole: 0, [], shared={"whole": first}).then(look)
    shared = {"whole": first, "gate": gate}
    second = shoal.map(lambda _, whole, gate: whole == [block(0)], range(3), shared=shared)
    assert second.compute(scheduler="processes", store=tmp_path) == [True] * 3
    assert copies == [1] and calls.take() == ["a0"] * (2 if how else 1)


def refuse():
    raise ValueError("it will not open")


class Unopenable:
    def __reduce__(self):
        return refuse, ()


@pytest.mark.parametrize("reader", ["items", "shared", "driver"])
@pytest.mark.parametrize("saves", [False, True])
def test_a_result_that_cannot_be_unpickled_fails_only_its_item(reader, saves, tmp_path):
    first = shoal.map(lambda n: Unopenable() if n == 77 else n, range(200))
    job = {
        "items": shoal.map(abs, first),
        "shared": shoal.map(lambda n, whole: whole[n], range(200), shared={"whole": first}),
        "driver": first,
    }[reader]
    options = {"errors": "collect", "checkpoint": tmp_path if saves else None}
    with shoal.connect("processes", workers=2, quiet=True), job.submit(**options) as run:
        results = run.result(60)
    assert results[:77] + results[78:] == [*range(77), *range(78, 200)]
    assert [failure.index for failure in run.failures] == [results[77].index] == [77]
    assert "it will not open" in str(results[77].error)
