"""The examples of git repositories, strains, images, scans and the chained pipeline."""

import csv
import gzip
import os
import runpy
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import shoal
from tests.support import ROOT


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with shoal.connect("threads", workers=2):
        yield


def example(name):
    return SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / f"{name}.py")))


def git(folder, *arguments, date="2020-01-02T03:04:05+02:00"):
    settings = {f"GIT_{who}_DATE": date for who in ("AUTHOR", "COMMITTER")}
    settings |= {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    who = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    words = ["git", *who, "-C", folder, *arguments]
    return subprocess.run(words, env=settings, check=True, capture_output=True, text=True).stdout


def test_git_refs(capsys):
    for name in ("first", "empty"):
        git(".", "init", "--initial-branch=main", name)
    git("first", "commit", "--allow-empty", "-m", "One")
    git("first", "branch", "fix/origin/é")
    git("first", "tag", "light")
    git("first", "tag", "-m", "Signed off", "v1", date="2021-06-01T00:00:00Z")
    git("first", "tag", "-m", "A tag of a tag", "v1-again", "v1", date="2022-06-01T00:00:00Z")
    git(".", "clone", "--no-tags", "first", "second")
    git("second", "update-ref", "refs/remotes/upstream/main", "HEAD")
    Path("first/plain").mkdir()
    refs = example("git_refs")
    branches, tags, failures = refs.survey(["second", "first/plain", "empty", "absent", "first"])
    assert list(branches.itertuples(name=None)) == [
        (0, "second", "main", True),
        (1, "second", "fix/origin/é", False),
        (2, "second", "main", False),
        (3, "second", "upstream/main", False),
        (4, "first", "fix/origin/é", True),
        (5, "first", "main", True),
    ]
    assert set(tags["commit"]) == {git("first", "show-ref", "--hash", "heads/main").strip()}
    assert tags[["tag", "annotated", "date"]].astype(str).to_numpy().tolist() == [
        ["light", "False", "2020-01-02 01:04:05+00:00"],
        ["v1", "True", "2021-06-01 00:00:00+00:00"],
        ["v1-again", "True", "2022-06-01 00:00:00+00:00"],
    ]
    assert [failure.item for failure in failures] == ["first/plain", "absent"]
    assert refs.survey(["empty"])[1].dtypes.equals(tags.dtypes)
    assert (refs.main("first"), refs.main("absent")) == (0, 1)
    assert "Skipped absent" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_strain_models(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))  # Importing cobra makes a folder there.
    cobra = pytest.importorskip("cobra")
    textbook = str(Path(cobra.__file__).parent / "data" / "textbook.xml.gz")
    strains = {
        "whole": ([], 0.873922),
        "isozyme": (["b3916"], 0.873922),
        "PFK": (["b3916", "b1723"], 0.704037),
        "PGI/2": (["b4025"], 0.863160),
        "ENO": (["b2779"], 0),
        "starved": (["b2415"], np.nan),
    }
    table = pd.DataFrame("x", ["b3916", "b1723", "b4025", "b2779", "b2415", "other"], list(strains))
    for strain, (absent, _) in strains.items():
        table.loc[[*absent, "other"], strain] = None
    script, reference = example("strain_models"), cobra.io.read_sbml_model(textbook)
    with shoal.connect("sync"):
        made = script.build_models(reference, table, Path("models"))
        np.testing.assert_allclose(made["growth"], [x for _, x in strains.values()], atol=1e-6)
        assert "Kept 132 genes" in capsys.readouterr().err
        with reference:
            cobra.manipulation.knock_out_model_genes(reference, strains["PFK"][0])
            expected = {x.id: x.bounds for x in reference.reactions}
        saved = cobra.io.load_json_model(made["path"]["PFK"])
        assert {x.id: x.bounds for x in saved.reactions} == expected

        table.loc["b2779", "ENO"] = "found"
        table.to_csv("orthologs.csv")
        made["path"]["PFK"].unlink()
        script.main(textbook, "orthologs.csv", "models", "PFK", "ENO")
        output, notes = capsys.readouterr()
        assert "Reused 1 of 2" in notes and "0.873922" in output and made["path"]["PFK"].exists()
        for wrong, names in [(table, ["K12"]), (table[:0], None)]:
            with pytest.raises(shoal.InputError, match="no strain"):
                script.build_models(reference, wrong, Path("models"), names)


