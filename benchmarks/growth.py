"""Time and memory at a workload's usual size and at ten times that.

Each `_growth_*.py` module lists its `Growth` objects in `CASES`. To run one of them alone:
`python -m benchmarks.growth graphs`.
"""

import pkgutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import benchmarks
from benchmarks.harness import Growth
from benchmarks.harness.measure import measure

_PREFIX = "_growth_"


class _Row(NamedTuple):
    size: str
    seconds: float
    megabytes: float


def _at_scale(case: Growth, scale: int) -> _Row:
    with tempfile.TemporaryDirectory() as name:
        size = case.prepare(Path(name), scale)
        found = measure(case.ours, sys.executable, Path(name), 3 if scale == 1 else 1, "processes")
        case.check(found.answer, Path(name))
    return _Row(size, found.seconds, found.peak_bytes / 1e6)


def growth(subjects: list[str] | None = None) -> None:
    modules = [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]
    subjects = subjects or [name.removeprefix(_PREFIX) for name in modules if _PREFIX in name]
    print("\n## Growth\n")
    print("| Work | Usual size | Seconds | Growth | Peak MB |\n|---|---|---|---|---|")
    for subject in subjects:
        for case in import_module(f"benchmarks.{_PREFIX}{subject}").CASES:
            small, large = _at_scale(case, 1), _at_scale(case, 10)
            print(
                f"| {case.title} | {small.size} | {small.seconds:.2f} to {large.seconds:.2f} "
                f"| {large.seconds / small.seconds:.1f}x "
                f"| {small.megabytes:.0f} to {large.megabytes:.0f} |",
                flush=True,
            )


BENCHMARKS = [growth]

if __name__ == "__main__":
    growth(sys.argv[1:])
