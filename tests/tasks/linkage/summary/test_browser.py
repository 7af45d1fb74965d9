"""The summary as a person uses it."""

import csv
import re

import pandas as pd
import pytest

from shoal.tasks import linkage
from tests.tasks.linkage.summary.test_content import agreeing, data_in, scores
from tests.tasks.linkage.test_link import run

pytestmark = pytest.mark.slow

MARKUP = "</script><script>alert(1)</script><!--<img src=x onerror=alert(2)>$data"
IDS = ["007", "7", 'a,"b"', "=1+1", "+1x", "-x", "@y", "'=z", "Zoë 東京🙂", " x;\ny ", "NA", MARKUP]

READ_CARDS = """cards => cards.map(card => ({
  fate: card.querySelector(".fate").innerText,
  ids: [...card.querySelectorAll("thead .value")].map(cell => cell.textContent),
  rows: [...card.querySelectorAll("tbody tr, tfoot tr")].map(row => ({
    name: row.cells[0].textContent,
    values: [...row.querySelectorAll(".value")].map(cell => cell.textContent),
    level: row.querySelector(".level span")?.textContent,
    weight: Number(row.querySelector(".weight").textContent.replace("−", "-")) || 0,
  })),
}))"""
FIND_HIDDEN = """() => [...document.querySelectorAll("main :is(td, th, pre, button, select, p)")]
  .filter(node => node.textContent.trim() && !node.closest("thead, [hidden]"))
  .filter(node => {
    const box = node.getBoundingClientRect();
    const isCut = node.scrollWidth > node.clientWidth + 1;
    return isCut || box.width < 30 || box.left < 0 || box.right > innerWidth;
  })
  .map(node => node.textContent.slice(0, 40))"""


def pressed(page):
    return page.locator("[aria-pressed=true]").all_text_contents()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def mark(page, pair, choice):
    page.locator("article").nth(pair).locator("button", has_text=choice).click()


def save(page, path):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(path)


def test_a_run_on_a_cluster_is_explained_page_by_page(people, cluster, tab, tmp_path):
    table, page = people[0][["forename", "family", "town"]], tab.page
    found = linkage.link(table).compute(scheduler=cluster)
    found.write_summary(tmp_path / "s.html", table)
    page.goto((tmp_path / "s.html").as_uri())
    count = data_in(tmp_path / "s.html")["doubtful"]["count"]
    assert page.inner_text("#meaning").startswith(f"{count:,} pairs are doubtful")
    cards = page.eval_on_selector_all("article", READ_CARDS)
    for turn in (lambda: page.click("#next"), lambda: page.select_option("#page", "39")):
        turn()
        cards += page.eval_on_selector_all("article", READ_CARDS)
    assert page.is_disabled("#next") and len({tuple(card["ids"]) for card in cards}) == 15
    scored, clusters = scores(found.pairs, found.near_misses), found.clusters["cluster"]
    for card in cards:
        left, right = (int(text.removeprefix("record ")) for text in card["ids"])
        *terms, total = (row["weight"] for row in card["rows"])
        assert sum(terms) == pytest.approx(total, abs=0.03)
        assert 1 / (1 + 2**-total) == pytest.approx(scored[left, right], abs=0.001)
        is_match, is_together = scored[left, right] >= 0.5, clusters[left] == clusters[right]
        assert card["fate"].startswith("Match" if is_match else "No match")
        assert ("in one cluster" if is_together else "in two clusters") in card["fate"]
        assert bool(re.search(", but .*join", card["fate"], re.S)) == (is_match != is_together)
        for row in card["rows"][:3]:
            assert row["values"] == table[row["name"]][[left, right]].fillna("no value").tolist()
            assert (row["level"] == "missing") == ("no value" in row["values"])
    assert {"missing", "different"} <= {row.get("level") for card in cards for row in card["rows"]}
    assert f": {clusters.value_counts().max()} records" in page.inner_text("summary")
    assert tab.problems == [] and tab.requests == [page.url]


def test_marks_by_mouse_and_key_outlast_paging_and_a_reload(tab, tmp_path):
    table, model = agreeing((0, 1), (1, 2), (2, 3), (3, 4))
    for name, threshold in [("s.html", 0.5), ("other.html", 0.6)]:
        run(table, model=model, threshold=threshold).write_summary(tmp_path / name, table)
    page = tab.page
    page.goto((tmp_path / "s.html").as_uri())
    press(page, "s")  # No pair was chosen, so this only chooses one.
    assert pressed(page) == ["Unmarked"] * 5 and page.is_disabled("#save")
    press(page, "d", "d", "k", "u", "j", "Control+d", "j", "j", "d", "s")
    first = ["Different", *["Unmarked"] * 3, "Different"]
    second = ["Same", *["Unmarked"] * 3, "Different"]
    mark(page, 4, "Different")
    page.reload()
    assert pressed(page) == second and page.inner_text("#marked") == "1 same, 3 different"
    press(page, "ArrowLeft")
    assert pressed(page) == first
    press(page, "Tab", "Enter")
    assert pressed(page)[0] == "Same"
    page.goto((tmp_path / "other.html").as_uri())
    assert pressed(page) == ["Unmarked"] * 5 and tab.problems == []


