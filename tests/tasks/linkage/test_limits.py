"""Files and arguments that are too large, damaged or hostile."""

import json
import os
import random
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

from shoal import InputError
from shoal.tasks import linkage
from shoal.tasks.linkage import Exact, Settings, String
from shoal.tasks.linkage.encoding.cleaning import CLEANERS
from tests.support import ROOT, capped

#: Set it higher for a longer search.
ROUNDS = int(os.environ.get("SHOAL_FUZZ_ROUNDS", 1))
STORED = ROOT / "tests/promises/stored/linkage"


def doubling(first, next_one):
    lines = [f"a{n + 1}: &a{n + 1} {next_one.format(f'*a{n}')}" for n in range(12)]
    return "\n".join([f"a0: &a0 {first}", *lines, "blocking: [*a12]"])


FILES = {
    "aliases": (doubling("[x]", "[" + "{0}, " * 9 + "]"), "aliases expand"),
    "merges": (doubling("{x: 1}", "{{<<: [" + "{0}, " * 9 + "]}}"), "merges"),
    "keys": ("\n".join(f"a{n}: 1" for n in range(101)), "over 100 keys"),
    "cycle": ("blocking: &a [*a]", "nested more than 16"),
    "deep": ("blocking: " + "[" * 100_000, "nested more than 16"),
    "deep_json": ("[" * 500_000 + "]" * 500_000, "nested more than 16"),
    "large": (" " * 3_000_000, "larger than the limit"),
    "values": ("blocking: [" + "a," * 60_000 + "]", "limit of 50,000"),
    "rules": ("blocking: [" + "a," * 501 + "]", "limit of 500"),
    "code": ("blocking: !!python/object/apply:os.mkdir [ran]", "has a tag"),
    "twice": ("blocking: [a]\nblocking: [b]", "'blocking' twice"),
    "twice_json": ('{"blocking": ["a"], "blocking": ["b"]}', "'blocking' twice"),
}
SETUP = """
    import numpy as np, pandas as pd
    from shoal.tasks.linkage import *

    alike = pd.DataFrame({"key": ["x"] * 100_000})
    long = pd.DataFrame({"text": ["a", "ab" * 10**5, "ba" * 10**5]})
    wide = pd.DataFrame(np.ones((3, 5000)))
"""
CALLS = {
    "Model.load('deep_json')": "nested more than 16",
    "Model.load('code')": "not JSON",
    "link(alike, blocking='key')": "4,999,950,000 pairs",
    "compare('key', alike[:20_000], comparisons=Exact('key'))": "limit of 100,000,000",
    "link(alike[:20_000], blocking='key', threshold=0)": "threshold of 0",
    "link(wide)": "5,000 columns",
    "link(wide.iloc[:, :200], wide.iloc[:, 200:400])": "no namesake",
    **{
        f"compare(Block(), long, comparisons=String('text', {method!r}))": "column 'text', row 2"
        for method in ("levenshtein", "damerau_levenshtein", "smith_waterman", "lcs")
    },
}


@pytest.mark.slow
def test_what_would_explode_is_refused(tmp_path):
    for name, (text, _) in FILES.items():
        (tmp_path / name).write_text(text)
    causes = {f"Settings.load({name!r})": cause for name, (_, cause) in FILES.items()} | CALLS
    messages = dict(zip(causes, capped(tmp_path, SETUP, *causes), strict=True))
    assert {call: text for call, text in messages.items() if causes[call] not in text} == {}
    assert not (tmp_path / "ran").exists()


def test_text_in_settings_stays_as_typed(tmp_path):
    path = tmp_path / "settings.yaml"
    path.write_text(
        "comparisons:\n"
        "  - &a {type: exact, column: on, placeholders: [00000, 0123, NO, 1900-01-01, 0, '1e3']}\n"
        "  - {<<: *a, column: 007}\n"
        "  - {type: numeric, column: n, scale: 1e-3}"
    )
    words = ("00000", "0123", "NO", "1900-01-01", 0, "1e3")
    exact = [Exact(name, placeholders=words) for name in ("on", "007")]
    loaded = Settings.load(path)
    assert loaded.comparisons == (*exact, linkage.Numeric("n", scale=0.001))
    loaded.save(path)
    assert Settings.load(path) == loaded


@pytest.mark.parametrize("code", [2, 100, -2])
def test_pairs_whose_codes_are_outside_their_levels_are_refused(code):
    pairs = pd.MultiIndex([[0, 1], [0, 1]], [[0], [code]], verify_integrity=False)
    with pytest.raises(InputError, match="damaged"):
        linkage.compare(pairs, pd.DataFrame({"a": ["x", "y"]}), comparisons=Exact("a"))