DOCKER = """#!/bin/sh
echo "$*" >> calls.txt
case "$*" in
  pull*) exit 1;;
  build*broken) echo "no such base image"; exit 9;;
  build*flaky) mkdir tried && exit 1;;
esac
exit 0
"""


def test_container_images(capsys, monkeypatch, tmp_path):
    for name in ("api", "broken", "flaky"):
        Path("apps", name).mkdir(parents=True)
        Path("apps", name, "Dockerfile").touch()
    Path("docker").write_text(DOCKER)
    Path("docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert example("container_images").main("apps", "shop", "v2") == 1
    calls = Path("calls.txt").read_text().splitlines()
    assert [call for call in calls if "api" in call] == [
        "pull shop/api:v2",
        "build --cache-from shop/api:v2 --tag shop/api:v2 apps/api",
        "push shop/api:v2",
    ]
    steps = {name: [x.split()[0] for x in calls if name in x] for name in ("broken", "flaky")}
    assert steps == {
        "broken": ["pull", *["build"] * 3],
        "flaky": ["pull", "build", "build", "push"],
    }
    assert "broken False build 9 3" in " ".join(capsys.readouterr().out.split())
    assert "no such base image" in Path("logs/broken.log").read_text()
    with pytest.raises(SystemExit, match="No folder in aps"):
        example("container_images").main("aps", "shop", "v2")


def test_scan_frames():
    from PIL import Image

    def save(name, frames):
        first, *rest = (Image.fromarray(frame.repeat(2, 0).repeat(2, 1)) for frame in frames)
        first.save(name, save_all=True, append_images=rest)

    frames = np.random.default_rng(0).integers(256, size=(31, 16, 16), dtype=np.uint16)
    frames[:, 0, 0], frames[3] = 255, 0
    save("a, the first.tif", frames * 200)
    save("b.tif", frames[::-1])
    main = example("scan_frames").main
    main("*.tif", "rows.csv", "previews")
    with open("rows.csv", newline="") as file:
        header, first, second = csv.reader(file)
    assert first == ["a, the first.tif", *map(str, frames[:30].ravel())]
    assert second == ["b.tif", *map(str, frames[:0:-1].ravel())] and len(header) == len(first)
    assert len(os.listdir("previews")) == 60
    np.testing.assert_array_equal(Image.open("previews/00001-b-00.png"), frames[30])
    before = Path("rows.csv").read_bytes()
    save("a.tif", frames[:2])
    with pytest.raises(shoal.ItemError, match=r"a\.tif.*2 frames"):
        main("a.tif", "rows.csv", "previews")
    assert Path("rows.csv").read_bytes() == before


def write_shards():
    """Write a table in which only `size` and `colour` say anything of `label`."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"size": rng.normal(size=90), "colour": rng.choice([*"rgb"], 90)})
    table["label"] = np.where(table["size"] + (table["colour"] == "r") > 0.8, "yes", "no")
    table = table.assign(site="north", ticket=[f"T{n}" for n in range(90)])
    for n in range(3):
        text = table[30 * n : 30 * n + 30].to_csv(index=False)
        Path(f"part {n}.csv.gz").write_bytes(gzip.compress(text.encode()))
    return table


def test_shards_to_model(capsys):
    import dask
    from sklearn.model_selection import GridSearchCV

    table, script = write_shards(), example("shards_to_model")
    (search,) = dask.compute(script.pipeline("*.csv.gz", "label"))
    expected = GridSearchCV(search.best_estimator_, script.GRID, cv=3, refit=False)
    expected.fit(table[["size", "colour"]], table["label"])
    script.main("*.csv.gz", "label", "threads")
    assert search.best_score_ == expected.best_score_ > 0.9
    assert capsys.readouterr().out == (
        "Columns used: size, colour\n"
        f"Best: {expected.best_params_}, with an accuracy of {expected.best_score_:.4f}\n"
    )


def test_shards_may_differ_in_their_types_and_lack_some_labels():
    script = example("shards_to_model")
    shards = ["code,label\n" + "07,yes\n" * 3, "code,label\n" + "7a,no\n" * 3 + "7a,\n"]
    table = script.joined(pd.DataFrame({"stdout": shards}))
    assert table["code"].tolist() == ["07"] * 3 + ["7a"] * 4
    report = script.columns.screen(table).compute()
    assert script.tune("label", table, report).compute().best_score_ == 1
    with pytest.raises(shoal.InputError, match="no column 'lable'"):
        script.tune("lable", table, report)
