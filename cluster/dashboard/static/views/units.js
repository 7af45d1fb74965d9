// The units that are running, with their stacks, and the slowest that have ended.

function runningView(run) {
  const row = (unit) => {
    const place = [unit.index !== null && `${capitalized(unit.unit)} ${unit.index}`, (run.stages.length > 1 || unit.index === null) && unit.stage];
    const key = [unit.stage, unit.index, unit.worker].join(" ");
    return el("details", { "data-key": key, open: unit === run.running_now[0] && run.findings.some((x) => x.kind === "stall") && "" },
      el("summary.row",
        el("span.place", place.filter(Boolean).join(" of "), unit.attempt > 1 && `, attempt ${unit.attempt}`),
        keepingEnd("code", unit.item),
        (run.workers.length > 1 || !unit.unit) && el("span.soft", unit.worker.replace(/^\d+$/, "worker $&")),
        el("span.number", duration(unit.seconds))),
      el("div.inside",
        labelled("Its stack", unit.stack) || el("p.soft", "Its stack is read once it has run for a few seconds, if its process allows."),
        labelled("Its last output", unit.output)));
  };
  const content = run.running_now.length ? run.running_now.map(row) : el("p.soft", "None has run for long.");
  return run.state === "running" && wide(card("running-now", IS_REPORT ? "Running then" : "Running now", "oldest first", content));
}

function slowestView({ slowest, unit }) {
  const stages = new Set(slowest.map((each) => each.stage)).size > 1 ? [["Stage", "stage-name", (each) => each.stage]] : [];
  return slowest.length > 0 && wide(card("slowest", `Slowest ${plural(unit)}`, null, table(slowest, [
    ...stages,
    ["Index", "number", (each) => String(each.index)],
    ["Item", "text", (each) => keepingEnd("code", each.item)],
    ["", "meter", (each) => bar([each.seconds / slowest[0].seconds])],
    ["Time", "number", (each) => duration(each.seconds)],
  ])));
}
