"""How a fit's time and memory grow with ten times the users, items and entries."""

from benchmarks import factors
from benchmarks.harness import CORES

ITERATIONS = 3


def main() -> None:
    print(f"\n## ALS fit at ten times the size\n\nConjugate gradients, {ITERATIONS} iterations.\n")
    print("| Input | | seconds | peak MB | MB added by the call |\n|---|---|---|---|---|")
    ours, theirs = [], []
    for scale in (1, 10):
        users, items, entries = (scale * count for count in factors.SIZE)
        with factors.prepared((users, items, entries)) as (folder, matrix):
            for name, outcomes in (("implicit", theirs), ("shoal", ours)):
                outcomes.append(last := factors.run(folder, name, "cg", ITERATIONS, CORES))
                figures = f"{last.seconds:.2f} | {last.peak:.0f} | {last.added:.0f}"
                print(f"| {factors.describe(matrix)} | {name} | {figures} |", flush=True)
    ratio = factors.loss(matrix, *ours[1].answer) / factors.loss(matrix, *theirs[1].answer)
    assert 0.9 < ratio < 1.01, f"our loss is {ratio:.4f} of implicit's"
    print(
        f"\nTen times the input takes us {ours[1].seconds / ours[0].seconds:.1f}x the time, and "
        f"implicit {theirs[1].seconds / theirs[0].seconds:.1f}x. At that size we are "
        f"{theirs[1].seconds / ours[1].seconds:.1f}x as fast, our peak memory is "
        f"{ours[1].peak / theirs[1].peak:.2f} of implicit's, and our loss {ratio:.4f}."
    )


BENCHMARKS = [main]
