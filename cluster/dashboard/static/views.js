// Each view takes a run, and returns its cards. One that has nothing to show returns none.

function card(id, title, aside, ...content) {
  const heading = title && el("h2", title, aside && el("small", aside));
  return el("section", { id }, heading, ...content);
}

function wide(section) {
  section.classList.add("wide");
  return section;
}

/** Columns are [heading, the cells' class, a function of the row]. */
function table(rows, columns) {
  const head = el("tr", columns.map(([title, kind]) => el(`th.${kind}`, title)));
  const body = rows.map((row) => el("tr", columns.map(([, kind, cell]) => el(`td.${kind}`, cell(row)))));
  return el("div.scroll", el("table", el("thead", head), el("tbody", body)));
}

const stateOf = (kind, text = kind) => el(`span.state.${kind.replace(/\W/g, "")}`, text);
const itemCell = (unit) => el("code", { title: unit.item }, unit.item);

function summaryView(run) {
  const live = run.state === "running";
  const share = (count) => (run.total ? count / run.total : 0);
  const count = (id, label, value, aside, kind = "") =>
    el("div", el("dt", label), el(`dd.${kind}`, el("span", { id }, value), aside && el("span.soft", ` ${aside}`)));
  const slow = run.rate > 0 && run.rate < 1;
  const facts = [
    run.stage && run.stage !== run.name && live && `now ${run.stage}`,
    `started ${new Date(1000 * run.started).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" })}`,
    live && `${clock(run.seconds)} ago`,
    run.waiting,
  ];
  return wide(card("summary", null, null,
    el("div.title", el("h1", run.name), stateOf(run.state), el("span.soft", facts.filter(Boolean).join(", "))),
    bar([share(run.resumed), "resumed"], [share(run.done - run.resumed)], [share(run.failed), "bad"]),
    el("dl.counts",
      count("done", "Done", whole(run.done), `${run.total === null ? "" : `of ${whole(run.total)} `}${plural(run.unit)}`),
      count("resumed", "Resumed", whole(run.resumed)),
      count("running", "Running", whole(run.running)),
      count("failed", "Failed", whole(run.failed), null, run.failed ? "bad" : ""),
      count("rate", "Rate", slow ? duration(1 / run.rate) : brief(run.rate), slow ? "each" : "a second"),
      live
        ? count("left", "Time left", run.seconds_left === null ? "–" : clock(run.seconds_left))
        : count("took", "Took", duration(run.seconds))),
    run.error && el("pre.error", run.error),
    !run.timeline && el("p.soft", "Only the counts of this run are still kept.")));
}

function findingsView(run) {
  const finding = ({ text, remedy }) => {
    const [headline] = text.split(/(?<=[.:]) /);
    return el("div.finding", el("p", el("b", headline), text.slice(headline.length)), el("p.soft", remedy));
  };
  return [
    run.findings.length > 0 && wide(card("findings", "Findings", null, run.findings.map(finding))),
    run.next_time && wide(card("next-time", "What to ask for", null, el("p", run.next_time))),
  ];
}

function throughputView({ timeline, unit, seconds }) {
  // Averaged over a few steps, since chunks end in bursts.
  const rates = timeline.rates.slice(0, Math.max(2, Math.round(seconds / timeline.step)));
  const points = rates.map((_, index) => {
    const near = rates.slice(Math.max(0, index - 2), index + 3);
    return [(index * seconds) / Math.max(1, rates.length - 1), near.reduce((a, b) => a + b) / near.length];
  });
  const drawing = lineChart("Throughput over time", points, { area: true, formatX: duration });
  return card("throughput", "Throughput", `${plural(unit)} a second`, drawing);
}

function spreadView({ spread, unit, median_seconds: median }) {
  const content = spread.length ? histogram("The spread of times", spread) : el("p.soft", "None has ended yet.");
  return card("spread", `Time for each ${unit}`, median && `median about ${duration(Number(median.toPrecision(2)))}`, content);
}

