// One pair: what became of it, and the weights that add up to its own.

const TERMS = {
  prior: ["Prior", "The odds before any value is read."],
  relatives: ["Relatives", "They may be two people of one household."],
  rivals: ["Rivals", "Other pairs claim these records."],
  unexplained: ["Unexplained", "These tables differ from those that were linked."],
};

// All pairs share one scale, so that bars can be compared from pair to pair.
const reach = data.pairs
  .flatMap((pair) => [...pair.fields.map((field) => field.weight), ...Object.values(pair.terms)])
  .reduce((most, weight) => Math.max(most, Math.abs(weight)), 1);

const weightCells = (weight) => [
  el("td.number.weight", signed(weight)),
  el("td.chart", bar(weight, -reach, reach)),
];

/** Return a value with the words marked that the other lacks. */
function contrasted(text, other) {
  const split = (value) => value.split(/([\p{L}\p{M}\p{N}]+)/u);
  const words = new Set(split(other.toLowerCase()));
  return split(text).map((part, at) => (at % 2 && !words.has(part.toLowerCase()) ? el("mark", part) : part));
}

function valueCells(pair, at) {
  const field = data.fields[at];
  if (field.whole && !field.shown) return [remark("All the values above, as one text.")];
  if (!field.shown) {
    const twin = data.fields.find((other) => other.shown && other.columns === field.columns);
    return [remark(`The values of ${twin?.name ?? field.columns}.`)];
  }
  const texts = pair.records.map((record) => record.values[at]);
  const isPlain = ["equal", "missing"].includes(pair.fields[at].level);
  return texts.map((text, side) =>
    text
      ? el("td.value", el("bdi", isPlain ? text : contrasted(text, texts[1 - side])))
      : el("td.value", el("span.absent", "no value")),
  );
}

const remark = (text) => Object.assign(el("td.remark", text), { colSpan: 2 });

function fieldRow(pair, at) {
  const { name, columns, shown, weighs } = data.fields[at];
  const { level, weight, rarity } = pair.fields[at];
  const kind = ["equal", "different", "missing"].includes(level) ? level : "similar";
  const frequency = Math.abs(rarity) >= 0.005 && ` ${rarity > 0 ? "rare" : "common"}, ${signed(rarity)}`;
  return el(
    `tr.field.${kind}`,
    el("th", name, shown && columns !== name && el("small", columns)),
    valueCells(pair, at),
    el("td.level", el("span", levelName(level)), el("small", frequency)),
    weighs ? weightCells(weight) : [el("td.number.weight", el("small", "unused")), el("td.chart")],
  );
}

const termRow = (kind, name, text, weight) =>
  el(`tr.${kind}`, el("th", name), remark(text), el("td.level"), weightCells(weight));

/** Rounding down never shows a pair at a threshold that it did not reach. */
const chance = ({ probability }) =>
  probability < 1e-3 ? "under 0.001" : (Math.floor(probability * 1000 + 1e-9) / 1000).toFixed(3);

function pairTable(pair) {
  // A comparison with neither a weight nor a value of its own has nothing to say.
  const numbers = [...data.fields.keys()].filter((at) => data.fields[at].shown || data.fields[at].weighs);
  const fields = [true, false].flatMap((shown) => numbers.filter((at) => data.fields[at].shown === shown));
  const terms = Object.entries(pair.terms).filter(([name, weight]) => name === "prior" || Math.abs(weight) >= 0.005);
  const total = termRow("total", "Match weight", `A probability of ${chance(pair)}.`, pair.weight);
  total.lastChild.replaceChildren(); // It may be off the scale.
  return el(
    "table",
    headings(
      ["th.name", "Field"],
      ...pair.records.map((record) => ["th.value", el("bdi", `${data.single ? "record " : ""}${recordName(record)}`)]),
      ["th.level", "Agreement"],
      ["th.number.weight", "Weight"],
      ["th.chart"],
    ),
    el("tbody", fields.map((at) => fieldRow(pair, at))),
    el("tfoot", terms.map(([name, weight]) => termRow("term", ...TERMS[name], weight)), total),
  );
}

function fate(pair) {
  const [ours, theirs] = pair.clusters;
  const place = ours === theirs ? "in one cluster" : "in two clusters";
  const isAtOdds = pair.match !== (ours === theirs);
  return el(
    "div.fate",
    el("b", pair.match ? "Match" : "No match"),
    ` at ${chance(pair)}, ${isAtOdds ? "but" : "and"} `,
    el("b", place),
    ours === theirs ? ` (no. ${ours})` : ` (nos. ${ours} and ${theirs})`,
    pair.doubtful ? ". " : ". Not doubtful. ",
    pair.why && el("span.why", pair.why),
  );
}
