from tests.support import run_script

SCRIPT = """
import signal, time
from shoal.cluster.signals import exiting_on_signals

class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

with exiting_on_signals():
    try:
        Finalised()
        time.sleep(10)
    finally:
        print("tidied")
"""


def test_a_signal_that_lands_in_a_finalizer_still_ends_the_program(tmp_path):
    output, _ = run_script(tmp_path, SCRIPT, status=143)
    assert output == "tidied\n"