function figuresView({ figures }) {
  const drawn = figures.filter((figure) => figure.points?.length > 1);
  const listed = figures.filter((figure) => !drawn.includes(figure));
  const name = (figure) => figure.name.replaceAll("_", " ");
  const cards = drawn.map((figure, index) =>
    card(`figure-${index}`, name(figure), `now ${brief(figure.value)}`,
      lineChart(name(figure), figure.points, { formatX: whole })));
  if (listed.length) {
    cards.push(card("figures", "The workload's figures", null, table(listed, [
      ["Figure", "text", name],
      ["Value", "number", (figure) => (figure.rate === undefined ? brief : whole)(figure.value)],
      ["A second", "number", (figure) => figure.rate !== undefined && brief(figure.rate)],
    ])));
  }
  if (cards.length % 2) wide(cards.at(-1));
  return cards;
}

function timelineView({ timeline, seconds }) {
  return timeline.lanes.length > 0 &&
    wide(card("timeline", "Timeline", "when each worker was busy", strips(timeline.lanes, timeline.step, seconds)));
}

function failuresView(run) {
  const example = (failure) => el("div.example",
    el("p", `${run.unit[0].toUpperCase()}${run.unit.slice(1)} ${failure.index} of ${failure.stage}: `, el("code", failure.item)),
    el("pre", failure.traceback || failure.message),
    failure.output && el("pre", `Its last output:\n${failure.output}`));
  const group = ({ cause, count, examples }) => el("details", { "data-key": cause },
    el("summary", el("b", whole(count)), cause, el("span.soft", examples[0].message.replace(/^\w+: /, ""))),
    examples.map(example),
    count > examples.length && el("p.example.soft", `and ${whole(count - examples.length)} more, in run.failures`));
  return run.failures.length > 0 && wide(card("failures", "Failures", "by cause", run.failures.map(group)));
}

function unitsView(run) {
  const list = (units, title, ...more) => table(units, [
    ["Index", "number", (unit) => String(unit.index)],
    ["Item", "text", itemCell],
    ...more,
    ["", "meter", (unit) => bar([unit.seconds / units[0].seconds])],
    [title, "number", (unit) => duration(unit.seconds)],
  ]);
  const stages = new Set(run.slowest.map((unit) => unit.stage)).size > 1 ? [["Stage", "", (unit) => unit.stage]] : [];
  const slowest = card("slowest", `Slowest ${plural(run.unit)}`, null,
    run.slowest.length ? list(run.slowest, "Time", ...stages) : el("p.soft", "None has ended yet."));
  if (run.state !== "running") return run.slowest.length > 0 && wide(slowest);
  const where = run.workers.length > 1 ? [["Worker", "", (unit) => unit.worker]] : [];
  return [slowest, card("running-now", "Running now", "oldest first",
    run.running_now.length ? list(run.running_now, "Age", ...where) : el("p.soft", "None has run for long."))];
}

function workersView({ workers, state }) {
  const fullness = (worker) => (worker.memory_limit ? worker.memory / worker.memory_limit : 0);
  const aside = `with their child processes${state === "running" ? "" : ", as last seen"}`;
  return workers.length > 0 && wide(card("workers", "Workers", aside, table(workers, [
    ["Worker", "", (worker) => stateOf(worker.status, worker.name + (worker.status === "running" ? "" : `, ${worker.status.replace("_", " ")}`))],
    ["Cores in use", "number", (worker) => `${worker.cpu.toFixed(1)} of ${worker.slots}`],
    ["", "meter", (worker) => bar([Math.min(1, worker.cpu / worker.slots)])],
    ["Memory", "number", (worker) => bytes(worker.memory) + (worker.memory_limit ? ` of ${bytes(worker.memory_limit)}` : "")],
    ["", "meter", (worker) => bar([Math.min(1, fullness(worker)), fullness(worker) > 0.8 ? "warn" : ""])],
  ])));
}

function jobsView({ jobs }) {
  return jobs.length > 0 && wide(card("jobs", "Batch jobs", null, table(jobs, [
    ["Job", "", (job) => (job.group ? `${job.id} (${job.group})` : job.id)],
    ["State", "", (job) => stateOf(job.phase, job.state)],
    ["Reason", "prose", (job) => job.reason],
    ["Waited", "number", (job) => clock(job.waited)],
    ["Time left", "number", (job) => job.seconds_left !== null && clock(Math.max(0, job.seconds_left))],
  ])));
}

function cardsOf(run) {
  const details = [findingsView, throughputView, spreadView, timelineView, failuresView, figuresView, unitsView, workersView, jobsView];
  return [summaryView, ...(run.timeline ? details : [])].flatMap((view) => view(run)).filter(Boolean);
}
