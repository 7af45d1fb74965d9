// Paging through the pairs, and marking them by mouse or by key.

const CHOICES = [
  { name: "Same", key: "s", mark: "yes" },
  { name: "Different", key: "d", mark: "no" },
  { name: "Unmarked", key: "u", mark: "" },
];
const pages = Math.ceil(data.pairs.length / data.page);
const cards = () => [...byId("pairs").children];
let page = 0;

function card(at) {
  const buttons = CHOICES.map(({ name, key, mark }) =>
    Object.assign(el("button", name), { value: mark, ariaKeyShortcuts: key, onclick: () => setMark(at, mark) }),
  );
  const choices = Object.assign(el("div.choices", buttons), { role: "group", ariaLabel: "These records are" });
  const pair = data.pairs[at];
  const node = el("article", el("div.top", el("h3", `Pair ${at + 1}`), fate(pair), choices), pairTable(pair));
  return Object.assign(node, { at, tabIndex: -1, ariaLabel: `Pair ${at + 1}` });
}

function setMark(at, mark) {
  kept.set(at, mark);
  showMarks();
}

function showMarks() {
  for (const node of cards()) {
    for (const button of node.querySelectorAll("button")) button.ariaPressed = button.value === kept.get(node.at);
  }
  const all = marked();
  const same = all.filter((pair) => pair.match).length;
  byId("marked").textContent = `${same} same, ${all.length - same} different`;
  byId("save").disabled = !all.length && !data.labels.length;
  const isFragile = all.some(({ at }) => kept.unstored.has(at));
  const trouble = contradiction() || (isFragile ? "This browser keeps no marks. Save them before you leave." : "");
  Object.assign(byId("trouble"), { textContent: trouble, hidden: !trouble });
}

function showPage(number) {
  page = number;
  const shown = [...data.pairs.keys()].slice(page * data.page, (page + 1) * data.page);
  byId("pairs").replaceChildren(...shown.map(card));
  byId("page").value = page;
  byId("previous").disabled = page === 0;
  byId("next").disabled = page === pages - 1;
  kept.set("page", page);
  showMarks();
}

function goTo(at, takesFocus = true) {
  if (at < 0 || at >= data.pairs.length) return;
  if (Math.floor(at / data.page) !== page) showPage(Math.floor(at / data.page));
  const node = cards()[at % data.page];
  node.style.scrollMarginTop = `${byId("tools").offsetHeight + 6}px`;
  node.scrollIntoView();
  if (takesFocus) node.focus({ preventScroll: true });
}

const turn = (step) => goTo((page + step) * data.page);

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target === byId("page")) return;
  const key = event.key.toLowerCase();
  const choice = CHOICES.find((each) => each.key === key);
  const step = { j: 1, k: -1 }[key];
  const turns = { arrowleft: -1, arrowright: 1 }[key];
  const at = event.target.closest("article")?.at;
  if (!(choice || step || turns)) return;
  event.preventDefault();
  if (turns) turn(turns);
  else if (at === undefined) goTo(page * data.page); // No key marks a pair that was not chosen.
  else if (step) goTo(at + step);
  else if (!event.repeat) {
    setMark(at, choice.mark);
    if (choice.mark) goTo(at + 1);
  }
}

if (pages) {
  for (let number = 0; number < pages; number++) {
    const last = Math.min((number + 1) * data.page, data.pairs.length);
    byId("page").add(new Option(`${number * data.page + 1}–${last} of ${data.pairs.length}`, number));
  }
  if (data.labels.length) {
    byId("earlier").textContent = `The file also holds the ${counted(data.labels.length, "label")} of this run.`;
  }
  byId("page").onchange = ({ target }) => goTo(target.value * data.page, false);
  byId("previous").onclick = () => turn(-1);
  byId("next").onclick = () => turn(1);
  byId("save").onclick = saveLabels;
  addEventListener("keydown", onKey);
  addEventListener("storage", showMarks); // The same summary may be open twice.
  byId("review").hidden = false;
  showPage(Number(kept.get("page")));
}