def test_long_text_is_compared_by_the_methods_that_take_any_length():
    table = pd.DataFrame({"a": ["ab" * 10**5, "ab" * 10**5 + "c"]})
    methods = [String("a", method) for method in ("jaro_winkler", "qgram", "cosine", "tfidf")]
    scores = linkage.compare(linkage.Block(), table, comparisons=methods).compute(scheduler="sync")
    assert (scores > 0.9).all(axis=None)


def test_a_wide_table_is_searched_only_in_its_best_columns(people):
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.choice(list("abc"), (200, 90))).add_prefix("n")
    settings = linkage.link(people[0][:200].join(noise)).plan().facts["settings"]
    assert "family" in [each.column for each in settings.comparisons]
    assert "72 other columns say more" in settings.left_out.values()


ODD = [None, True, -1, 0, 0.5, 10**17, 10**400, 1e308, 1e-320, float("nan"), "", "x", "\ud800", "%"]
ODD += [[], {}, [[]], [None], [0.5, "x"], {"column": "name"}, "name", "born", "date", "lcs"]


def places(plain):
    for key in plain if isinstance(plain, dict) else range(len(plain)):
        yield plain, key
        if isinstance(plain[key], dict | list):
            yield from places(plain[key])


def test_a_damaged_model_is_refused_or_gives_probabilities(tmp_path):
    rng, path, used = random.Random(0), tmp_path / "model.json", 0
    table = pd.read_csv(STORED / "people.csv", dtype=str)
    for _ in range(150 * ROUNDS):
        plain = json.loads((STORED / "model.json").read_text("utf-8"))
        owner, key = rng.choice(list(places(plain)))
        owner[key] = rng.choice(ODD)
        path.write_text(json.dumps(plain))
        with suppress(InputError), np.errstate(all="ignore"):
            model = linkage.Model.load(path, functions={"eq": lambda a, b: 0.0})
            found = linkage.link(table, model=model, threshold=0).compute(scheduler="sync")
            assert len(found.pairs) == found.compared
            used += 1
    assert used > 0


def test_damaged_settings_are_refused_or_can_be_saved_again(tmp_path):
    rng, path, used = random.Random(0), tmp_path / "settings.yaml", 0
    pieces = [
        *"[]{}:,&*!|>'\"#%?-\n\t\0\\é",
        "&a ",
        "*a",
        "<<: ",
        "---\n",
        '"\\U99999999"',
        "9" * 5000,
    ]
    for _ in range(100 * ROUNDS):
        text = (STORED / "settings.yaml").read_text("utf-8")
        at = rng.randrange(len(text))
        path.write_text(text[:at] + rng.choice(pieces) + text[at + rng.randrange(4) :], "utf-8")
        try:
            loaded = Settings.load(path, functions={"eq": max})
        except InputError:
            continue
        loaded.save(path)
        assert Settings.load(path, functions={"max": max}) == loaded
        used += 1
    assert used > 0


def test_odd_text_is_scored_by_every_method_and_cleaner():
    rng = random.Random(0)
    pieces = [
        *"ab \r\n\0.@<1/é\u0301\u200d\u094d\u1100\u1161ﷺİſ٣🇩👩",
        "&amp;",
        "&#" + "9" * 5000 + ";",
    ]
    pieces += ["a" * 31, "b" * 63, "31/12/99", "NA"]
    methods = ["levenshtein", "damerau_levenshtein", "jaro", "jaro_winkler", "smith_waterman"]
    methods += ["lcs", "qgram", "cosine", "tfidf"]
    for clean in [None, *CLEANERS] * ROUNDS:
        usable = rng.sample(pieces, 5)
        usable = [piece if clean == "text" else piece[:70] for piece in usable]
        table = pd.DataFrame({"a": ["".join(rng.choices(usable, k=n % 7)) for n in range(20)]})
        comparisons = [String("a", method, clean=clean) for method in methods]
        comparisons.append(linkage.Set("a", clean=clean))
        rules = [linkage.Block(), linkage.Nearest(linkage.Key("a", clean=clean, word=-1, last=2))]
        for levels in (False, True):
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                job = linkage.compare(rules, table, comparisons=comparisons, levels=levels)
            scores = job.compute(scheduler="sync").to_numpy()
            assert len(scores) == 190
            assert scores.min() >= -levels and scores.max() <= (9 if levels else 1)
