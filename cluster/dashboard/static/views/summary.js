// A run's counts, and what has been found to be wrong with it.

function progressBar(run) {
  if (run.share === null) return run.state === "running" ? el("div.bar.endless") : bar();
  const settled = run.done + run.failed;
  const part = (count) => (run.share * count) / settled;
  return settled ? bar([part(run.resumed), "resumed"], [part(run.done - run.resumed)], [part(run.failed), "bad"]) : bar([run.share]);
}

function summaryView(run) {
  const live = run.state === "running" && !IS_REPORT;
  const count = (id, label, value, aside, kind = "") =>
    el("div", el("dt", label), el(`dd.${kind}`, el("span", { id }, value), aside && el("span.soft", ` ${aside}`)));
  const slow = run.rate > 0 && run.rate < 1;
  const when = [
    `started ${moment(run.started)}`,
    live && `${clock(run.seconds)} ago`,
    run.state === "running" && IS_REPORT && `shown as it was at ${moment(run.updated)}`,
  ];
  const place = [run.state === "running" && percent(run), run.place, run.waiting].filter(Boolean).join(", ");
  return wide(card("summary", null, null,
    el("div.title", el("h1", run.name), stateOf(...stateInWords(run)), el("span.soft", when.filter(Boolean).join(", "))),
    progressBar(run),
    place && el("p", { id: "place" }, place),
    el("dl.counts",
      count("done", "Done", whole(run.done), `${run.total === null ? "" : `of ${whole(run.total)} `}${plural(run.unit)}`),
      count("resumed", "Resumed", whole(run.resumed)),
      count("running", "Running", whole(run.running)),
      count("failed", "Failed", whole(run.failed), null, run.failed ? "bad" : ""),
      count("rate", "Rate", slow ? duration(1 / run.rate) : brief(run.rate), slow ? "each" : "a second"),
      live && run.seconds_left !== null
        ? count("left", "Time left", clock(run.seconds_left))
        : count("took", run.state === "running" ? "So far" : "Took", live ? clock(run.seconds) : duration(run.seconds))),
    run.error && el("pre.error", run.error),
    run.traceback && el("pre", { id: "traceback" }, run.traceback),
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
