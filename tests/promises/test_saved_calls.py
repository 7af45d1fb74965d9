import shoal
from shoal.pipeline.monitor.status_file import read_status
from tests.promises import saved_calls
from tests.promises.checkpoints import skip_unless_it_can_resume, unpack_to_read


def test_a_loop_of_parallel_that_the_first_release_saved_resumes(tmp_path):
    skip_unless_it_can_resume(unpack_to_read("saved calls", tmp_path))
    saved = list(shoal.read_checkpoint(tmp_path))
    assert sorted(result.value for result in saved) == [0, 1, 2, 6, 7]
    assert all(result.item is not None for result in saved)
    assert saved_calls.loop(tmp_path) == [0, 1, 2, 6, 7]
    assert read_status(tmp_path)["resumed"] == 5
