from shoal.tasks import spikes
from tests.contract.case import Case
from tests.tasks.spikes import oracle


def inputs():
    return {"first": oracle.bursty_sorting(0, 9), "second": oracle.bursty_sorting(1, 5), "delta": 4}


def check(result, **inputs):
    assert result.matches.values.tolist() == oracle.matches(**inputs)


def bad_inputs():
    return [
        ({"first": {"a": [0.25]}}, "Unit 'a' of first has frames that are not whole"),
        ({"first": {"a": [[1]]}}, "one-dimensional"),
        ({"second": [{}, {}]}, "segments"),
        ({"second": [1, 2]}, "dict from units to frames"),
        ({"delta": -1}, "delta"),
    ]


CASES = [Case("spikes.match", inputs, spikes.match, check, bad_inputs)]
