// Everything but the pairs.

function totals() {
  const figures = {
    Records: data.records,
    Clusters: data.clusters,
    "Compared pairs": data.compared,
    Matches: data.matches,
    "Doubtful pairs": data.doubtful.count,
  };
  const figure = ([name, number]) => el("div", el("dt", name), el("dd", count(number)));
  return [
    el("dl", Object.entries(figures).map(figure)),
    el("p.soft", `A match needs a probability of ${data.threshold}. ${data.shape}`),
    ...data.notes.map((note) => el("p.note", note)),
  ];
}

function meaning() {
  const { count: all, weak, near, parted, bounds: [low, high] } = data.doubtful;
  const shown = data.pairs.filter((pair) => pair.doubtful).length;
  const sentences = [
    all ? `${counted(all, "pair is", "pairs are")} doubtful:` : "No pair is doubtful.",
    `${counted(weak, "match has", "matches have")} a probability under ${high},`,
    `${counted(near, "pair that is no match has", "pairs that are no match have")} ${low} or more,`,
    `and ${counted(parted, "surer match", "surer matches")} ended in two clusters.`,
    data.labels.length && "Labelled pairs are not counted.",
    shown < all && `Here are ${count(shown)} of them, chosen to vary.`,
    shown < data.pairs.length && "The weakest sure matches fill the page.",
  ];
  return [el("p", el("b", sentences[0]), " ", sentences.slice(1).filter(Boolean).join(" "))];
}

function weights() {
  const all = data.weights.map((row) => row.weight);
  const scale = [all.reduce((a, b) => Math.min(a, b), -1), all.reduce((a, b) => Math.max(a, b), 1)];
  const share = (chance) => (chance < 5e-4 ? chance.toExponential(0) : chance.toFixed(3));
  const [used, unused] = [true, false].map((weighs) =>
    data.fields.filter((field) => field.weighs === weighs).map((field) => field.name),
  );
  const row = ({ level, m, u, weight }) =>
    el(
      "tr",
      el("td", levelName(level)),
      el("td.number", m !== u && share(m)), // EM did not learn one that equals u.
      el("td.number", share(u)),
      el("td.number", signed(weight)),
      el("td", bar(weight, ...scale)),
    );
  const table = (name) =>
    el(
      "table",
      el("caption", name),
      headings(["th", "level"], ["th.number", "m"], ["th.number", "u"], ["th.number", "weight"], ["th"]),
      el("tbody", data.weights.filter((each) => each.comparison === name).map(row)),
    );
  return [
    el(
      "p.soft",
      `The odds of a match start at 1 in ${count(1 / data.prior)}. A level has the chance m among `,
      "matches, and u among other pairs. Rare equal values weigh more than the average shown.",
    ),
    el("div.tiles", used.map(table)),
    el("p.soft", unused.length && `Unused, since the model gives them no weight: ${unused.join(", ")}.`),
  ];
}

function spread() {
  const { edges, counts } = data.spread;
  const rest = Math.max(data.compared - counts.reduce((a, b) => a + b), 0);
  const rows = counts.map((pairs, at) =>
    el(
      "tr",
      el("td", `${edges[at]} to ${edges[at + 1]}`),
      el("td.number", count(pairs)),
      el("td", bar(pairs, 0, Math.max(...counts, 1), edges[at + 1] <= data.threshold)),
    ),
  );
  return [
    el("table", headings(["th", "probability"], ["th.number", "pairs"], ["th"]), el("tbody", rows.reverse())),
    el("p.soft", `${counted(rest, "more pair is", "more pairs are")} under ${edges[0]}.`),
  ];
}

const columnNames = ["id", ...data.fields.filter((field) => field.shown).map((x) => x.columns)];

function largest() {
  const cell = (text, at) => {
    const node = el(text ? "td" : "td.blank", el("bdi", text));
    node.dataset.name = columnNames[at];
    return node;
  };
  const row = (record) =>
    el("tr", [recordName(record), ...record.values.filter((text) => text !== null)].map(cell));
  const clusters = data.largest.map(({ number, size, records }) => {
    const some = size > records.length ? `, the first ${records.length} shown` : "";
    return el(
      "details",
      el("summary", `Cluster ${number}: ${count(size)} records${some}`),
      el("table", headings(...columnNames.map((name) => ["th", name])), el("tbody", records.map(row))),
    );
  });
  if (!clusters.length) return [el("p", "No cluster has two records.")];
  clusters[0].open = true;
  return clusters;
}

/** Where a table has too little room for its columns, each record becomes a list. */
function fitColumns() {
  const section = byId("largest");
  section.classList.toggle("stacked", section.clientWidth < 105 * columnNames.length);
}

const settings = () => [el("pre", data.settings)];

for (const [id, parts] of Object.entries({ totals, meaning, weights, spread, largest, settings })) {
  byId(id).append(...parts());
}
fitColumns();
addEventListener("resize", fitColumns);
