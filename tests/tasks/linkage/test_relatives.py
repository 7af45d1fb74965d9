import numpy as np
import pandas as pd
import pytest

from shoal import InputError
from shoal.tasks import linkage
from tests.tasks.linkage.test_link import run

OWN, SHARED = ["forename", "born", "sex"], ["family", "street", "phone"]


def register(homes, most_members):
    """Return people who live together, some entered twice and some after a move, and the truth."""
    rng, rows = np.random.default_rng(0), []

    def word(among):
        return "".join(np.random.default_rng(rng.integers(among)).choice([*"abdeiklmnorstu"], 7))

    def contact():
        return [f"{rng.integers(1, 99)} {word(300)} road", f"0{rng.integers(10**9, 10**10)}"]

    for _ in range(homes):
        family, home = word(2000), contact()
        for _ in range(rng.integers(most_members) + 1):
            born = np.datetime64("1930-01-01") + rng.integers(30_000)
            person = [len(rows), word(200), str(born), rng.choice(["f", "m"]), family]
            rows.append(person + home)
            if rng.random() < 0.4:
                rows.append(person + (contact() if rng.random() < 0.3 else home))
    table = pd.DataFrame(rows, columns=["person", *OWN, *SHARED])
    return table.mask(rng.random(table.shape) < [0, *[0.03] * 6]).iloc[:, 1:], table["person"]


@pytest.fixture(scope="module")
def households():
    return register(500, 4)


@pytest.mark.parametrize("absent", [[], ["sex"], ["born"]], ids=str)
def test_relatives_stay_apart_and_movers_match(households, absent):
    table, truth = households
    found = run(table.drop(columns=absent))
    scores = linkage.evaluate(found, truth).loc["clusters"]
    # Without a birth date, too little is left of those who moved.
    assert scores["precision"] > 0.95 and scores["recall"] > (0.6 if "born" in absent else 0.9)
    apart = [found.model.settings.comparisons[n].column for n in found.model.relatives.apart]
    assert apart == [name for name in OWN if name not in absent]
    assert any("relatives" in note for note in found.notes)


def test_movers_alone_are_not_taken_for_relatives():
    table, truth = register(1200, 1)
    found = run(table)
    assert found.model.relatives is None
    assert linkage.evaluate(found, truth).loc["clusters", "f1"] > 0.98


def test_relatives_are_saved_and_explained(households, tmp_path):
    table, path = households[0], tmp_path / "model.json"
    found = run(table)
    found.model.save(path)
    model = linkage.Model.load(path)
    pairs = linkage.score(table, model=model, threshold=0).compute(scheduler="sync")
    pd.testing.assert_frame_equal(
        pairs.query("probability >= 0.5").reset_index(drop=True), found.pairs
    )
    ends = (table.loc[pairs[side]].reset_index(drop=True) for side in ("left", "right"))
    same = next(ends) == next(ends)
    kin = pairs[same[SHARED].all(axis=1) & ~same[OWN].any(axis=1)].iloc[0]
    steps = linkage.explain((kin["left"], kin["right"]), table, model=model)["probability"]
    assert steps.iloc[-2] / 10 > steps["(relatives)"] == pytest.approx(kin["probability"])

    path.write_text(path.read_text().replace('"apart": [', '"apart": [99,'))
    with pytest.raises(InputError, match="its relatives name no comparison"):
        linkage.Model.load(path)
