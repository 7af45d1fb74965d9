"""What a workload's demonstration reports."""

from typing import NamedTuple


class DemoResult(NamedTuple):
    """One measure of a workload's answer, beside the truth that its data was made from."""

    data: str
    measure: str
    found: str
    truth: str
    passed: bool
