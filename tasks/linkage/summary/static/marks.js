// The marks, where they are kept, and the labels file that they make.

/** What outlasts a reload. It holds no id and no value, since other local pages can read it. */
const kept = {
  prefix: `shoal.linkage.${byId("data").dataset.key}.`,
  unstored: new Map(),
  get(name) {
    try {
      return this.unstored.get(name) ?? localStorage.getItem(this.prefix + name) ?? "";
    } catch {
      return "";
    }
  },
  set(name, value) {
    try {
      if (value) localStorage.setItem(this.prefix + name, value);
      else localStorage.removeItem(this.prefix + name);
      this.unstored.delete(name);
    } catch {
      this.unstored.set(name, value);
    }
  },
};

/** The marked pairs, each with its position and its verdict as `match`. */
const marked = () =>
  data.pairs.flatMap(({ ends, cells }, at) => {
    const mark = kept.get(at);
    return mark ? [{ at, ends, cells, match: mark === "yes" }] : [];
  });

/** Say what `--labels` would refuse: two records that differ, but that a chain of others joins. */
function contradiction() {
  const heads = new Map();
  const head = (record) => {
    while (heads.has(record)) record = heads.get(record);
    return record;
  };
  const all = [...marked(), ...data.labels];
  for (const { ends, match } of all) {
    const [ours, theirs] = ends.map(head);
    if (match && ours !== theirs) heads.set(ours, theirs);
  }
  const clash = all.find(({ ends, match }) => !match && head(ends[0]) === head(ends[1]));
  if (!clash) return "";
  const pair = "at" in clash ? `Pair ${clash.at + 1} is marked` : `An earlier label calls ${clash.cells}`;
  return `${pair} different, but other marks or labels join its records. Change one before you save.`;
}

function saveLabels() {
  const rows = [...data.labels, ...marked()].map(({ cells, match }) => `${cells},${match ? "yes" : "no"}\n`);
  // The byte-order mark makes Excel read UTF-8.
  const file = new Blob(["\ufeffleft,right,match\n", ...rows], { type: "text/csv" });
  Object.assign(el("a"), { href: URL.createObjectURL(file), download: "labels.csv" }).click();
}
