"""What iteration needs: kept results, transposing, results one at a time, and a loop's state."""

from functools import partial

import dask
import numpy as np
import pytest

import shoal

SIZE = 1_100_000  # Each has a receipt to itself.


def block(number, calls):
    calls.note(str(number))
    return bytes([number]) * SIZE


def first_plus(value, added):
    return value[0] + added


def test_kept_results_serve_the_jobs_of_later_thens(scheduler, calls):
    blocks = shoal.map(block, range(4), shared={"calls": calls}).kept()

    def go_on(rounds, total):
        if not rounds:
            return blocks.then(lambda whole: (total, [value[-1] for value in whole]))
        step = blocks.map(first_plus, shared={"added": total}).reduce(max)
        return step.then(partial(go_on, rounds - 1))

    assert blocks.map(len).reduce(min).then(partial(go_on, 3)).compute() == (SIZE + 9, [0, 1, 2, 3])
    assert calls.take() == list("0123")


def test_a_lost_kept_result_is_made_again_once_for_all_its_readers(calls, tmp_path):
    blocks = shoal.map(block, range(3), shared={"calls": calls}).kept()

    def lose_all_and_read_often(total):
        for path in tmp_path.rglob("*.segment"):
            path.unlink()
        for _ in range(7):
            total = blocks.map(first_plus, shared={"added": total}).reduce(max)
        return total.then(lambda total, ends: (total, ends), blocks.then_each(max))

    job = blocks.map(min).reduce(min).then(lose_all_and_read_often)
    assert job.compute(scheduler="sync", store=tmp_path / "store") == (14, [0, 1, 2])
    assert calls.take() == list("001122")


def pieces(row):
    return [np.full(20_000, 10 * row + column) for column in range(5)]


def firsts(arrays, offset=0):
    return [int(array[0]) + offset for array in arrays]


def test_transposed_is_zip(scheduler, tmp_path):
    job = shoal.map(pieces, range(4)).transposed(5, firsts, shared={"offset": 1}).map(tuple)
    expected = [tuple(10 * row + column + 1 for row in range(4)) for column in range(5)]
    assert job.compute() == job.compute(checkpoint=tmp_path) == expected


def test_transposed_as_a_dask_graph_of_records_and_of_nothing():
    records = shoal.map(range, [2, 1]).flat_map(iter).map(pieces).transposed(5, firsts)
    assert dask.compute(records, scheduler="sync")[0][4] == [4, 14, 4]
    assert shoal.map(pieces, []).transposed(3).compute(scheduler="sync") == [[], [], []]
    with pytest.raises(shoal.InputError, match="a list of 4 pieces"):
        shoal.map(pieces, range(2)).transposed(4).compute(scheduler="sync")


def test_then_each_runs_on_the_driver_and_keeps_the_order(scheduler):
    met = []
    job = shoal.map(pieces, range(4)).flat_map(iter).filter(lambda array: array[0] % 10 > 2)
    job = job.then_each(lambda array: met.append(array.size) or int(array[0]))
    assert job.compute() == [3, 4, 13, 14, 23, 24, 33, 34] and met == [20_000] * 8


def test_then_each_refuses_failures_and_is_a_dask_graph():
    numbers = shoal.map(int, "1x")
    with pytest.raises(shoal.ItemError, match="no place for failures"):
        numbers.then_each(str).compute(scheduler="sync", errors="collect")
    assert numbers.drop_failures().then_each(str).compute(scheduler="sync") == ["1"]
    assert dask.compute(shoal.map(int, "12").then_each(float), scheduler="sync") == ([1.0, 2.0],)


def count_to(last, by, rounds):
    state = shoal.LoopState("count", {"the step": by})

    def go_on(saved):
        if (reached := saved.get("reached", 0)) >= last:
            return reached
        rounds.append(reached)
        saved = {"reached": reached + by, "ballast": bytes(SIZE)}
        return state.save(**saved).then(lambda _: go_on(saved))

    return state.load().then(go_on)


def test_a_checkpoint_holds_only_a_loops_latest_state(tmp_path):
    rounds, options = [], {"scheduler": "sync", "checkpoint": tmp_path}
    assert count_to(2, 1, []).compute(scheduler="sync") == 2
    assert [count_to(last, 1, rounds).compute(**options) for last in (2, 4)] == [2, 4]
    with pytest.raises(shoal.CheckpointError, match="saved: the step"):
        count_to(6, 2, rounds).compute(**options)
    assert count_to(6, 2, rounds).compute(**options, stale="keep") == 6
    assert count_to(6, 3, rounds).compute(**options, stale="redo") == 6
    assert rounds == [0, 1, 2, 3, 4, 0, 3]
    assert {x.item: x.value for x in shoal.read_checkpoint(tmp_path)}["reached"] == 6
    (segment,) = tmp_path.rglob("*.segment")

    segment.write_bytes(b"damaged")
    assert count_to(3, 3, rounds).compute(**options) == 3
    shoal.LoopState("count").discard(tmp_path)
    assert not list(shoal.read_checkpoint(tmp_path)) and not list(tmp_path.rglob("*.segment"))
