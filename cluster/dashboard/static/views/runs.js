// The list of runs: those that are going, and then the latest that have ended.

const RUNS_AT_A_TIME = 30;
let endedRunsListed = RUNS_AT_A_TIME;
actions.moreRuns = () => (endedRunsListed += 10 * RUNS_AT_A_TIME);

const percent = (run) => (run.share === null ? "" : `${Math.floor(100 * run.share + 1e-6)}%`);

/** Return a run's tone and its state. */
function stateInWords(run) {
  if (run.state === "running") {
    if (run.silent_seconds) return ["paused", `silent for ${clock(run.silent_seconds)}`];
    if (IS_REPORT) return ["unfinished", "was running"];
    return run.waiting && !run.running ? ["waiting", "waiting"] : ["running", "running"];
  }
  if (run.state !== "finished" || !run.failed) return [run.state, run.state];
  return run.all_failed ? ["failed", "all failed"] : ["partly", `finished, ${whole(run.failed)} failed`];
}

function runsView(runs, chosen) {
  const latestFirst = runs.toReversed();
  const going = latestFirst.filter((run) => run.state === "running");
  const ended = latestFirst.filter((run) => run.state !== "running");
  const listed = ended.filter((run, place) => place < endedRunsListed || run.id === chosen);
  const link = (run) => el("a", { href: `#${run.id}`, "data-key": run.id, "aria-current": run.id === chosen && "page" },
    el("b", { title: run.name }, run.name),
    el("span", stateOf(...stateInWords(run)), run.state === "running" && ` ${percent(run)}`),
    el("span.soft", outOf(run.done, run.total, run.unit)),
    el("span.soft", `${moment(run.started)}, ${run.seconds < 1 ? duration(run.seconds) : clock(run.seconds)}`));
  const hidden = ended.length - listed.length;
  return [...[...going, ...listed].map(link), hidden > 0 && button("", "moreRuns", "", `${whole(hidden)} earlier`)].filter(Boolean);
}

function noRunView(id) {
  const [title, text] = id
    ? ["No such run", `There is no run ${id} here. It may have been an earlier script's, or be too old to be kept.`]
    : ["No run yet", "Each run appears here as it starts."];
  return wide(card("empty", title, null, el("p.soft", text), id && el("p", el("a", { href: "#" }, "Follow the latest run"))));
}
