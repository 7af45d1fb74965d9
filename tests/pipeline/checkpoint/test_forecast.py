"""A plan says what a run then does."""

import decimal
from pathlib import Path

import pytest

import shoal
from tests.pipeline.checkpoint.work import added, halve, log, show


def chain(k=0, items=range(3)):
    return added(k, items).saved().map(halve).saved().map(show)


def test_a_plan_makes_no_checkpoint(saved_in):
    assert saved_in.plan(chain())[0] == [0, 0, 0] and not saved_in.path.exists()


def test_new_items_are_followed_through_every_stage(saved_in):
    saved_in.run(chain())
    assert saved_in.plan(chain()) == ([3, 3, 3], ["", "", ""])
    job = chain(items=[9, 2, 1])
    saved, notes = saved_in.plan(job)
    assert saved == [2, 2, 2]
    assert "1 will run because they are new" in notes[0] and "1 wait for 'halve'" in notes[2]
    assert saved_in.run(job)[1] == {"add": 1, "halve": 1, "show": 1}


def test_a_stale_stage_a_new_one_and_an_old_one_are_told_apart(saved_in):
    saved_in.run(chain())
    saved, notes = saved_in.plan(chain(10).saved().map(len))
    assert saved == [0, 0, 0, 0]
    assert "stale. These differ: the shared input `k`" in notes[0]
    assert "3 wait for 'add'" in notes[1] and "nothing of this stage" in notes[3]
    saved_in.run(chain(10), stale="redo")
    assert saved_in.plan(chain())[0] == [3, 3, 3] and saved_in.run(chain())[1] == {}


def test_a_zip_is_known_and_what_hangs_on_a_then_is_not(saved_in):
    zipped = shoal.map(max, added(0), added(1), range(2))
    job = zipped.then(sorted).map(show, name="show")
    saved_in.run(job)
    assert saved_in.plan(job)[0] == [3, 3, 2, None]


def read(name):
    log.calls.append("read")
    return Path(f"{name}.txt").read_text()


def test_a_changed_file_is_named(saved_in):
    for name in "ab":
        Path(f"{name}.txt").write_text(name)
    job = shoal.map(show, shoal.map(read, "ab"))
    saved_in.run(job)
    Path("b.txt").write_text("more")
    saved, notes = saved_in.plan(job)
    assert saved == [1, 1] and "b.txt" in notes[0]
    assert saved_in.run(job) == (["<a>", "<more>"], {"read": 1, "show": 1})


def test_a_setting_that_a_run_refuses_is_named(saved_in):
    saved_in.run(added(0))
    with decimal.localcontext(prec=5):
        saved, notes = saved_in.plan(added(0))
        assert saved == [0] and "of decimal" in notes[0]
        with pytest.raises(shoal.CheckpointError, match="of decimal"):
            saved_in.run(added(0))


def test_a_stages_inputs_are_checked_beside_the_runs(saved_in):
    saved_in.run(added(0, inputs={"own": 1}), inputs={"of all": 1})
    assert saved_in.plan(added(0, inputs={"own": 1}))[0] == [3]
    assert "the input `own`" in saved_in.plan(added(0, inputs={"own": 2}))[1][0]
