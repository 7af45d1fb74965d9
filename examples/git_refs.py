"""List the branches and tags of many git repositories, as two tables.

    python examples/git_refs.py REPOSITORY...

Nothing is fetched. A repository that cannot be read is reported and left out.
"""

import os
import subprocess
import sys

import pandas as pd

import shoal

FIELDS = "%(refname) %(symref) %(objecttype) %(objectname) %(creatordate:unix)"
BRANCHES = {"repository": "string", "branch": "string", "local": "bool"}
TAGS = {
    "repository": "string",
    "tag": "string",
    "annotated": "bool",
    "commit": "string",
    "date": "datetime64[s, UTC]",
}


def git(repository: str, *arguments: str, stdin: str = "") -> list[str]:
    environment = {name: x for name, x in os.environ.items() if not name.startswith("GIT_")}
    # Or a plain folder inside a checkout would answer for that checkout.
    environment["GIT_CEILING_DIRECTORIES"] = os.path.dirname(os.path.realpath(repository))
    environment["GIT_NO_LAZY_FETCH"] = "1"  # A partial clone would fetch what it lacks.
    done = subprocess.run(
        ["git", "-C", repository, *arguments],
        input=stdin,
        env=environment,
        capture_output=True,
        encoding="utf-8",
        errors="backslashreplace",
    )
    if done.returncode:
        raise RuntimeError(done.stderr.strip())
    return done.stdout.split("\n")[:-1]


def read_refs(repository: str) -> tuple[list[tuple], list[tuple]]:
    """Return one repository's rows of each table."""
    refs = [line.split(" ") for line in git(repository, "for-each-ref", f"--format={FIELDS}")]
    # ^{} follows tags, and tags of tags, to what they name in the end.
    asked = "".join(f"{ref[3]}^{{}}\n" for ref in refs)
    commits = git(repository, "cat-file", "--batch-check=%(objectname)", stdin=asked)
    branches, tags = [], []
    for (ref, points_to, kind, _, seconds), commit in zip(refs, commits, strict=True):
        _, group, name = [*ref.split("/", 2), ""][:3]
        if group == "heads":
            branches.append((repository, name, True))
        elif group == "remotes" and not points_to:
            branches.append((repository, name.removeprefix("origin/"), False))
        elif group == "tags":
            date = pd.Timestamp(int(seconds), unit="s", tz="UTC") if seconds else pd.NaT
            tags.append((repository, name, kind == "tag", commit, date))
    return branches, tags


def survey(repositories: list[str]) -> tuple[pd.DataFrame, pd.DataFrame, list[shoal.Failure]]:
    """Return the branches, the tags, and the repositories that failed."""
    # The work is git's, so threads are enough.
    results = shoal.map(read_refs, repositories, releases_gil=True).compute(errors="collect")
    read = [result for result in results if not isinstance(result, shoal.Failure)]
    branches = pd.DataFrame([row for rows, _ in read for row in rows], columns=list(BRANCHES))
    tags = pd.DataFrame([row for _, rows in read for row in rows], columns=list(TAGS))
    failures = [result for result in results if isinstance(result, shoal.Failure)]
    return branches.astype(BRANCHES), tags.astype(TAGS), failures


def main(*repositories: str) -> int:
    branches, tags, failures = survey(list(repositories))
    print(branches.to_string(index=False), tags.to_string(index=False), sep="\n\n")
    for failure in failures:
        print(f"Skipped {failure.item}: {failure.error}", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