def test_marks_that_cannot_be_kept_or_that_labels_would_refuse_are_pointed_out(tab, tmp_path):
    (table, model), page = agreeing((0, 1), (1, 2)), tab.page
    run(table, model=model).write_summary(tmp_path / "s.html", table)
    page.add_init_script("Object.defineProperty(window, 'localStorage', {get() { throw 0; }})")
    page.goto((tmp_path / "s.html").as_uri())
    press(page, "j", "s", "s")
    assert "keeps no marks" in page.inner_text("#trouble")
    press(page, "d")
    assert page.inner_text("#trouble").startswith("Pair 3 is marked different, but")
    assert pressed(page) == ["Same", "Same", "Different"] and tab.problems == []


@pytest.mark.parametrize("count", [1, 2], ids=["one table", "two tables"])
def test_two_rounds_of_marks_come_back_as_labels(count, cli, tab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table, model = agreeing(*((n, n + 1) for n in range(0, len(IDS), 2)))
    table = table.replace("x", MARKUP).assign(id=IDS, all=lambda x: x.index // 2)
    files = [f"{side}.parquet" for side in range(count)]
    for side, name in enumerate(files):
        table[side::count].to_parquet(name, index=False)
    model.save("model.json")
    command = ["link", *files, "--id", "id", "--model", "model.json", "--cluster", "sync"]
    page, given, verdicts = tab.page, [], {}
    for choices in (["Same", "Different", "Same"], ["Different", "Same", "Different"]):
        assert cli(*command, *given, "--summary", "s.html").exit_code == 0
        page.goto((tmp_path / "s.html").as_uri())
        cards = page.eval_on_selector_all("article", READ_CARDS)
        for at, choice in enumerate(choices):
            mark(page, at, choice)
            verdicts[tuple(text.partition(" ")[2] for text in cards[at]["ids"])] = choice
            assert [MARKUP, MARKUP] in [row["values"] for row in cards[at]["rows"]]
        save(page, tmp_path / "labels.csv")
        given = ["--labels", "labels.csv"]
    assert verdicts.keys() == set(zip(IDS[::2], IDS[1::2], strict=True))
    assert cli(*command, *given, "--out", "pairs.parquet").exit_code == 0
    same = {pair: 1 for pair, choice in verdicts.items() if choice == "Same"}
    assert scores(pd.read_parquet("pairs.parquet")) == same
    with open("labels.csv", encoding="utf-8-sig", newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert len(cells) == 21 and not any(cell.startswith(tuple("=+-@")) for cell in cells)
    assert tab.problems == [] and set(tab.requests) == {page.url}


def test_no_column_is_hidden_in_either_scheme_and_nothing_can_be_fetched(tab, tmp_path):
    names = [f"<img src=x> a_long_name_without_any_space_in_it_{n}" for n in range(30)]
    rows = [["w" * 300 if n % 9 else "many words " * 60 + end for n in range(30)] for end in "abc"]
    table, page = pd.DataFrame(rows, ["i" * 90, "j", "k"], names), tab.page
    comparisons = [*map(linkage.Exact, names[:-1]), linkage.String(names[-2:])]
    found = run(table, comparisons=comparisons, blocking=names[1], threshold=0)
    found.write_summary(tmp_path / "s.html", table)
    page.goto((tmp_path / "s.html").as_uri())
    assert all(name in page.inner_text("article") for name in names) and tab.problems == []
    for width, scheme in [(1300, "light"), (900, "dark"), (400, "light"), (400, "dark")]:
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate(FIND_HIDDEN) == []
        style = page.eval_on_selector("section", "node => ({...getComputedStyle(node)})")
        ink, paper = (
            sum(map(int, re.findall(r"\d+", style[x]))) for x in ("color", "backgroundColor")
        )
        assert (ink - paper if scheme == "dark" else paper - ink) > 500
    page.evaluate("fetch('data:,x').catch(() => {})")
    assert "Content Security Policy" in tab.problems[0] and tab.requests == [page.url]


def test_a_result_without_pairs_says_so(tab, tmp_path):
    table = pd.DataFrame({"a": ["x", "y"], "b": ["p", "q"]})
    run(table, blocking="a").write_summary(tmp_path / "s.html", table)
    tab.page.goto((tmp_path / "s.html").as_uri())
    text = tab.page.inner_text("main")
    assert "No pair is doubtful" in text and "No pair was compared" in text
    assert "Save labels" not in text and tab.problems == []
