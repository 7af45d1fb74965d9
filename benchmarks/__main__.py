"""Run every benchmark, or those named: `python -m benchmarks graphs factors`."""

import pkgutil
import sys
from importlib import import_module

import benchmarks
from benchmarks.harness import CORES
from benchmarks.harness.measure import compare


def main(chosen: list[str]) -> None:
    modules = pkgutil.iter_modules(benchmarks.__path__)
    known = [module.name for module in modules if not module.ispkg and module.name[0] != "_"]
    if unknown := set(chosen) - set(known):
        sys.exit(f"No benchmark is named {min(unknown)}. Choose from {', '.join(known)}.")
    print(f"# Benchmarks on {CORES} cores")
    for name in chosen or known:
        for benchmark in import_module(f"benchmarks.{name}").BENCHMARKS:
            benchmark() if callable(benchmark) else compare(benchmark)


if __name__ == "__main__":
    main(sys.argv[1:])
