from shoal.tasks import detection
from tests.contract.case import Case
from tests.tasks.detection import oracle


def inputs():
    truth, predictions = oracle.random_tables(0, classes=9)
    return {
        "truth": truth,
        "predictions": predictions,
        "thresholds": [0.3, 0.5],
        "normalized": True,
    }


def bad_inputs():
    return [
        ({"predictions": inputs()["predictions"].assign(end=-1)}, "row 1: the end is before"),
        ({"thresholds": [0]}, "above 0"),
    ]


CASES = [Case("detection.diagnose", inputs, detection.diagnose, oracle.check, bad_inputs)]
